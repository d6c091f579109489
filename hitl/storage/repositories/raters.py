"""Raters and campaigns."""

from datetime import datetime

from sqlmodel import Session, col, func, select

from hitl.storage.repositories.rows import count_rows
from hitl.storage.tables import Annotation, Campaign, Rater

_IS_NOT_BANNED = col(Rater.ban_reason).is_(None)


def find_rater_by_name(session: Session, name: str) -> Rater | None:
    """Ignores letter case and surrounding whitespace."""
    return session.exec(select(Rater).where(func.lower(Rater.name) == func.lower(name.strip()))).first()


def find_rater_by_account(session: Session, account: str) -> Rater | None:
    return session.exec(select(Rater).where(Rater.account == account)).first()


def find_rater_by_invitation(session: Session, token_hash: str, invited_after: datetime) -> Rater | None:
    query = select(Rater).where(Rater.invitation_hash == token_hash, col(Rater.invited_at) > invited_after)
    return session.exec(query).first()


def find_first_lead(session: Session) -> Rater | None:
    return session.exec(select(Rater).where(col(Rater.is_lead)).order_by(col(Rater.id)).limit(1)).first()


def list_rater_names(session: Session) -> list[str]:
    return list(session.exec(select(Rater.name)))


def list_raters_with_campaigns(session: Session) -> list[tuple[Rater, Campaign | None]]:
    """Returns every rater in id order, with the campaign that they joined, if any."""
    return list(session.exec(select(Rater, Campaign).outerjoin(Campaign).order_by(col(Rater.id))))


def count_active_raters(session: Session) -> int:
    """Counts the raters who have an annotation, are not banned, and are not in a study."""
    has_annotation = col(Rater.id).in_(select(Annotation.rater_id))
    return count_rows(session, Rater, _IS_NOT_BANNED, col(Rater.study_set).is_(None), has_annotation)


def find_campaign_by_token_hash(session: Session, token_hash: str) -> Campaign | None:
    return session.exec(select(Campaign).where(Campaign.token_hash == token_hash)).first()


def list_participants_by_prefix(session: Session, name_prefix: str) -> list[Rater]:
    """Returns the raters of any campaign whose names start with `name_prefix`."""
    query = select(Rater).join(Campaign).where(col(Rater.name).startswith(name_prefix, autoescape=True))
    return list(session.exec(query))


def count_participants(session: Session, campaign_id: int) -> int:
    """Counts a campaign's participants who are not banned."""
    return count_rows(session, Rater, Rater.campaign_id == campaign_id, _IS_NOT_BANNED)


def list_participant_study_sets(session: Session, campaign_id: int) -> list[int | None]:
    """Returns the study set of each of a campaign's participants who is not banned."""
    return list(session.exec(select(Rater.study_set).where(Rater.campaign_id == campaign_id, _IS_NOT_BANNED)))


def sum_participant_pay(session: Session) -> float:
    """Returns the flat pay of all participants who have joined a campaign."""
    return session.exec(select(func.coalesce(func.sum(Campaign.pay), 0)).join(Rater)).one()
