"""Campaigns: links through which paid participants join with their platform's participant id."""

import re
import secrets
from datetime import timedelta

from connectors.labelstudio.forms import Form
from hitl.config import BudgetSettings
from hitl.core.errors import HitlError
from hitl.raters.accounts import enroll_rater, generate_token, hash_token
from hitl.raters.budget import can_afford
from hitl.storage.database import Session
from hitl.storage.repositories.raters import (
    count_participants,
    find_campaign_by_token_hash,
    list_participant_study_sets,
    list_participants_by_prefix,
)
from hitl.storage.tables import Campaign, Rater, utc_now

PARTICIPANT_PARAMETER = "PROLIFIC_PID"
RATERS_PER_STUDY_SET = 3
MAX_DURATION_DAYS = 3650
MAX_PAY = 1e9

_PARTICIPANT_ID_PATTERN = re.compile(r"[A-Za-z0-9][\w-]{0,63}", re.ASCII)


class AdmissionError(Exception):
    """A participant cannot join. The message is shown to them."""


def create_campaign(
    session: Session,
    form: Form,
    *,
    task_count: int,
    max_participants: int,
    pay: float,
    completion_code: str | None,
    can_view_sensitive: bool,
    duration_days: float,
) -> tuple[Campaign, str]:
    """Returns the campaign and its link's token. Errors use the parameter names of the public API."""
    if task_count < 1:
        raise HitlError(f"tasks must be at least 1, got {task_count}.")
    if max_participants < 1:
        raise HitlError(f"places must be at least 1, got {max_participants}.")
    if not 0 <= pay < MAX_PAY:
        raise HitlError(f"pay must be in [0, {MAX_PAY:.0f}), got {pay}.")
    if not 0 < duration_days <= MAX_DURATION_DAYS:
        raise HitlError(f"days must be in (0, {MAX_DURATION_DAYS}], got {duration_days}.")
    token = generate_token()
    campaign = Campaign(
        token_hash=hash_token(token),
        form=form,
        task_count=task_count,
        max_participants=max_participants,
        pay=pay,
        completion_code=completion_code or secrets.token_hex(4).upper(),
        can_view_sensitive=can_view_sensitive,
        closes_at=utc_now() + timedelta(days=duration_days),
    )
    session.add(campaign)
    session.flush()
    return campaign, token


def check_admission(
    session: Session, budget: BudgetSettings, token: str, participant_id: str
) -> tuple[Campaign, Rater | None]:
    """Returns the token's campaign, and the participant's rater if they have joined. Raises `AdmissionError`."""
    campaign = find_campaign_by_token_hash(session, hash_token(token))
    if not campaign or campaign.closes_at < utc_now():
        raise AdmissionError("This link has expired, or is not complete.")
    if not _PARTICIPANT_ID_PATTERN.fullmatch(participant_id):
        raise AdmissionError(
            f"The link lacks your participant id ({PARTICIPANT_PARAMETER}). Open it from the study's page."
        )
    is_study = campaign.form == Form.STUDY
    previous_raters = list_participants_by_prefix(session, f"{participant_id}/")
    for rater in previous_raters:
        if rater.campaign_id == campaign.id:
            return campaign, rater
    if any(rater.ban_reason or (is_study and rater.study_set is not None) for rater in previous_raters):
        raise AdmissionError("You have taken part before, and cannot take part in this one. Please return it.")
    is_full = count_participants(session, campaign.id) >= campaign.max_participants
    if is_full or (not is_study and not can_afford(session, budget, campaign.pay)):
        raise AdmissionError("All places are taken. Please return the study.")
    return campaign, None


def enroll_participant(session: Session, campaign: Campaign, participant_id: str) -> Rater:
    """Creates the rater PARTICIPANT_ID/CAMPAIGN_ID. In a study, they get the first set that needs a rater."""
    rater = Rater(
        name=f"{participant_id}/{campaign.id}",
        campaign_id=campaign.id,
        can_view_sensitive=campaign.can_view_sensitive,
        consented_at=utc_now(),
    )
    if campaign.form == Form.STUDY:
        assigned_sets = list_participant_study_sets(session, campaign.id)
        set_numbers = range(1, campaign.max_participants + 1)
        rater.study_set = next(number for number in set_numbers if assigned_sets.count(number) < RATERS_PER_STUDY_SET)
    return enroll_rater(session, rater)


def get_participant_id(rater: Rater) -> str | None:
    return rater.name.rpartition("/")[0] if rater.campaign_id else None
