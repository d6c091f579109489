"""A round's stored progress. The database alone says which stage is due, so a restart resumes there."""

from connectors.labelstudio.forms import TEAM_FORMS, Form
from hitl.config import QueueSettings, Settings
from hitl.schemas.enums import RoundStage
from hitl.schemas.results import RoundStatus
from hitl.storage.database import Session
from hitl.storage.repositories.pipeline import count_tasks_by_round, count_valid_annotations, list_done_rounds
from hitl.storage.repositories.rounds import get_latest_round
from hitl.storage.repositories.rows import count_rows
from hitl.storage.repositories.tasks import count_queued_tasks
from hitl.storage.tables import Prediction, Round
from training.evaluation.metrics import compute_nan_mean

_STAGES = tuple(RoundStage)


def get_due_stage(session: Session) -> RoundStage | None:
    """Returns the next stage of the unfinished round, or None if there is no such round."""
    latest_round = get_latest_round(session)
    if latest_round is None or latest_round.stage == RoundStage.DONE:
        return None
    return RoundStage(latest_round.stage)


def list_remaining_stages(due_stage: RoundStage) -> list[RoundStage]:
    """Returns `due_stage` and the later stages, without `DONE`."""
    return list(_STAGES[_STAGES.index(due_stage) : -1])


def begin_round(session: Session) -> None:
    session.add(Round(stage=_STAGES[0], annotation_count=count_valid_annotations(session)))


def complete_stage(session: Session, settings: Settings, current_round: Round) -> None:
    """Moves `current_round` to its next stage, and records the state that the round triggers compare with."""
    current_round.stage = _STAGES[_STAGES.index(RoundStage(current_round.stage)) + 1]
    current_round.waiting_task_counts = count_queued_tasks(session)
    current_round.pool_signature = compute_pool_signature(session, settings)


def compute_pool_signature(session: Session, settings: Settings) -> str:
    """Returns a stored string that changes when a round could select tasks which the last one could not."""
    return f"{count_rows(session, Prediction)} scored; {settings.queues}; {settings.saliency}; {settings.budget}"


def get_queue_capacity(queues: QueueSettings, form: Form) -> int:
    capacity: int = getattr(queues, form)  # a form's value is its key in the settings
    return capacity


def get_free_capacity(session: Session, queues: QueueSettings) -> dict[Form, int]:
    """Returns how many more tasks each form's queue takes."""
    queued_counts = count_queued_tasks(session)
    return {form: max(0, get_queue_capacity(queues, form) - queued_counts.get(form, 0)) for form in TEAM_FORMS}


def list_finished_rounds(session: Session) -> list[RoundStatus]:
    """Returns the finished rounds, the oldest first."""
    task_counts = count_tasks_by_round(session)
    return [
        RoundStatus(
            round=row.number,
            model=row.model_id,
            answers=row.annotation_count,
            map=compute_nan_mean(list(row.test_ap.values())),
            ap=row.test_ap,
            chosen=task_counts.get(row.number, {}),
        )
        for row in list_done_rounds(session)
        if row.model_id
    ]
