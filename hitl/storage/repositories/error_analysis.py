"""Queries for the error analysis and the annotation statistics."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from sqlmodel import Session, col, exists, func, select

from hitl.storage.repositories.conditions import IS_COUNTED_VOTE
from hitl.storage.repositories.rows import delete_all_rows, upsert_rows
from hitl.storage.tables import Annotation, ErrorAnalysisRecord, ImportedLabel, Label, Rater, SourceFile, Task


def list_counted_annotations(session: Session, forms: Collection[str] | None = None) -> list[tuple[Annotation, Task]]:
    """Returns the annotations that cast votes, with their tasks, oldest first. `forms` of None means all forms."""
    query = select(Annotation, Task).join(Task).join(Rater).where(IS_COUNTED_VOTE)
    if forms is not None:
        query = query.where(col(Task.form).in_(forms))
    return list(session.exec(query.order_by(col(Annotation.submitted_at))))


def load_imported_labels_with_tasks(session: Session) -> dict[tuple[int, str], bool]:
    """Returns presence by image id and attribute, for the images that have a task."""
    query = select(ImportedLabel.image_id, ImportedLabel.attribute, ImportedLabel.present)
    rows = session.exec(query.where(col(ImportedLabel.image_id).in_(select(Task.image_id))))
    return {(image_id, attribute): is_present for image_id, attribute, is_present in rows}


def get_labeled_image_paths(session: Session) -> dict[int, str]:
    """Returns the first path of each labeled image, by image id."""
    has_label = exists().where(col(Label.image_id) == SourceFile.image_id)
    query = select(SourceFile.image_id, func.min(SourceFile.path)).where(has_label).group_by(col(SourceFile.image_id))
    return {image_id: path for image_id, path in session.exec(query) if image_id is not None}


def load_records_by_attribute(session: Session) -> defaultdict[str, list[ErrorAnalysisRecord]]:
    records_by_attribute = defaultdict(list)
    for record in session.exec(select(ErrorAnalysisRecord)):
        records_by_attribute[record.attribute].append(record)
    return records_by_attribute


def replace_records(session: Session, records: Sequence[ErrorAnalysisRecord]) -> None:
    delete_all_rows(session, ErrorAnalysisRecord)
    upsert_rows(session, ErrorAnalysisRecord, [record.model_dump() for record in records])
