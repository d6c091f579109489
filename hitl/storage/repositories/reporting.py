"""Counts and listings for `status` and the dashboard."""

from collections import Counter
from datetime import datetime

from sqlmodel import Session, col, func, select

from connectors.labelstudio.forms import Form
from hitl.schemas.enums import RoundStage, Split
from hitl.schemas.results import QueueStatus
from hitl.storage.repositories.conditions import CASTS_VOTES, HAS_ANNOTATION, IS_OPEN, IS_ORDINARY, IS_WAITING
from hitl.storage.repositories.rows import count_rows
from hitl.storage.repositories.tasks import count_tasks_by_form
from hitl.storage.tables import (
    ActiveModel,
    Annotation,
    ErrorAnalysisRecord,
    Image,
    Label,
    LabelRevision,
    ModelVersion,
    Rater,
    Round,
    SourceFile,
    Task,
)


def count_labeled_images(session: Session) -> int:
    return session.exec(select(func.count(col(Label.image_id).distinct()))).one()


def count_labels(session: Session) -> Counter[tuple[str, str, bool]]:
    """Returns label counts by attribute, split and presence."""
    keys = col(Label.attribute), col(Image.split), col(Label.present)
    rows = session.exec(select(*keys, func.count()).join(Image).group_by(*keys))
    return Counter({(attribute, split, present): count for attribute, split, present, count in rows})


def count_annotations_by_invalid_reason(session: Session) -> dict[str | None, int]:
    """The key of valid annotations is None."""
    query = select(Annotation.invalid_reason, func.count()).group_by(col(Annotation.invalid_reason))
    return dict(session.exec(query).all())


def get_ban_reasons(session: Session) -> dict[str, str]:
    """Returns the reasons by rater name."""
    rows = session.exec(select(Rater.name, Rater.ban_reason).where(col(Rater.ban_reason).is_not(None)))
    return {name: str(reason) for name, reason in rows}


def get_queue_statuses(session: Session) -> dict[Form, QueueStatus]:
    waiting = count_tasks_by_form(session, CASTS_VOTES, IS_WAITING)
    reopened = count_tasks_by_form(session, CASTS_VOTES, IS_OPEN, HAS_ANNOTATION)
    sensitive = count_tasks_by_form(session, CASTS_VOTES, IS_OPEN & col(Task.sensitive))
    annotated = count_tasks_by_form(session, CASTS_VOTES, HAS_ANNOTATION)
    return {
        form: QueueStatus(waiting.get(form, 0), reopened.get(form, 0), sensitive.get(form, 0), annotated.get(form, 0))
        for form in Form
    }


def get_state_signature(session: Session) -> object:
    """Returns a value that changes whenever the dashboard's statistics do."""
    increasing_columns = LabelRevision.id, Annotation.submitted_at, Task.id, ModelVersion.id, Round.number
    return (
        [session.exec(select(func.max(column))).one() for column in increasing_columns],
        [count_rows(session, table) for table in (Image, SourceFile, Annotation)],
        count_rows(session, SourceFile, col(SourceFile.last_image_id).is_not(None)),
        session.exec(select(Rater.name, Rater.ban_reason, Rater.can_view_sensitive, Rater.consented_at)).all(),
        session.exec(select(ActiveModel.model_id, ActiveModel.analysis_signature)).first(),
        count_rows(session, Round, Round.stage == RoundStage.DONE),
    )


def list_mislocalized_image_ids(session: Session, attribute: str) -> list[int]:
    """Returns the images whose saliency map misses the attribute's boxes."""
    query = select(ErrorAnalysisRecord.image_id).where(ErrorAnalysisRecord.attribute == attribute)
    return list(session.exec(query.where(ErrorAnalysisRecord.coverage == 0)))


def list_annotation_times(session: Session, since: datetime) -> list[tuple[datetime, float | None]]:
    """Returns the submission time and the duration in seconds of each annotation after `since`."""
    query = select(Annotation.submitted_at, Annotation.duration_seconds).where(Annotation.submitted_at > since)
    return list(session.exec(query))


def get_oldest_open_task_times(session: Session) -> dict[str, datetime]:
    """Returns creation times by form."""
    query = select(Task.form, func.min(Task.created_at)).where(IS_OPEN, IS_ORDINARY).group_by(Task.form)
    return dict(session.exec(query).all())


def list_open_reviews(session: Session, limit: int) -> list[Task]:
    return list(session.exec(select(Task).where(IS_OPEN, Task.form == Form.REVIEW).order_by(col(Task.id)).limit(limit)))


def list_image_tasks(session: Session, image_id: int) -> list[Task]:
    return list(session.exec(select(Task).where(Task.image_id == image_id).order_by(col(Task.id))))


def list_task_annotations(session: Session, task_id: int) -> list[tuple[Annotation, Rater]]:
    query = select(Annotation, Rater).join(Rater).where(Annotation.task_id == task_id)
    return list(session.exec(query.order_by(col(Annotation.id))))


def get_pool_content_hashes(session: Session) -> dict[int, str]:
    """Returns content hashes by image id, in id order."""
    query = select(Image.id, Image.content_hash).where(Image.split == Split.POOL).order_by(col(Image.id))
    return dict(session.exec(query).all())
