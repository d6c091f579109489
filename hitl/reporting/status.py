"""The workspace's counts and metrics, computed without loading a model."""

from dataclasses import replace

from connectors.labelstudio.forms import Form
from hitl.algorithms.labeling_need import compute_labeling_advice
from hitl.context import WorkspaceContext
from hitl.diagnostics.weaknesses import build_weakness_report
from hitl.inference.evaluation import EvaluationSet, get_stored_map
from hitl.inference.model_spec import ModelSpec
from hitl.inference.training_metadata import read_training_metadata
from hitl.pipeline.rounds import list_finished_rounds
from hitl.pipeline.state import get_pipeline_status
from hitl.raters.budget import get_budget_usage
from hitl.schemas.enums import Split, UpgradeStage
from hitl.schemas.results import AttributeStatus, EvaluationMetrics, ModelInfo, QueueStatus, Status
from hitl.storage.database import Session
from hitl.storage.repositories import reporting, source_files
from hitl.storage.repositories.images import count_images
from hitl.storage.repositories.models import get_active_model, get_latest_upgrade
from hitl.storage.repositories.predictions import (
    PredictionMatrix,
    iter_unannotated_scores,
    load_annotated_pool,
    load_annotated_predictions,
)
from hitl.storage.repositories.rounds import get_latest_round
from hitl.storage.repositories.rows import list_rows
from hitl.storage.tables import ActiveModel, EncoderUpgrade, ModelVersion
from hitl.taxonomy import PERSONAL_DATA


def list_models(context: WorkspaceContext) -> list[ModelInfo]:
    """Returns every model version, the oldest first."""
    with context.database.read_transaction() as session:
        active = session.get(ActiveModel, 1)
        models = list_rows(session, ModelVersion)
    active_model_id = active.model_id if active else None
    return [_describe_model(model, is_active=model.id == active_model_id) for model in models]


def get_status(context: WorkspaceContext) -> Status:
    with context.database.read_transaction() as session:
        return build_status(session, context, load_annotated_pool(session))


def build_status(session: Session, context: WorkspaceContext, pool: PredictionMatrix | None) -> Status:
    """`pool` is the result of `load_annotated_pool`."""
    model = get_active_model(session)
    latest_round = get_latest_round(session)
    finished_rounds = list_finished_rounds(session)
    attributes = _count_attribute_labels(session, [*context.taxonomy.ids, PERSONAL_DATA])
    metrics = _add_model_metrics(session, context, model, pool, attributes) if model and pool else None
    weaknesses = build_weakness_report(session, context, pool)
    for row in weaknesses.verdicts:
        if row.attribute in attributes:
            attributes[row.attribute] = replace(attributes[row.attribute], verdict=row.verdict)
    personal_data = attributes.pop(PERSONAL_DATA)
    annotation_counts = reporting.count_annotations_by_invalid_reason(session)
    return Status(
        images=count_images(session),
        test_images=count_images(session, Split.TEST),
        labelled=reporting.count_labeled_images(session),
        unread=source_files.count_unread_files(session),
        missing=source_files.count_missing_images(session),
        rejected=source_files.list_rejected_files(session),
        round=len(finished_rounds),
        stage=latest_round.stage if latest_round and latest_round.number > len(finished_rounds) else None,
        loop=get_pipeline_status(session, context),
        model=model.id if model else None,
        map=metrics.map if metrics else None,
        answers=annotation_counts.get(None, 0),
        unusable_answers={reason: count for reason, count in annotation_counts.items() if reason},
        spent=get_budget_usage(session, context.settings.budget),
        queues=_get_visible_queues(session),
        stopped_raters=reporting.get_ban_reasons(session),
        reported=source_files.list_reported_paths(session),
        calibration_error=metrics.calibration_error if metrics else None,
        new_encoder=_describe_upgrade(get_latest_upgrade(session)),
        attributes=attributes,
        personal_data=personal_data,
        rounds=finished_rounds,
        weaknesses=weaknesses,
    )


def _describe_model(model: ModelVersion, is_active: bool) -> ModelInfo:
    spec = ModelSpec.from_stored(model.spec)
    return ModelInfo(
        model=model.id,
        current=is_active,
        recipe=spec.recipe,
        encoder=spec.encoder,
        images=model.image_count,
        map=get_stored_map(model.test_metrics),
        verdict=model.promotion_reason,
        created_at=model.created_at.isoformat(timespec="seconds"),
        retired=model.retired,
    )


def _count_attribute_labels(session: Session, names: list[str]) -> dict[str, AttributeStatus]:
    counts = reporting.count_labels(session)
    return {
        name: AttributeStatus(
            present=counts[name, Split.POOL, True],
            absent=counts[name, Split.POOL, False],
            test_present=counts[name, Split.TEST, True],
            test_absent=counts[name, Split.TEST, False],
        )
        for name in names
    }


def _add_model_metrics(
    session: Session,
    context: WorkspaceContext,
    model: ModelVersion,
    pool: PredictionMatrix,
    attributes: dict[str, AttributeStatus],
) -> EvaluationMetrics:
    """Adds each output's threshold, advice and test metrics to `attributes`, and returns the model's summary."""
    test_predictions = load_annotated_predictions(session, model, Split.TEST, include_personal_data=True)
    test_set = EvaluationSet.from_predictions(session, test_predictions)
    thresholds = read_training_metadata(context.paths, model).compute_thresholds(context.settings.model.recall_target)
    metrics_by_name = test_set.compute_attribute_metrics(thresholds)
    advice = compute_labeling_advice(pool.labels, pool.scores, iter_unannotated_scores(session, model))
    advice_by_name = dict(zip(pool.attributes, advice, strict=True))
    for name, threshold in zip(test_predictions.attributes, thresholds.tolist(), strict=True):
        if name in attributes:
            metrics = vars(metrics_by_name[name]) if name in metrics_by_name else {}
            attributes[name] = replace(
                attributes[name], threshold=threshold, advice=advice_by_name.get(name), **metrics
            )
    return test_set.summarize(thresholds)


def _get_visible_queues(session: Session) -> dict[str, QueueStatus]:
    """Omits the study's queue while it is unused."""
    queues = reporting.get_queue_statuses(session)
    if not (queues[Form.STUDY].waiting or queues[Form.STUDY].answered):
        del queues[Form.STUDY]
    return {form.value: queue for form, queue in queues.items()}


def _describe_upgrade(upgrade: EncoderUpgrade | None) -> str | None:
    if upgrade and upgrade.error:
        return f"given up: {upgrade.error}"
    if upgrade and upgrade.stage != UpgradeStage.DONE:
        recipe = ModelSpec.from_stored(upgrade.spec).recipe
        return f"{recipe}, at its {upgrade.stage} stage after {upgrade.epoch_count} epochs"
    return None
