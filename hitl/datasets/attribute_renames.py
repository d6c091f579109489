"""Carries stored labels, tasks and models over when an attribute's id changes in taxonomy.toml.

`removal_flags` says, for each attribute id seen so far, whether it has been removed from the taxonomy.
"""

import logging
from collections.abc import Mapping

from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.storage.database import Database, Session
from hitl.storage.repositories.attributes import (
    get_removal_flags,
    has_labels,
    list_labeled_attributes,
    rename_attributes,
    replace_removal_flags,
)
from hitl.storage.repositories.models import get_active_model
from hitl.taxonomy import PERSONAL_DATA, Taxonomy, load_taxonomy
from scheduler.locks import try_acquire_lock

log = logging.getLogger(__name__)


def synchronize_attributes(context: WorkspaceContext) -> None:
    """Applies the renames that aliases declare, and raises `HitlError` for a probable one that they do not."""
    taxonomy = load_taxonomy(context.paths.taxonomy_file)  # with the special traits, which `context.taxonomy` may omit
    with context.database.read_transaction() as session:
        stored_flags = get_removal_flags(session)
        removal_flags = stored_flags or _infer_removal_flags(session, taxonomy)
        renames = _find_renames(session, taxonomy, removal_flags)
    new_flags = {name: True for name in removal_flags if name not in renames} | dict.fromkeys(taxonomy.ids, False)
    if new_flags == stored_flags:
        return
    if not renames:
        _store_changes(context.database, new_flags, renames)
        return
    with try_acquire_lock(context.paths.lock_file, timeout_seconds=2) as is_locked:
        if not is_locked:
            raise HitlError(f"taxonomy.toml renames '{min(renames)}' while another hitl runs. Restart that one.")
        _store_changes(context.database, new_flags, renames)


def _infer_removal_flags(session: Session, taxonomy: Taxonomy) -> dict[str, bool]:
    """For a workspace that has not recorded its attribute ids."""
    labeled_ids = [name for name in list_labeled_attributes(session) if name != PERSONAL_DATA]
    removal_flags = {name: name not in taxonomy.ids for name in labeled_ids}
    if model := get_active_model(session):
        removal_flags |= dict.fromkeys(model.attributes, False)
    return removal_flags


def _find_renames(session: Session, taxonomy: Taxonomy, removal_flags: Mapping[str, bool]) -> dict[str, str]:
    """Returns new ids by old id."""
    renames: dict[str, str] = {}
    orphaned_ids = []
    for old_id in sorted(removal_flags.keys() - taxonomy.ids):
        successor = taxonomy.find(old_id)
        if successor and successor.id not in removal_flags and successor.id not in renames.values():
            renames[old_id] = successor.id
        elif not removal_flags[old_id] and has_labels(session, old_id):
            if successor:
                raise HitlError(
                    f"taxonomy.toml merges '{old_id}', which has labels, into '{successor.id}'. Labels cannot be "
                    f"merged. Restore '{old_id}' or, to stop using it, remove the alias for one command."
                )
            orphaned_ids.append(old_id)
    added_ids = [
        attribute.id
        for attribute in taxonomy.attributes
        if attribute.id not in removal_flags and attribute.id not in renames.values() and not attribute.special
    ]
    if orphaned_ids and added_ids:
        raise HitlError(
            f"taxonomy.toml drops '{orphaned_ids[0]}', which has labels, and adds '{added_ids[0]}'. If that is a "
            f'rename, give the new attribute aliases = ["{orphaned_ids[0]}"], and the labels follow. If not, make '
            "one of the two changes, run `hitl status`, and then make the other."
        )
    return renames


def _store_changes(database: Database, removal_flags: Mapping[str, bool], renames: Mapping[str, str]) -> None:
    with database.write_transaction() as session:
        replace_removal_flags(session, removal_flags)
        if renames:
            rename_attributes(session, renames)
    for old_id, new_id in renames.items():
        log.info("Renamed the attribute '%s' to '%s', with its labels", old_id, new_id)
