"""Decides when the daemon begins a round."""

from datetime import timedelta
from enum import StrEnum

from connectors.labelstudio.forms import TEAM_FORMS
from hitl.config import ScheduleSettings, Settings
from hitl.context import WorkspaceContext
from hitl.inference.model_spec import ModelSpec
from hitl.inference.prompt_set import serialize_prompt_set
from hitl.modeling.missing_images import should_repeat_fit
from hitl.pipeline.rounds import compute_pool_signature, get_free_capacity, get_queue_capacity
from hitl.storage.database import Session
from hitl.storage.repositories.images import count_images
from hitl.storage.repositories.labels import count_revisions_since
from hitl.storage.repositories.rounds import get_latest_round
from hitl.storage.repositories.tasks import count_queued_tasks
from hitl.storage.tables import ActiveModel, AggregationState, ModelVersion, Round, utc_now


class RoundTrigger(StrEnum):
    """The reason to begin a round. The value is its description in the log."""

    FIRST_IMAGES = "the first images are imported"
    TAXONOMY_CHANGED = "the taxonomy has changed"
    ENCODER_FILES_CHANGED = "the encoder's files have changed"
    IMAGES_RECOVERED = "missing labelled images are available again"
    CONSENSUS_RULE_CHANGED = "the consensus rule has changed"
    NEW_LABELS = "pool images have new labels"
    QUEUE_LOW = "a queue is running low"
    NEW_CANDIDATES = "there are new candidates to select from"


def find_round_trigger(session: Session, context: WorkspaceContext) -> RoundTrigger | None:
    """Returns the first trigger that holds, or None if no round is due."""
    latest_round = get_latest_round(session)
    active_model = session.get(ActiveModel, 1)
    if latest_round is None or active_model is None:
        return RoundTrigger.FIRST_IMAGES if count_images(session) else None
    training_trigger = _find_training_trigger(session, context, active_model)
    return training_trigger or _find_queue_trigger(session, context.settings, latest_round)


def _find_training_trigger(
    session: Session, context: WorkspaceContext, active_model: ActiveModel
) -> RoundTrigger | None:
    if active_model.prompt_set != serialize_prompt_set(context.taxonomy):
        return RoundTrigger.TAXONOMY_CHANGED
    model = session.get_one(ModelVersion, active_model.model_id)
    if ModelSpec.from_stored(model.spec).has_encoder_changed():
        return RoundTrigger.ENCODER_FILES_CHANGED
    if should_repeat_fit(session, context, model):
        return RoundTrigger.IMAGES_RECOVERED
    aggregation = session.get(AggregationState, 1)
    if aggregation and aggregation.rule != context.settings.consensus.rule:
        return RoundTrigger.CONSENSUS_RULE_CHANGED
    if _is_retraining_due(session, context.settings.schedule, active_model.label_revision_id):
        return RoundTrigger.NEW_LABELS
    return None


def _is_retraining_due(session: Session, schedule: ScheduleSettings, label_revision_id: int) -> bool:
    changed_count, last_changed_at = count_revisions_since(session, label_revision_id)
    if not changed_count:
        return False
    is_idle = utc_now() - last_changed_at >= timedelta(seconds=schedule.quiet_seconds)
    return is_idle or changed_count >= schedule.retrain_after


def _find_queue_trigger(session: Session, settings: Settings, latest_round: Round) -> RoundTrigger | None:
    queued_counts = count_queued_tasks(session)
    for form, count_after_round in latest_round.waiting_task_counts.items():
        if form in TEAM_FORMS and queued_counts.get(form, 0) <= count_after_round // 2:
            return RoundTrigger.QUEUE_LOW
    has_half_empty_queue = any(
        2 * free_count > get_queue_capacity(settings.queues, form)
        for form, free_count in get_free_capacity(session, settings.queues).items()
    )
    if has_half_empty_queue and latest_round.pool_signature != compute_pool_signature(session, settings):
        return RoundTrigger.NEW_CANDIDATES
    return None
