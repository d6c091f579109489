"""Analyzes a sample of the active model's predictions on the pool, and stores the results."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from hitl.algorithms.error_analysis import MIN_CASE_COUNT, ErrorAnalyzer
from hitl.context import WorkspaceContext
from hitl.core.progress import show_progress
from hitl.datasets.image_loader import ImageUnavailableError, StoredImage, list_stored_images
from hitl.diagnostics.concept_naming import ConceptLabeler
from hitl.diagnostics.findings import create_error_analyzer
from hitl.inference.classifier import Classifier
from hitl.inference.classifier_factory import load_classifier
from hitl.inference.saliency_maps import SaliencyInput, compute_saliency_maps
from hitl.schemas.enums import Split
from hitl.schemas.verdicts import Outcome
from hitl.storage.repositories.error_analysis import replace_records
from hitl.storage.repositories.labels import get_latest_revision_id, list_labeled_images, load_boxes
from hitl.storage.repositories.models import get_active_model
from hitl.storage.repositories.predictions import PredictionMatrix, load_selection_window
from hitl.storage.tables import ActiveModel, ErrorAnalysisRecord
from saliency.coverage import rate_coverage
from saliency.heatmap import SaliencyMap, find_peak, is_blank
from training.common.types import UNKNOWN
from training.features.types import Features
from training.heads.patch import PatchHead
from training.heads.spurious_features import find_spurious_feature

SAMPLE_SIZE = 24  # per attribute and outcome
MAX_SEARCHED_IMAGE_COUNT = 400  # the top-scoring unlabeled images that are searched for a spurious feature
SEARCH_BATCH_SIZE = 32


def run_error_analysis(context: WorkspaceContext) -> None:
    """Skips images without features. Does nothing if the model, the labels and the available images are unchanged."""
    with context.database.read_transaction() as session:
        model = get_active_model(session)
        revision_id = get_latest_revision_id(session)
        labeled_images = list_labeled_images(session, Split.POOL)
    if not model:
        return
    classifier = load_classifier(context, model)
    classifier.feature_store.repair_shards([image.content_hash for image in labeled_images])
    cached_ids = {image.id for image in labeled_images if image.content_hash in classifier.feature_store.cache}
    signature = f"{model.id} {revision_id} {len(cached_ids)}"
    with context.database.read_transaction() as session:
        if session.get_one(ActiveModel, 1).analysis_signature == signature:
            return
        pool = load_selection_window(session, model, context.settings.selection.window)
        image_ids, analyzer = create_error_analyzer(session, context, pool)
    records = _sample_records(analyzer, pool.attributes, image_ids, cached_ids)
    if records:
        records += _ErrorInspector(context, classifier, pool, records).inspect_records()
    with context.database.write_transaction() as session:
        replace_records(session, records)
        session.get_one(ActiveModel, 1).analysis_signature = signature


def _sample_records(
    analyzer: ErrorAnalyzer, attribute_ids: Sequence[str], image_ids: Sequence[int], cached_ids: Collection[int]
) -> list[ErrorAnalysisRecord]:
    rng = np.random.default_rng(0)
    records = []
    for column, attribute_id in enumerate(attribute_ids):
        for outcome in (Outcome.TRUE_POSITIVE, Outcome.FALSE_NEGATIVE, Outcome.FALSE_POSITIVE):
            shuffled_rows = rng.permutation(analyzer.find_rows(column, outcome))
            available_ids = [image_ids[row] for row in shuffled_rows if image_ids[row] in cached_ids]
            records += [
                ErrorAnalysisRecord(image_id=image_id, attribute=attribute_id, outcome=outcome)
                for image_id in available_ids[:SAMPLE_SIZE]
            ]
    return records


class _ErrorInspector:
    def __init__(
        self,
        context: WorkspaceContext,
        classifier: Classifier,
        pool: PredictionMatrix,
        records: Sequence[ErrorAnalysisRecord],
    ) -> None:
        self._classifier = classifier
        self._pool = pool
        self._labeler = ConceptLabeler(context, classifier.feature_store)
        self._records_by_image: dict[int, list[ErrorAnalysisRecord]] = defaultdict(list)
        self._records_by_attribute: dict[str, list[ErrorAnalysisRecord]] = defaultdict(list)
        for record in records:
            self._records_by_image[record.image_id].append(record)
            self._records_by_attribute[record.attribute].append(record)
        self._error_image_ids = {record.image_id for record in records if record.outcome != Outcome.TRUE_POSITIVE}
        self._whole_image_attributes = {
            attribute.id for attribute in context.taxonomy.attributes if attribute.whole_image
        }
        with context.database.read_transaction() as session:
            self._boxes = load_boxes(session)
            self._images = list_stored_images(session, sorted(self._records_by_image))
        self._pooled_by_image: dict[int, Tensor] = {}

    def inspect_records(self) -> list[ErrorAnalysisRecord]:
        """Completes the records in place. Returns new ones, for the unlabeled images with a spurious feature."""
        concept_store = self._labeler.feature_store
        uncached_ids = concept_store.find_uncached_image_ids()
        concept_store.extract_and_cache([image_id for image_id in uncached_ids if image_id in self._error_image_ids])
        unlabeled_records: list[ErrorAnalysisRecord] = []
        with show_progress("Analyzing errors", len(self._images) + len(self._records_by_attribute)) as advance:
            for image in self._images:
                with suppress(ImageUnavailableError):  # only an external model's saliency maps need the file
                    self._inspect_image(image)
                advance(1)
            mean_vector = torch.stack(list(self._pooled_by_image.values()) or [torch.zeros(1)]).mean(0)
            for attribute_id in self._records_by_attribute:
                self._cluster_errors(attribute_id, mean_vector)
                unlabeled_records += self._search_spurious_feature(attribute_id)
                advance(1)
        return unlabeled_records

    def _inspect_image(self, image: StoredImage) -> None:
        """Rates a true positive's saliency map by its boxes, and names the concept at a false positive's peak."""
        saliency_input = SaliencyInput.from_cache(self._classifier.feature_store, image)
        concept_features = self._load_concept_features(image, saliency_input)
        if concept_features:
            self._pooled_by_image[image.id] = concept_features.pooled[0].cpu()
        records = [record for record in self._records_by_image[image.id] if self._needs_saliency_map(record)]
        if not records:
            return
        columns = [self._classifier.attributes.index(record.attribute) for record in records]
        saliency_maps = compute_saliency_maps(self._classifier, saliency_input, columns)
        for record, saliency_map in zip(records, saliency_maps, strict=True):
            if record.outcome == Outcome.TRUE_POSITIVE:
                record.coverage = rate_coverage(saliency_map, self._boxes[record.image_id, record.attribute])
            elif concept_features and not is_blank(saliency_map):
                peak_patch = _get_peak_patch(concept_features.patches[0], saliency_map)
                record.peak_concept = self._labeler.label_vector(peak_patch, record.attribute)

    def _load_concept_features(self, image: StoredImage, saliency_input: SaliencyInput) -> Features | None:
        """Returns the image's features in the labeler's embedding space, if they are cached."""
        concept_store = self._labeler.feature_store
        if concept_store is self._classifier.feature_store:
            return saliency_input.features
        if image.content_hash in concept_store.cache:
            return concept_store.load_features([image.content_hash])
        return None

    def _needs_saliency_map(self, record: ErrorAnalysisRecord) -> bool:
        if record.outcome == Outcome.TRUE_POSITIVE:
            return (
                record.image_id,
                record.attribute,
            ) in self._boxes and record.attribute not in self._whole_image_attributes
        return record.outcome == Outcome.FALSE_POSITIVE

    def _cluster_errors(self, attribute_id: str, mean_vector: Tensor) -> None:
        records = self._records_by_attribute[attribute_id]
        records = [record for record in records if record.image_id in self._pooled_by_image]
        for outcome in (Outcome.FALSE_NEGATIVE, Outcome.FALSE_POSITIVE):
            errors = [record for record in records if record.outcome == outcome]
            if len(errors) >= MIN_CASE_COUNT:
                pooled = [self._pooled_by_image[record.image_id] for record in errors]
                phrases = self._labeler.label_clusters(pooled, mean_vector, attribute_id)
                for record, phrase in zip(errors, phrases, strict=True):
                    record.cluster = phrase

    def _search_spurious_feature(self, attribute_id: str) -> Iterator[ErrorAnalysisRecord]:
        """Marks the positives that show the feature, and yields a record for each unlabeled image that does."""
        head = self._classifier.head
        records = self._records_by_attribute[attribute_id]
        positives = [record for record in records if record.outcome != Outcome.FALSE_POSITIVE]
        if not positives or not isinstance(head, PatchHead) or attribute_id in self._whole_image_attributes:
            return
        column = self._pool.attributes.index(attribute_id)
        patches = self._load_patches([self._pool.row_by_image_id[record.image_id] for record in positives])
        boxes = [np.array(self._boxes.get((record.image_id, attribute_id), [])) for record in positives]
        feature = find_spurious_feature(head, column, patches, boxes)
        if not feature:
            return
        description = f"something like {self._labeler.label_vector(feature.patch, attribute_id)}"
        for record, is_present in zip(positives, feature.is_present(patches), strict=True):
            record.spurious_feature = description if is_present else None
        for rows in batched(self._rank_unlabeled_rows(column), SEARCH_BATCH_SIZE):
            for row in np.array(rows)[feature.is_present(self._load_patches(rows))]:
                yield ErrorAnalysisRecord(
                    image_id=int(self._pool.image_ids[row]),
                    attribute=attribute_id,
                    outcome=Outcome.UNLABELED,
                    spurious_feature=description,
                )

    def _rank_unlabeled_rows(self, column: int) -> list[int]:
        """Returns the top-scoring pool rows that have cached features and no label in `column`."""
        cache = self._classifier.feature_store.cache
        is_cached = np.array([content_hash in cache for content_hash in self._pool.content_hashes])
        rows = np.flatnonzero((self._pool.labels[:, column] == UNKNOWN) & is_cached)
        order = np.argsort(-self._pool.scores[rows, column])
        return [int(row) for row in rows[order[:MAX_SEARCHED_IMAGE_COUNT]]]

    def _load_patches(self, rows: Sequence[int]) -> Tensor:
        return self._classifier.feature_store.load_features([self._pool.content_hashes[row] for row in rows]).patches


def _get_peak_patch(patches: Tensor, saliency_map: SaliencyMap) -> Tensor:
    """`patches` has shape (cells, width), and forms a square grid."""
    grid_size = round(len(patches) ** 0.5)
    x, y = find_peak(saliency_map)
    return patches[int(y * grid_size) * grid_size + int(x * grid_size)]
