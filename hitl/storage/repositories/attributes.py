"""Attribute ids in stored rows."""

from collections.abc import Iterable, Mapping

from sqlmodel import Session, col, delete, select, update

from hitl.schemas.enums import Split
from hitl.storage.repositories.conditions import HAS_ANNOTATION
from hitl.storage.repositories.rows import count_rows, list_rows
from hitl.storage.tables import (
    ActiveModel,
    AggregationState,
    EncoderUpgrade,
    ErrorAnalysisRecord,
    Image,
    ImportedLabel,
    KnownAttribute,
    Label,
    ModelVersion,
    PipelineSettings,
    Round,
    Task,
)


def get_removal_flags(session: Session) -> dict[str, bool]:
    """Returns, for each attribute id seen so far, whether it has been removed from the taxonomy."""
    return {row.id: row.is_removed for row in session.exec(select(KnownAttribute))}


def replace_removal_flags(session: Session, removal_flags: Mapping[str, bool]) -> None:
    session.exec(delete(KnownAttribute))
    session.add_all(KnownAttribute(id=name, is_removed=is_removed) for name, is_removed in removal_flags.items())


def list_labeled_attributes(session: Session) -> list[str]:
    return list(session.exec(select(Label.attribute).distinct()))


def has_labels(session: Session, attribute_id: str) -> bool:
    return count_rows(session, Label, Label.attribute == attribute_id) > 0


def has_pool_negatives(session: Session, attribute_id: str) -> bool:
    query = select(Label.image_id).join(Image).where(~col(Label.present), Image.split == Split.POOL)
    return session.exec(query.where(Label.attribute == attribute_id).limit(1)).first() is not None


def rename_attributes(session: Session, renames: Mapping[str, str]) -> None:
    """Replaces attribute ids in every table. `renames` has new ids by old id."""
    for old_id, new_id in renames.items():
        for table in (Label, ImportedLabel, ErrorAnalysisRecord):
            session.exec(update(table).where(col(table.attribute) == old_id).values(attribute=new_id))
    _rename_in_tasks(session, renames)
    _rename_in_models(session, renames)
    for round_ in list_rows(session, Round):
        round_.test_ap = _rename_keys(round_.test_ap, renames)
    for settings in list_rows(session, PipelineSettings):
        settings.pinned_attributes = _rename_items(settings.pinned_attributes, renames)
    # The rater model and the error analysis are by attribute, so both are recomputed.
    session.exec(update(AggregationState).values(input_signature=""))
    session.exec(update(ActiveModel).values(analysis_signature=""))


def _rename_in_tasks(session: Session, renames: Mapping[str, str]) -> None:
    for task, has_annotation in session.exec(select(Task, HAS_ANNOTATION)).all():
        if renames.keys().isdisjoint(task.attributes):
            continue
        if task.project_id or has_annotation:
            task.form_attributes = task.form_attributes or task.attributes
        task.attributes = _rename_items(task.attributes, renames)
        task.gold_positives = _rename_items(task.gold_positives, renames)
        task.prefill = _rename_keys(task.prefill, renames)


def _rename_in_models(session: Session, renames: Mapping[str, str]) -> None:
    """Each entry of a stored prompt set starts with its attribute's id."""
    models = list_rows(session, ModelVersion)
    for model in models:
        model.attributes = _rename_items(model.attributes, renames)
    rows: list[ModelVersion | ActiveModel | EncoderUpgrade] = [*models]
    rows += list_rows(session, ActiveModel)
    rows += list_rows(session, EncoderUpgrade)
    for row in rows:
        row.prompt_set = [[renames.get(name, name), *fields] for name, *fields in row.prompt_set]


def _rename_items(names: Iterable[str], renames: Mapping[str, str]) -> list[str]:
    return [renames.get(name, name) for name in names]


def _rename_keys[T](values: Mapping[str, T], renames: Mapping[str, str]) -> dict[str, T]:
    return {renames.get(name, name): value for name, value in values.items()}
