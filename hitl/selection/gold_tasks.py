"""Training tasks and hidden gold tasks, from pool labels that the lead confirmed or imported."""

from collections.abc import Sequence
from math import ceil

import numpy as np

from connectors.labelstudio.forms import QUICK_CHECK_SIZE, RELABELING_SIZE, Form
from hitl.config import Settings
from hitl.context import WorkspaceContext
from hitl.labels.sensitivity import find_sensitive_images
from hitl.schemas.enums import TaskPurpose
from hitl.storage.database import Session
from hitl.storage.repositories import selection as repository
from hitl.storage.repositories.labels import load_label_matrix
from hitl.storage.repositories.predictions import PredictionMatrix
from hitl.storage.tables import Label, Task
from hitl.taxonomy import Taxonomy
from training.common.types import UNKNOWN

TRAINING_TASK_COUNTS = {Form.QUICK_CHECK: 5, Form.RELABELING: 3}
UNLIMITED_ANNOTATION_COUNT = 1_000_000
MAX_AGE_ROUNDS = 10  # after which a waiting gold task could be recognized by its low id
MIN_POSITIVE_SCORE = 0.3  # for one of a gold task's positives: a barely visible object does not test a rater
MAX_PREFILL_BOX_COUNT = 2
BOX_JITTER = 0.1  # of the box's size
DEFAULT_BOX = [0.3, 0.3, 0.7, 0.7]


def create_gold_tasks(
    session: Session, context: WorkspaceContext, pool: PredictionMatrix, batch: Sequence[Task], round_number: int
) -> list[Task]:
    """Returns the gold tasks to mix into `batch`, and any missing training tasks. A lead working alone gets none."""
    if not repository.has_team(session):
        return []
    settings = context.settings
    factory = _GoldTaskFactory(session, context.taxonomy, pool, seed=round_number)
    tasks = []
    for form, training_task_count in TRAINING_TASK_COUNTS.items():
        peer_tasks = [task for task in batch if task.form == form]
        if not settings.label_studio.url and not repository.count_open_training_tasks(session, form):
            tasks += factory.create_training_tasks(form, training_task_count, peer_tasks)
        gold_task_count = _compute_gold_task_count(session, settings, form, len(peer_tasks), round_number)
        tasks += factory.create_hidden_tasks(form, gold_task_count, peer_tasks)
    return tasks


def withdraw_expired_gold_tasks(session: Session, round_number: int) -> None:
    for task in repository.list_waiting_gold_tasks_before(session, round_number - MAX_AGE_ROUNDS):
        task.withdrawn = True


def _compute_gold_task_count(
    session: Session, settings: Settings, form: Form, batch_size: int, round_number: int
) -> int:
    """The built-in server assigns gold tasks from a reserve. On an existing server, each one is annotated."""
    if not batch_size:
        return 0
    fraction = settings.raters.check_share
    if settings.label_studio.url:
        ordinary_count = repository.count_ordinary_tasks(session, form) + batch_size
        missing_count = int(fraction * ordinary_count) - repository.count_gold_tasks(session, form)
        return max(0, min(missing_count, ceil(2 * fraction * batch_size)))
    queue_size: int = getattr(settings.queues, form)
    reserve_size = ceil(2 * fraction * max(batch_size, queue_size))
    return max(0, reserve_size - repository.count_waiting_gold_tasks(session, form, round_number - MAX_AGE_ROUNDS))


class _GoldTaskFactory:
    """Uses each image once, the least used first. New tasks imitate `peer_tasks`, the batch's tasks of their form."""

    def __init__(self, session: Session, taxonomy: Taxonomy, pool: PredictionMatrix, seed: int) -> None:
        self._session = session
        self._pool = pool
        self._rng = np.random.default_rng(seed)
        self._column_groups = pool.get_column_groups(taxonomy.get_attribute_groups(RELABELING_SIZE))
        self._localizable_ids = {attribute.id for attribute in taxonomy.attributes if not attribute.whole_image}
        self._labels = load_label_matrix(session, pool.image_ids.tolist(), pool.attributes, confirmed_only=True)
        self._is_clear_positive = (self._labels == 1) & (pool.scores >= MIN_POSITIVE_SCORE)

        is_displayable = ~np.isin(pool.image_ids, repository.list_undisplayable_image_ids(session))
        rows = np.flatnonzero(self._is_clear_positive.any(1) & is_displayable)
        is_sensitive = find_sensitive_images(session, taxonomy, pool.image_ids[rows].tolist(), pool)
        shuffled_rows = self._rng.permutation(rows[~is_sensitive]).tolist()
        use_counts = repository.count_gold_uses_by_image(session)
        self._unused_rows: list[int] = sorted(shuffled_rows, key=lambda row: use_counts[int(pool.image_ids[row])])

    def create_training_tasks(self, form: Form, count: int, peer_tasks: Sequence[Task]) -> list[Task]:
        """Returns exactly `count` tasks, or none."""
        tasks = self._create_tasks(form, count, peer_tasks)
        if len(tasks) < count:
            return []
        for task in tasks:
            task.purpose = TaskPurpose.TRAINING
            task.required_annotation_count = UNLIMITED_ANNOTATION_COUNT
        return tasks

    def create_hidden_tasks(self, form: Form, count: int, peer_tasks: Sequence[Task]) -> list[Task]:
        """Returns up to `count` tasks, which have a pre-fill as often as `peer_tasks` do."""
        tasks = self._create_tasks(form, count, peer_tasks)
        for task in tasks:
            if peer_tasks and self._sample_task(peer_tasks).prefill:
                task.prefill = self._create_prefill(task)
        return tasks

    def _create_tasks(self, form: Form, count: int, peer_tasks: Sequence[Task]) -> list[Task]:
        columns_by_row: dict[int, list[int]] = {}
        for row in self._unused_rows:
            if len(columns_by_row) == count:
                break
            if columns := self._choose_columns(form, row, peer_tasks):
                columns_by_row[row] = columns
        self._unused_rows = [row for row in self._unused_rows if row not in columns_by_row]
        attributes = self._pool.attributes
        return [
            Task(
                image_id=int(self._pool.image_ids[row]),
                form=form,
                purpose=TaskPurpose.GOLD,
                attributes=[attributes[column] for column in columns],
                gold_positives=[attributes[column] for column in columns if self._labels[row, column] == 1],
                reason="its answer is known",
            )
            for row, columns in columns_by_row.items()
        ]

    def _choose_columns(self, form: Form, row: int, peer_tasks: Sequence[Task]) -> list[int] | None:
        """Returns labeled columns that include a clear positive.

        They are an attribute group or, for a quick check, as many top-scored columns as a random peer task has.
        """
        is_known = self._labels[row] != UNKNOWN
        if form is Form.RELABELING:
            options = [columns for columns in self._column_groups if is_known[columns].all()]
        else:
            size = len(self._sample_task(peer_tasks).attributes) if peer_tasks else QUICK_CHECK_SIZE
            ranked_columns = [int(column) for column in np.argsort(-self._pool.scores[row]) if is_known[column]]
            options = [sorted(ranked_columns[:size])]
        return next((columns for columns in options if self._is_clear_positive[row, columns].any()), None)

    def _create_prefill(self, task: Task) -> dict[str, list[list[float]]]:
        """Returns one positive's boxes with jitter. Half of the time, they have an absent attribute's name."""
        attribute = task.gold_positives[self._rng.integers(len(task.gold_positives))]
        label = self._session.get_one(Label, (task.image_id, attribute))
        true_boxes = np.array(label.boxes or [DEFAULT_BOX])[:MAX_PREFILL_BOX_COUNT]
        sizes = np.tile(true_boxes[:, 2:] - true_boxes[:, :2], 2)
        boxes = (true_boxes + sizes * self._rng.uniform(-BOX_JITTER, BOX_JITTER, true_boxes.shape)).clip(0, 1)
        negatives = [
            name for name in task.attributes if name not in task.gold_positives and name in self._localizable_ids
        ]
        if negatives and (attribute not in self._localizable_ids or self._rng.random() < 0.5):
            scores = self._pool.scores[self._pool.row_by_image_id[task.image_id]]
            # The model's most probable false positive.
            attribute = max(negatives, key=lambda name: scores[self._pool.attributes.index(name)])
        return {attribute: boxes.tolist()} if attribute in self._localizable_ids else {}

    def _sample_task(self, tasks: Sequence[Task]) -> Task:
        return tasks[int(self._rng.integers(len(tasks)))]
