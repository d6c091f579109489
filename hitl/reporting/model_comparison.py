"""Saliency overlays and test curves of any stored model. Each function imports torch, so it runs in a worker."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from connectors.media.images import encode_jpeg
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.inference.evaluation import EvaluationSet
from hitl.pipeline.model_stages import get_model
from hitl.reporting.curves import compute_curves
from hitl.reporting.thumbnails import JPEG_QUALITY, load_thumbnail
from hitl.schemas.dashboard import ModelEvaluation
from hitl.schemas.enums import Split
from hitl.storage.repositories.images import list_images
from hitl.storage.repositories.labels import list_labeled_images
from saliency.overlay import render_overlay

if TYPE_CHECKING:
    from hitl.inference.classifier import Classifier

BACKGROUND_BRIGHTNESS = 0.65  # brighter than for raters, since no plain copy is shown beside it


def render_saliency_thumbnail(
    context: WorkspaceContext, image_id: int, max_side: int, attribute: str, model_id: int | None = None
) -> bytes:
    """Returns a JPEG of the image under its saliency map, from `model_id` or else the active model."""
    from hitl.inference.saliency_maps import SaliencyInput, compute_saliency_maps

    image, pixels = load_thumbnail(context, image_id, max_side)
    classifier = _load_classifier(context, model_id)
    feature_store = classifier.feature_store
    if image.content_hash in feature_store.cache:
        saliency_input = SaliencyInput.from_cache(feature_store, image)
    else:
        extractor = feature_store.extractor
        features = extractor.build_features(extractor.encode_images([pixels]), [[]])
        saliency_input = SaliencyInput(features, [], image.load_pixels)
    (saliency_map,) = compute_saliency_maps(classifier, saliency_input, [_get_column(classifier, attribute)])
    return encode_jpeg(render_overlay(pixels, saliency_map, BACKGROUND_BRIGHTNESS), JPEG_QUALITY)


def evaluate_attribute(
    context: WorkspaceContext, model_id: int, attribute: str, example_ids: Sequence[int]
) -> ModelEvaluation:
    """Evaluates a model on the current test labels, and scores the example images."""
    classifier = _load_classifier(context, model_id)
    column = _get_column(classifier, attribute)
    cache = classifier.feature_store.cache
    with context.database.read_transaction() as session:
        test_images = [image for image in list_labeled_images(session, Split.TEST) if image.content_hash in cache]
        examples = [image for image in list_images(session, example_ids) if image.content_hash in cache]
    test_scores = classifier.predict_out_of_fold(test_images)
    example_scores = classifier.predict_out_of_fold(examples)[:, column].tolist()
    score_by_id = {image.id: score for image, score in zip(examples, example_scores, strict=True)}
    with context.database.read_transaction() as session:
        test_set = EvaluationSet.from_scores(
            session, [image.id for image in test_images], classifier.outputs, test_scores
        )
    thresholds = classifier.training_metadata.compute_thresholds(context.settings.model.recall_target)
    return ModelEvaluation(
        model=model_id,
        quality=test_set.compute_attribute_metrics(thresholds).get(attribute),
        curves=compute_curves(test_set, column),
        scores=[score_by_id.get(image_id) for image_id in example_ids],
    )


def _load_classifier(context: WorkspaceContext, model_id: int | None) -> Classifier:
    from hitl.inference.classifier_factory import load_active_classifier, load_classifier

    return load_classifier(context, get_model(context, model_id)) if model_id else load_active_classifier(context)


def _get_column(classifier: Classifier, attribute: str) -> int:
    if attribute not in classifier.attributes:
        raise HitlError(f"That model has no output for '{attribute}'.")
    return classifier.attributes.index(attribute)
