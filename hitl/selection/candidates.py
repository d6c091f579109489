"""Which images can get a task, and which attributes have been queried on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from connectors.labelstudio.forms import Form
from hitl.storage.database import Session
from hitl.storage.repositories.predictions import PredictionMatrix
from hitl.storage.repositories.selection import iter_task_history, list_undisplayable_image_ids
from training.common.types import BoolArray

MAX_ATTEMPT_COUNT = 2  # a query whose task was deleted, or got only invalid annotations, is repeated once


@dataclass(frozen=True)
class Candidates:
    """Masks over the rows of `predictions`.

    Attributes:
        displayable_mask: Images that have a file and are not reported.
        available_mask: Those of them whose duplicate group has no waiting task.
        queried_masks: By form, the pairs that may not be queried again, with shape (images, attributes).
    """

    predictions: PredictionMatrix
    displayable_mask: BoolArray
    available_mask: BoolArray
    queried_masks: dict[Form, BoolArray]

    @classmethod
    def load(cls, session: Session, predictions: PredictionMatrix) -> Self:
        column_by_attribute = {attribute: column for column, attribute in enumerate(predictions.attributes)}
        attempt_counts = {form: np.zeros(predictions.labels.shape, np.int16) for form in Form}
        has_waiting_task = np.zeros(len(predictions.image_ids), bool)
        for task, is_waiting, is_open_or_answered in iter_task_history(session):
            row = predictions.row_by_image_id.get(task.image_id)
            if row is None:
                continue
            columns = [column_by_attribute[name] for name in task.attributes if name in column_by_attribute]
            attempt_counts[Form(task.form)][row, columns] += MAX_ATTEMPT_COUNT if is_open_or_answered else 1
            has_waiting_task[row] |= is_waiting
        groups = predictions.duplicate_groups
        displayable_mask = ~np.isin(predictions.image_ids, list_undisplayable_image_ids(session))
        available_mask = displayable_mask & ~np.isin(groups, groups[has_waiting_task])
        queried_masks = {form: counts >= MAX_ATTEMPT_COUNT for form, counts in attempt_counts.items()}
        return cls(predictions, displayable_mask, available_mask, queried_masks)

    @cached_property
    def queried_mask(self) -> BoolArray:
        """The union of `queried_masks`."""
        return np.asarray(np.logical_or.reduce(list(self.queried_masks.values())))

    def reserve_rows(self, rows: Sequence[int]) -> None:
        """Makes `rows` and their near-duplicates unavailable."""
        groups = self.predictions.duplicate_groups
        self.available_mask[np.isin(groups, groups[np.array(rows, np.intp)])] = False
