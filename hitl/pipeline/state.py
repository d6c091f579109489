"""The daemon's activity and its run-time settings. Both are in the database, so that any process can read them."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from hitl.context import WorkspaceContext
from hitl.pipeline.rounds import get_due_stage, list_remaining_stages
from hitl.schemas.results import LoopStatus
from hitl.storage.database import Database, Session
from hitl.storage.repositories.labels import count_revisions_since
from hitl.storage.repositories.pipeline import list_activities
from hitl.storage.repositories.rounds import get_pipeline_settings, list_pinned_attributes
from hitl.storage.tables import ActiveModel, PipelineActivity, utc_now
from scheduler.locks import try_acquire_lock

STUCK_TIMEOUT_FRACTION = 0.25  # of `schedule.time_limit_minutes`


def set_paused(context: WorkspaceContext, is_paused: bool) -> None:
    with context.database.write_transaction() as session:
        pipeline_settings = get_pipeline_settings(session)
        pipeline_settings.paused = is_paused
        session.add(pipeline_settings)


def set_pinned(context: WorkspaceContext, attribute_name: str, is_pinned: bool) -> None:
    attribute_id = context.taxonomy[attribute_name].id
    with context.database.write_transaction() as session:
        pipeline_settings = get_pipeline_settings(session)
        attribute_ids = sorted(set(pipeline_settings.pinned_attributes) - {attribute_id})
        if is_pinned:
            attribute_ids.append(attribute_id)
        pipeline_settings.pinned_attributes = attribute_ids
        session.add(pipeline_settings)


def set_step_failure(database: Database, step_name: str, cause: str | None) -> None:
    """Stores the cause of a step's latest failure. None clears it."""
    with _edit_activity(database, step_name) as activity:
        activity.failure = cause


@contextmanager
def track_activity(database: Database, step_name: str, description: str) -> Iterator[None]:
    """Publishes `description` as the step's current work for the duration of the block."""
    with _edit_activity(database, step_name) as activity:
        activity.description = description
        activity.started_at = utc_now()
    try:
        yield
    finally:
        with _edit_activity(database, step_name) as activity:
            activity.description = None


def get_pipeline_status(session: Session, context: WorkspaceContext) -> LoopStatus:
    with try_acquire_lock(context.paths.lock_file) as is_acquired:
        is_running = not is_acquired
    is_paused = get_pipeline_settings(session).paused
    activities = list_activities(session)
    current = next((activity for activity in activities if is_running and activity.description), None)
    elapsed = utc_now() - current.started_at if current else timedelta()
    timeout = timedelta(minutes=context.settings.schedule.time_limit_minutes)
    return LoopStatus(
        running=is_running,
        paused=is_paused,
        doing=current.description if current else None,
        seconds=round(elapsed.total_seconds()) if current else None,
        stuck=elapsed > timeout * STUCK_TIMEOUT_FRACTION,
        next=_describe_next_work(session, is_paused, context.settings.schedule.retrain_after),
        failures={activity.name: activity.failure for activity in activities if activity.failure},
        pinned=list_pinned_attributes(session, context.taxonomy, context.settings.selection.priority),
    )


@contextmanager
def _edit_activity(database: Database, step_name: str) -> Iterator[PipelineActivity]:
    with database.write_transaction() as session:
        activity = session.get(PipelineActivity, step_name) or PipelineActivity(name=step_name)
        yield activity
        session.add(activity)


def _describe_next_work(session: Session, is_paused: bool, retrain_after: int) -> str:
    if due_stage := get_due_stage(session):
        return f"this round's stages: {', '.join(list_remaining_stages(due_stage))}"
    if is_paused:
        return "no round until it is resumed; answers are still collected"
    active_model = session.get(ActiveModel, 1)
    if active_model is None:
        return "the first round, once there are images"
    changed_count, _ = count_revisions_since(session, active_model.label_revision_id)
    return f"a round, once {retrain_after} images have new labels ({changed_count} so far) or raters pause"
