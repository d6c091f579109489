"""The protocol that a query strategy implements."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from training.common.types import Labels, Scores

type Indices = NDArray[np.intp]

ATTRIBUTE_PLACEHOLDER = "{attribute}"
PINNED_ATTRIBUTE_WEIGHT = 20.0
MIN_QUERY_SCORE = 0.001  # a less probable attribute is not worth a rater's reading time


@dataclass(frozen=True, kw_only=True)
class PoolState:
    """The pool as read-only arrays. A row is an image, and a column is an attribute.

    Attributes:
        scores: Probabilities with shape (images, attributes), out-of-fold on training images.
        labels: 1 for present, 0 for absent and -1 for unknown, with the same shape.
        queryable_mask: The (image, attribute) pairs that this query may select.
        queried_mask: The pairs that have had a task, including tasks that are still open.
        duplicate_groups: By row, a key that near-duplicates share.
        attribute_weights: By column, the priority that pinning and the error analysis assign. The default is 1.
        load_embeddings: Reads the embeddings of some rows from the feature cache, with shape (rows, dimensions).
        max_attribute_count: The maximum number of columns for one image.
        seed: For any random choice, so that a query is reproducible.
    """

    scores: Scores
    labels: Labels
    queryable_mask: NDArray[np.bool_]
    queried_mask: NDArray[np.bool_]
    duplicate_groups: NDArray[np.str_]
    attribute_weights: NDArray[np.float64]
    load_embeddings: Callable[[Indices], NDArray[np.float32]]
    max_attribute_count: int
    seed: int

    @property
    def queryable_rows(self) -> Indices:
        """The rows that have at least one queryable column."""
        return np.flatnonzero(self.queryable_mask.any(1))

    def select_columns(self, row: int, utilities: NDArray[np.floating] | None = None) -> list[int]:
        """Returns a queryable row's best queryable columns, best first.

        Columns scored below `MIN_QUERY_SCORE` are omitted, unless none would remain.

        Args:
            utilities: By column. The default is the uncertainty p(1 - p), times `attribute_weights`.
        """
        scores = self.scores[row]
        if utilities is None:
            utilities = scores * (1 - scores) * self.attribute_weights
        ranking = np.argsort(-utilities, kind="stable").tolist()
        queryable_columns = [column for column in ranking if self.queryable_mask[row, column]]
        probable_columns = [column for column in queryable_columns if scores[column] >= MIN_QUERY_SCORE]
        return probable_columns[: self.max_attribute_count] or queryable_columns[:1]


@dataclass(frozen=True)
class QueryResult:
    """One selected image.

    Attributes:
        columns: The attributes to ask about, most informative first. The default is `PoolState.select_columns(row)`.
        reason: Stored with the task. "{attribute}" is replaced with the first column's name and score.
    """

    row: int
    columns: Sequence[int] = ()
    reason: str = "selected for {attribute}"


@runtime_checkable
class QueryStrategy(Protocol):
    def query(self, pool_state: PoolState, count: int) -> Iterable[QueryResult | int]:
        """Returns queryable rows, best first, each as an index or as a `QueryResult`.

        The first row of each duplicate group is used until there are `count`, so a full ranking is a valid result.
        """
