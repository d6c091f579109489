"""Each attribute's verdict and error causes, from the pool only. It does not import torch."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from statistics import median

import numpy as np

from hitl.algorithms.error_analysis import MIN_CASE_COUNT, ErrorAnalyzer, Indices, LabelSwap
from hitl.algorithms.verdicts import REMEDIES, AttributeEvidence, ImageIds, Proportion, decide_verdict
from hitl.context import WorkspaceContext
from hitl.diagnostics.annotation_stats import count_votes, iter_kappas
from hitl.diagnostics.responses import RaterResponse
from hitl.diagnostics.saliency_ratings import cluster_remarks, group_ratings_by_attribute
from hitl.inference.training_metadata import read_training_metadata
from hitl.labels.votes import LabelKey
from hitl.schemas.diagnostics import AttributeVerdict, CauseKind, ErrorCause, Question
from hitl.schemas.verdicts import Outcome
from hitl.storage.database import Session
from hitl.storage.repositories.error_analysis import get_labeled_image_paths, load_records_by_attribute
from hitl.storage.repositories.models import get_active_model
from hitl.storage.repositories.predictions import PredictionMatrix
from training.common.types import UNKNOWN, FloatArray

MAX_EXAMPLE_COUNT = 5
MAX_CONCEPT_COUNT = 3  # per attribute and kind of cause
MAX_REMARK_COUNT = 5  # clusters per attribute
RECENT_RATING_COUNT = 30  # older ratings are of older models' saliency maps
MIN_MARKED_COUNT_FOR_DISAGREEMENT = 10
MAX_DISAGREEMENT_KAPPA = 0.4
MIN_KAPPA_GAP = 0.3  # below the median of the other attributes


def create_error_analyzer(
    session: Session, context: WorkspaceContext, pool: PredictionMatrix
) -> tuple[list[int], ErrorAnalyzer]:
    """Returns the ids of the labeled images in `pool`, and an analyzer with one row for each."""
    model = get_active_model(session)
    assert model
    is_labeled = (pool.labels != UNKNOWN).any(1)
    thresholds = read_training_metadata(context.paths, model).compute_thresholds(context.settings.model.recall_target)
    analyzer = ErrorAnalyzer(pool.labels[is_labeled], pool.scores[is_labeled], thresholds)
    return pool.image_ids[is_labeled].tolist(), analyzer


class PoolFindings:
    """Combines the pool's predictions, the stored error analysis and the raters' responses."""

    def __init__(
        self, session: Session, context: WorkspaceContext, pool: PredictionMatrix, responses: Sequence[RaterResponse]
    ) -> None:
        self._session = session
        self._context = context
        self._attribute_ids = pool.attributes
        self._image_ids, self._analyzer = create_error_analyzer(session, context, pool)
        pool_responses = [response for response in responses if response.task.image_id in pool.row_by_image_id]
        self._ratings_by_attribute = group_ratings_by_attribute(pool_responses)
        self._vote_counts = count_votes(pool_responses).get(Question.PRESENCE, {})
        self._kappas = {row.attribute: row for row in iter_kappas(Question.PRESENCE, self._vote_counts)}
        self.records_by_attribute = load_records_by_attribute(session)

    @cached_property
    def label_swaps(self) -> dict[int, LabelSwap]:
        """By attribute column."""
        swaps = {column: self._analyzer.find_label_swap(column) for column in range(len(self._attribute_ids))}
        return {column: swap for column, swap in swaps.items() if swap}

    def get_image_ids(self, rows: Indices) -> list[int]:
        """`rows` index the labeled images, as in `label_swaps`."""
        return [self._image_ids[row] for row in rows]

    def list_verdicts(self) -> list[AttributeVerdict]:
        verdicts = []
        for column, attribute_id in enumerate(self._attribute_ids):
            evidence = self._collect_evidence(column, attribute_id)
            verdict, proportion = decide_verdict(evidence, self._context.settings.model.recall_target)
            verdicts.append(
                AttributeVerdict(
                    attribute=attribute_id,
                    verdict=verdict,
                    measure=proportion.description,
                    count=len(proportion.image_ids),
                    out_of=proportion.total_count,
                    interval=proportion.interval,
                    examples=self._get_example_paths(proportion.image_ids),
                    remedy=REMEDIES[verdict],
                )
            )
        return verdicts

    def iter_causes(self, boxes: Mapping[LabelKey, list[list[float]]]) -> Iterator[ErrorCause]:
        box_areas = self._compute_max_box_areas(boxes)
        for column, attribute_id in enumerate(self._attribute_ids):
            yield from self._iter_score_causes(column, attribute_id, box_areas[attribute_id])
            yield from self._iter_concept_causes(attribute_id)
            yield from self._iter_remark_causes(attribute_id)

    def _collect_evidence(self, column: int, attribute_id: str) -> AttributeEvidence:
        recent_ratings = self._ratings_by_attribute[attribute_id][-RECENT_RATING_COUNT:]
        coverage_by_image = {rating.task.image_id: rating.annotation.coverage for rating in recent_ratings}
        for record in self.records_by_attribute[attribute_id]:
            if record.coverage is not None:
                coverage_by_image[record.image_id] = record.coverage
        return AttributeEvidence(
            labeled_count=int((self._analyzer.labels[:, column] != UNKNOWN).sum()),
            true_positives=self.get_image_ids(self._analyzer.find_true_positives(column)),
            false_negatives=self.get_image_ids(self._analyzer.find_false_negatives(column)),
            false_positives=self.get_image_ids(self._analyzer.find_false_positives(column)),
            coverage_ratings={image_id: value for image_id, value in coverage_by_image.items() if value is not None},
            disagreement=self._measure_disagreement(attribute_id),
            label_swap=self._measure_label_swap(column),
            spurious_feature=self._measure_spurious_feature(attribute_id),
        )

    def _measure_label_swap(self, column: int) -> Proportion | None:
        swap = self.label_swaps.get(column)
        if not swap:
            return None
        other_id = self._attribute_ids[swap.other_column]
        description = f"images labelled as just one of it and {other_id} look like the other"
        return Proportion(self.get_image_ids(swap.swapped_rows), swap.total_count, description)

    def _measure_disagreement(self, attribute_id: str) -> Proportion | None:
        """Only uncertain tasks get a second rater, which lowers every kappa, so it must be low among its peers too."""
        agreement = self._kappas.get(attribute_id)
        if not agreement or agreement.kappa is None or agreement.marked_images < MIN_MARKED_COUNT_FOR_DISAGREEMENT:
            return None
        other_kappas = [row.kappa for row in self._kappas.values() if row is not agreement and row.kappa is not None]
        if agreement.kappa >= min(MAX_DISAGREEMENT_KAPPA, median(other_kappas or [1]) - MIN_KAPPA_GAP):
            return None
        disputed_ids = [
            image_id
            for (image_id, name), count in self._vote_counts.items()
            if name == attribute_id and count.positive and count.negative
        ]
        return Proportion(disputed_ids, agreement.marked_images, "images that a rater marked split the raters")

    def _measure_spurious_feature(self, attribute_id: str) -> Proportion | None:
        records = self.records_by_attribute[attribute_id]
        positives = [record for record in records if record.outcome in (Outcome.TRUE_POSITIVE, Outcome.FALSE_NEGATIVE)]
        affected = [record for record in positives if record.spurious_feature]
        if not affected:
            return None
        description = f"positives lean on {affected[0].spurious_feature}"
        return Proportion([record.image_id for record in affected], len(positives), description)

    def _compute_max_box_areas(self, boxes: Mapping[LabelKey, list[list[float]]]) -> dict[str, FloatArray]:
        """Returns by attribute each labeled image's largest box, as a fraction of the image's area, or NaN."""
        row_by_image_id = {image_id: row for row, image_id in enumerate(self._image_ids)}
        areas: dict[str, FloatArray] = defaultdict(lambda: np.full(len(row_by_image_id), np.nan))
        for (image_id, attribute_id), label_boxes in boxes.items():
            if image_id in row_by_image_id:
                max_area = max((right - left) * (bottom - top) for left, top, right, bottom in label_boxes)
                areas[attribute_id][row_by_image_id[image_id]] = max_area
        return areas

    def _iter_score_causes(self, column: int, attribute_id: str, box_areas: FloatArray) -> Iterator[ErrorCause]:
        records = self.records_by_attribute[attribute_id]
        if affected := self._measure_spurious_feature(attribute_id):
            concept = next(record.spurious_feature for record in records if record.spurious_feature)
            kind = CauseKind.SPURIOUS_FEATURE
            yield self._create_cause(attribute_id, kind, concept, affected.image_ids, affected.total_count)
        if swap := self.label_swaps.get(column):
            other_id = self._attribute_ids[swap.other_column]
            image_ids = self.get_image_ids(swap.swapped_rows)
            yield self._create_cause(attribute_id, CauseKind.LABEL_SWAP, other_id, image_ids, swap.total_count)
        for other_column, rows in self._analyzer.iter_confusions(column):
            other_id = self._attribute_ids[other_column]
            kind = self._classify_confusion(attribute_id, other_id)
            error_count = len(self._analyzer.find_false_positives(column))
            yield self._create_cause(attribute_id, kind, other_id, self.get_image_ids(rows), error_count)
        for size_name, rows, total_count in self._analyzer.iter_missed_sizes(column, box_areas):
            image_ids = self.get_image_ids(rows)
            yield self._create_cause(attribute_id, CauseKind.MISSED_SIZE, size_name, image_ids, total_count)

    def _classify_confusion(self, attribute_id: str, other_id: str) -> CauseKind:
        """Unless saliency maps peak on the other attribute, it is only part of the scene."""
        other = self._context.taxonomy.find(other_id)
        other_prompts = other.effective_prompts if other and other.id == other_id else ()
        peak_count = sum(record.peak_concept in other_prompts for record in self.records_by_attribute[attribute_id])
        return CauseKind.CONFUSION if peak_count >= 2 else CauseKind.CO_OCCURRENCE

    def _iter_concept_causes(self, attribute_id: str) -> Iterator[ErrorCause]:
        records = self.records_by_attribute[attribute_id]
        false_positives = [record for record in records if record.outcome == Outcome.FALSE_POSITIVE]
        false_negatives = [record for record in records if record.outcome == Outcome.FALSE_NEGATIVE]
        concepts_by_kind = {
            CauseKind.PEAK_CONCEPT: {record.image_id: record.peak_concept for record in false_positives},
            CauseKind.FALSE_POSITIVE_CLUSTER: {record.image_id: record.cluster for record in false_positives},
            CauseKind.FALSE_NEGATIVE_CLUSTER: {record.image_id: record.cluster for record in false_negatives},
        }
        for kind, concept_by_image in concepts_by_kind.items():
            images_by_concept = defaultdict(list)
            for image_id, concept in concept_by_image.items():
                images_by_concept[concept].append(image_id)
            groups = sorted(images_by_concept.items(), key=lambda group: -len(group[1]))
            for concept, image_ids in groups[:MAX_CONCEPT_COUNT]:
                if concept and len(image_ids) >= MIN_CASE_COUNT:
                    yield self._create_cause(attribute_id, kind, concept, image_ids, len(concept_by_image))

    def _iter_remark_causes(self, attribute_id: str) -> Iterator[ErrorCause]:
        ratings = self._ratings_by_attribute[attribute_id]
        for remark, members in list(cluster_remarks(ratings).items())[:MAX_REMARK_COUNT]:
            image_ids = [member.task.image_id for member in members]
            yield self._create_cause(attribute_id, CauseKind.RATER_REMARKS, remark, image_ids, len(ratings))

    def _create_cause(
        self, attribute_id: str, kind: CauseKind, subject: str, image_ids: ImageIds, total_count: int
    ) -> ErrorCause:
        return ErrorCause(attribute_id, kind, subject, len(image_ids), total_count, self._get_example_paths(image_ids))

    @cached_property
    def _path_by_image_id(self) -> dict[int, str]:
        return get_labeled_image_paths(self._session)

    def _get_example_paths(self, image_ids: ImageIds) -> list[str]:
        ids_with_file = [image_id for image_id in dict.fromkeys(image_ids) if image_id in self._path_by_image_id]
        return [self._path_by_image_id[image_id] for image_id in ids_with_file[:MAX_EXAMPLE_COUNT]]
