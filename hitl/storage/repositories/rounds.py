"""Rounds and the pipeline's settings."""

from collections.abc import Sequence

from sqlmodel import Session, col, select

from hitl.storage.tables import PipelineSettings, Round
from hitl.taxonomy import Taxonomy


def get_latest_round(session: Session) -> Round | None:
    return session.exec(select(Round).order_by(col(Round.number).desc()).limit(1)).first()


def get_pipeline_settings(session: Session) -> PipelineSettings:
    return session.get(PipelineSettings, 1) or PipelineSettings()


def list_pinned_attributes(session: Session, taxonomy: Taxonomy, configured_names: Sequence[str]) -> list[str]:
    """Returns the ids of `configured_names` and of the attributes that are pinned on the dashboard."""
    names = [*configured_names, *get_pipeline_settings(session).pinned_attributes]
    attributes = filter(None, map(taxonomy.find, names))
    return list(dict.fromkeys(attribute.id for attribute in attributes))
