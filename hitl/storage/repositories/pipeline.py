"""The round history, the rollback target and the daemon's activity."""

from collections import defaultdict

from sqlmodel import Session, col, func, select, update

from hitl.schemas.enums import RoundStage
from hitl.storage.repositories.conditions import IS_ORDINARY, IS_VALID
from hitl.storage.repositories.rows import count_rows
from hitl.storage.tables import ActiveModel, Annotation, ModelVersion, PipelineActivity, Round, Task


def list_done_rounds(session: Session) -> list[Round]:
    return list(session.exec(select(Round).where(Round.stage == RoundStage.DONE).order_by(col(Round.number))))


def count_tasks_by_round(session: Session) -> dict[int | None, dict[str, int]]:
    """Counts the labeling and test tasks, by round number and form."""
    query = select(Task.round_number, Task.form, func.count()).where(IS_ORDINARY)
    task_counts: defaultdict[int | None, dict[str, int]] = defaultdict(dict)
    for round_number, form, task_count in session.exec(query.group_by(col(Task.round_number), Task.form)):
        task_counts[round_number][form] = task_count
    return dict(task_counts)


def count_valid_annotations(session: Session) -> int:
    return count_rows(session, Annotation, IS_VALID)


def find_previous_model_id(session: Session) -> int | None:
    """Returns the latest model before the active one that was promoted and is not retired."""
    active_model_id = select(ActiveModel.model_id).scalar_subquery()
    query = select(func.max(ModelVersion.id)).where(
        ModelVersion.promoted, ~col(ModelVersion.retired), col(ModelVersion.id) < active_model_id
    )
    return session.exec(query).one()


def list_activities(session: Session) -> list[PipelineActivity]:
    return list(session.exec(select(PipelineActivity)))


def reset_activities(session: Session) -> None:
    """Clears the descriptions and failures that an earlier daemon left."""
    session.exec(update(PipelineActivity).values(description=None, failure=None))
