"""Plans tasks on pool images from their predictions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import ceil

import numpy as np
from numpy.typing import NDArray

from connectors.labelstudio.forms import QUICK_CHECK_SIZE, RELABELING_SIZE, Form
from hitl.algorithms.labeling_need import compute_error_per_positive
from hitl.algorithms.query_strategies.base import ATTRIBUTE_PLACEHOLDER, PINNED_ATTRIBUTE_WEIGHT, PoolState, QueryResult
from hitl.algorithms.query_strategies.execution import run_query
from hitl.algorithms.query_strategies.registry import QUERY_STRATEGIES
from hitl.context import WorkspaceContext
from hitl.inference.classifier import Classifier
from hitl.inference.localization import compute_rating_map, get_prefill_boxes
from hitl.labels.sensitivity import find_sensitive_images
from hitl.modeling.training_set import load_boxes_by_cell
from hitl.raters.sensitivity import find_forms_at_sensitive_limit
from hitl.selection.candidates import Candidates
from hitl.selection.feedback import DiagnosticFeedback
from hitl.storage.repositories.labels import load_label_matrix
from hitl.storage.repositories.predictions import PredictionMatrix
from hitl.storage.repositories.rounds import list_pinned_attributes
from hitl.storage.tables import Task
from hitl.taxonomy import PERSONAL_DATA
from training.common.types import UNKNOWN, BoolArray, IndexArray

TARGET_BOXED_COUNT = 20  # images per attribute
WEAK_LOCALIZATION_BOXED_COUNT = 60  # the target for an attribute whose verdict calls for boxes
TARGET_JUDGMENT_COUNT = 20  # images per class of the GDPR judgment
MAX_JUDGMENT_COUNT = 100  # in total, because the pool may hold only one class
BOXED_RATING_INTERVAL = 10  # one rated saliency map in this many has boxes
MAX_ATTEMPTS_PER_RATING = 3  # a blank saliency map uses an attempt, and gives no task
MIN_DISPUTE_PROBABILITY = 0.97  # that a label is wrong, according to the model


class TaskPlanner:
    """Creates tasks without storing them. An image that one call selects is unavailable to later calls."""

    def __init__(self, context: WorkspaceContext, classifier: Classifier, pool: PredictionMatrix, seed: int) -> None:
        self._context = context
        self._classifier = classifier
        self._pool = pool
        self._seed = seed
        settings, taxonomy = context.settings, context.taxonomy
        self._strategy = QUERY_STRATEGIES.load(settings.selection.strategy)
        image_ids = pool.image_ids.tolist()
        with context.database.read_transaction() as session:
            self._candidates = Candidates.load(session, pool)
            self._forms_at_sensitive_limit = find_forms_at_sensitive_limit(session, settings)
            self._pinned_attributes = list_pinned_attributes(session, taxonomy, settings.selection.priority)
            self._is_sensitive = find_sensitive_images(session, taxonomy, image_ids, pool)
            self._has_boxes = np.zeros(pool.labels.shape, bool)
            for row, column in load_boxes_by_cell(session, image_ids, pool.attributes):
                self._has_boxes[row, column] = True
        is_uncached = [content_hash not in classifier.feature_store.cache for content_hash in pool.content_hashes]
        self._candidates.available_mask[is_uncached] = False
        whole_image_ids = [attribute.id for attribute in taxonomy.attributes if attribute.whole_image]
        self._is_localizable = ~np.isin(pool.attributes, whole_image_ids)
        self._column_groups = pool.get_column_groups(taxonomy.get_attribute_groups(RELABELING_SIZE))

    @property
    def available_count(self) -> int:
        return int(self._candidates.available_mask.sum())

    def plan_quick_checks(self, count: int) -> list[Task]:
        """Up to a third are on labels that the model disputes, and up to half on images with a spurious feature."""
        form = Form.QUICK_CHECK
        results = self._select_disputed_labels(ceil(count / 3))
        spurious_mask = self._unqueried_mask & self._feedback.has_spurious_feature
        for result in self._query_pool(form, spurious_mask, count // 2):
            results.append(replace(result, reason="shows a false cue for {attribute}"))
        results += self._query_pool(form, self._unqueried_mask, count - len(results))
        return [self._create_task(form, result, result.columns) for result in results]

    def plan_relabelings(self, count: int) -> list[Task]:
        """Selects images with a mislocalized saliency map, then for missing boxes, then for the GDPR judgment."""
        form, pool = Form.RELABELING, self._pool
        is_first_relabeling = ~self._candidates.queried_masks[form].any(1, keepdims=True)
        is_probable = np.where(pool.labels == UNKNOWN, pool.scores, pool.labels) >= 0.5
        boxable_mask = is_probable & ~self._has_boxes & is_first_relabeling

        results = [
            replace(result, reason="the map of {attribute} is in the wrong place")
            for result in self._query_pool(form, boxable_mask & self._feedback.mislocalized, count)
        ]
        results += self._select_for_boxes(boxable_mask, count - len(results))
        judgment_mask = np.broadcast_to(is_first_relabeling & self._find_unjudged_images()[:, None], pool.labels.shape)
        for result in self._query_pool(form, judgment_mask, count - len(results)):
            results.append(replace(result, reason=f"for the GDPR judgement; {result.reason}"))
        return [self._create_relabeling_task(result) for result in results]

    def plan_saliency_ratings(self, count: int) -> list[Task]:
        """Allocates saliency maps to attributes by their error, and samples uniformly within each attribute.

        Boxes give a map a computed rating, so raters get such a map only occasionally, to compare the two ratings.
        """
        pool = self._pool
        rng = np.random.default_rng(self._seed)
        rated_mask = self._candidates.queried_masks[Form.RATING]
        is_predicted = pool.scores >= self._context.settings.saliency.threshold
        ratable_mask = is_predicted & ~rated_mask & (pool.labels != 0) & self._is_localizable
        attribute_errors = compute_error_per_positive(pool.labels, pool.scores)
        rating_counts = rated_mask.sum(0)
        tasks: list[Task] = []
        for _ in range(MAX_ATTEMPTS_PER_RATING * count):
            mask = ratable_mask & self._get_available_mask(Form.RATING)
            is_comparison_due = rating_counts.sum() % BOXED_RATING_INTERVAL == BOXED_RATING_INTERVAL - 1
            if is_comparison_due and (mask & self._has_boxes).any():
                mask &= self._has_boxes
            else:
                mask &= ~self._has_boxes
            if len(tasks) == count or not mask.any():
                break
            column = int(np.where(mask.any(0), attribute_errors / (1 + rating_counts), 0).argmax())
            row = int(rng.choice(np.flatnonzero(mask[:, column])))
            self._candidates.reserve_rows([row])
            rating_counts[column] += 1
            if saliency_map := compute_rating_map(self._context, self._classifier, int(pool.image_ids[row]), column):
                task = self._create_task(Form.RATING, QueryResult(row, [column], "predicted {attribute}"), [column])
                task.sqlmodel_update({"saliency": saliency_map})
                tasks.append(task)
        return tasks

    @cached_property
    def _feedback(self) -> DiagnosticFeedback:
        with self._context.database.read_transaction() as session:
            return DiagnosticFeedback.load(session, self._context, self._pool)

    @cached_property
    def _unqueried_mask(self) -> BoolArray:
        """The pairs that have neither a label nor a task."""
        return np.asarray((self._pool.labels == UNKNOWN) & ~self._candidates.queried_mask)

    def _get_available_mask(self, form: Form) -> BoolArray:
        """Returns the images that can get a task of `form` now, with shape (images, 1)."""
        mask = self._candidates.available_mask
        if form in self._forms_at_sensitive_limit:
            mask = mask & ~self._is_sensitive
        return mask[:, None]

    def _find_unjudged_images(self) -> BoolArray:
        """Returns the images without a GDPR judgment, or none once there are enough judgments."""
        with self._context.database.read_transaction() as session:
            judgments = load_label_matrix(session, self._pool.image_ids.tolist(), [PERSONAL_DATA])[:, 0]
        class_counts = [(judgments == label).sum() for label in (0, 1)]
        if min(class_counts) >= TARGET_JUDGMENT_COUNT or sum(class_counts) >= MAX_JUDGMENT_COUNT:
            return np.zeros(len(judgments), bool)
        return np.asarray(judgments == UNKNOWN)

    def _select_disputed_labels(self, count: int) -> list[QueryResult]:
        """Considers only labels that no rater has been asked about. Raters' labels are reannotated instead."""
        pool = self._pool
        is_eligible = (pool.labels != UNKNOWN) & ~self._candidates.queried_mask
        is_eligible &= self._get_available_mask(Form.QUICK_CHECK)
        residuals = np.where(self._feedback.label_swapped, 1, np.abs(pool.scores - pool.labels))
        error_probabilities = np.where(is_eligible, residuals, 0)
        results = []
        for row in np.argsort(-error_probabilities.max(1), kind="stable")[:count].tolist():
            probabilities = error_probabilities[row]
            if probabilities.max() >= MIN_DISPUTE_PROBABILITY and self._candidates.available_mask[row]:
                top_columns = np.argsort(-probabilities).tolist()[:QUICK_CHECK_SIZE]
                columns = [column for column in top_columns if probabilities[column] >= 0.5]
                results.append(QueryResult(row, columns, "the model disputes the label for {attribute}"))
                self._candidates.reserve_rows([row])
        return results

    def _select_for_boxes(self, boxable_mask: BoolArray, count: int) -> list[QueryResult]:
        """Selects images with a probable attribute that has fewer boxed images than its target."""
        target_counts = np.where(self._feedback.needs_boxes, WEAK_LOCALIZATION_BOXED_COUNT, TARGET_BOXED_COUNT)
        required_mask = boxable_mask & self._is_localizable & (self._has_boxes.sum(0) < target_counts)
        # Unlabeled images come first, because one task then gives both labels and boxes.
        unlabeled_mask = self._unqueried_mask & required_mask.any(1, keepdims=True)
        results: list[QueryResult] = []
        for mask in (unlabeled_mask, required_mask):
            for result in self._query_pool(Form.RELABELING, mask, count - len(results)):
                is_required = required_mask[result.row]
                column = next((column for column in result.columns if is_required[column]), int(is_required.argmax()))
                results.append(QueryResult(result.row, [column], "for boxes of {attribute}"))
        return results

    def _query_pool(self, form: Form, mask: BoolArray, count: int) -> list[QueryResult]:
        """Runs the query strategy on the available pairs of `mask`, and reserves the selected images."""
        pool = self._pool
        is_pinned = np.isin(pool.attributes, self._pinned_attributes)
        pool_state = PoolState(
            scores=pool.scores,
            labels=pool.labels,
            queryable_mask=mask & self._get_available_mask(form),
            queried_mask=self._candidates.queried_mask,
            duplicate_groups=pool.duplicate_groups,
            attribute_weights=np.where(is_pinned, PINNED_ATTRIBUTE_WEIGHT, self._feedback.attribute_weights),
            load_embeddings=self._load_embeddings,
            max_attribute_count=QUICK_CHECK_SIZE if form is Form.QUICK_CHECK else RELABELING_SIZE,
            seed=self._seed,
        )
        results = run_query(self._strategy, pool_state, count)
        if results:
            self._candidates.reserve_rows([result.row for result in results])
        return results

    def _load_embeddings(self, rows: IndexArray) -> NDArray[np.float32]:
        content_hashes = [self._pool.content_hashes[row] for row in rows]
        return self._classifier.feature_store.load_pooled(content_hashes).numpy()

    def _create_relabeling_task(self, result: QueryResult) -> Task:
        """The task offers the whole attribute group of the result's first column."""
        pool, row, first_column = self._pool, result.row, result.columns[0]
        columns = next((group for group in self._column_groups if first_column in group), [first_column])
        task = self._create_task(Form.RELABELING, result, columns)
        if self._context.settings.queues.prefill:
            is_predicted = (pool.scores[row] >= 0.5) & (pool.labels[row] != 0)
            predicted_columns = [column for column in columns if is_predicted[column]]
            content_hash = pool.content_hashes[row]
            task.prefill = get_prefill_boxes(self._context.taxonomy, self._classifier, content_hash, predicted_columns)
        return task

    def _create_task(self, form: Form, result: QueryResult, columns: Sequence[int]) -> Task:
        """The task lists `columns` in the taxonomy's order, which does not reveal the model's predictions."""
        pool, row, first_column = self._pool, result.row, result.columns[0]
        scored_attribute = f"{pool.attributes[first_column]} ({pool.scores[row, first_column]:.2f})"
        return Task(
            image_id=int(pool.image_ids[row]),
            form=form,
            attributes=[pool.attributes[column] for column in sorted(columns)],
            reason=result.reason.replace(ATTRIBUTE_PLACEHOLDER, scored_attribute),
            sensitive=bool(self._is_sensitive[row]),
        )
