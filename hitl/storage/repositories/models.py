"""Model versions and encoder upgrades."""

from sqlmodel import Session, col, select

from hitl.storage.tables import ActiveModel, EncoderUpgrade, ModelVersion


def get_active_model(session: Session) -> ModelVersion | None:
    return session.exec(select(ModelVersion).join(ActiveModel)).first()


def get_latest_upgrade(session: Session) -> EncoderUpgrade | None:
    return session.exec(select(EncoderUpgrade).order_by(col(EncoderUpgrade.id).desc()).limit(1)).first()


def list_unretired_models(session: Session) -> list[ModelVersion]:
    return list(session.exec(select(ModelVersion).where(~col(ModelVersion.retired)).order_by(col(ModelVersion.id))))


def list_compatible_model_ids(session: Session, model: ModelVersion) -> list[int]:
    """Returns the models with the same outputs, whose predictions serve until `model` has scored the pool."""
    rows = session.exec(select(ModelVersion.id, ModelVersion.attributes))
    return [model_id for model_id, attributes in rows if attributes == model.attributes]
