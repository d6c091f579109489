"""Raters' accounts, invitations and bans."""

import difflib
import hashlib
import secrets
from datetime import timedelta

from hitl.core.errors import HitlError
from hitl.labels.derivation import derive_labels
from hitl.storage.database import Session
from hitl.storage.repositories.annotations import get_annotated_image_ids
from hitl.storage.repositories.raters import (
    find_rater_by_account,
    find_rater_by_invitation,
    find_rater_by_name,
    list_rater_names,
)
from hitl.storage.repositories.tasks import update_annotation_counts
from hitl.storage.tables import Rater, utc_now

# These three values are stored.
BUILT_IN_SERVER = "built-in"
LEAD_NAME = "lead"
BANNED_BY_LEAD = "banned by the lead"

LEAD_USER_ID = 1  # on the built-in server
INVITATION_LIFETIME = timedelta(days=7)
MAX_NAME_LENGTH = 100


def generate_token() -> str:
    return secrets.token_urlsafe(24)


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def format_account(server: str, user_id: int | None) -> str:
    """Returns the value of `Rater.account` for a Label Studio user."""
    return f"{server}#{user_id}"


def get_user_id(rater: Rater) -> int:
    return int(str(rater.account).rpartition("#")[2])


def get_rater_by_name(session: Session, name: str) -> Rater:
    """Raises `HitlError`, which suggests the closest name, if there is no such rater."""
    if rater := find_rater_by_name(session, name):
        return rater
    matches = difflib.get_close_matches(name, list_rater_names(session), n=1)
    suggestion = f" Did you mean '{matches[0]}'?" if matches else ""
    raise HitlError(f"Unknown rater '{name}'.{suggestion} `hitl raters` lists them.")


def get_or_create_rater(session: Session, server: str, user_id: int) -> Rater:
    """Returns the rater of a Label Studio user. A new one is named account-N, or SERVER#N if that name is taken."""
    account = format_account(server, user_id)
    if rater := find_rater_by_account(session, account):
        return rater
    name = f"account-{user_id}"
    rater = Rater(name=account if find_rater_by_name(session, name) else name, account=account)
    session.add(rater)
    session.flush()
    return rater


def appoint_lead(session: Session, server: str, user_id: int) -> Rater:
    lead = get_or_create_rater(session, server, user_id)
    if not find_rater_by_name(session, LEAD_NAME):
        lead.name = LEAD_NAME
    lead.is_lead = True
    lead.can_view_sensitive = True
    return lead


def enroll_rater(session: Session, rater: Rater) -> Rater:
    """Stores a new rater, with an account on the built-in server whose user id follows the lead's."""
    session.add(rater)
    session.flush()
    rater.account = format_account(BUILT_IN_SERVER, LEAD_USER_ID + rater.id)
    return rater


def create_invitation(session: Session, name: str, can_view_sensitive: bool) -> str:
    """Returns a single-use login token for a new or an existing rater. It never revokes a clearance."""
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
        raise HitlError(
            f"name must have 1 to {MAX_NAME_LENGTH} printable characters, such as an email address or a nickname."
        )
    if name.strip().lower() == LEAD_NAME:
        raise HitlError(f"The name '{LEAD_NAME}' is reserved: the lead logs in with the password from `hitl up`.")
    rater = find_rater_by_name(session, name) or enroll_rater(session, Rater(name=name.strip()))
    if rater.ban_reason:
        raise HitlError(f"{rater.name} is stopped ({rater.ban_reason}). Run `hitl raters restore` for them first.")
    if not str(rater.account).startswith(BUILT_IN_SERVER):
        raise HitlError(f"{rater.name} has an account on another server. Choose another name.")
    token = generate_token()
    rater.invitation_hash = hash_token(token)
    rater.invited_at = utc_now()
    if can_view_sensitive:
        rater.can_view_sensitive = True
    return token


def find_invited_rater(session: Session, token: str) -> Rater | None:
    """Returns None if `token` is unknown, used or expired."""
    return find_rater_by_invitation(session, hash_token(token), invited_after=utc_now() - INVITATION_LIFETIME)


def ban_rater(session: Session, rater: Rater, reason: str) -> None:
    """Excludes the rater's annotations from all labels, which reopens their tasks."""
    if rater.is_lead:
        raise HitlError("The lead cannot be banned.")
    rater.ban_reason = reason
    rater.invitation_hash = None
    _recompute_labels(session, rater)


def restore_rater(session: Session, rater: Rater) -> None:
    """Includes the rater's annotations again. Only their later annotations are screened."""
    rater.ban_reason = None
    rater.screening_start_at = utc_now()
    _recompute_labels(session, rater)


def _recompute_labels(session: Session, rater: Rater) -> None:
    image_id_by_task_id = get_annotated_image_ids(session, rater.id)
    update_annotation_counts(session, image_id_by_task_id.keys())
    derive_labels(session, set(image_id_by_task_id.values()))
