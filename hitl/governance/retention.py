"""The retention limit, `privacy.keep_days`."""

from datetime import timedelta

from hitl.context import WorkspaceContext
from hitl.storage.repositories.images import find_hashes_added_before
from hitl.storage.tables import utc_now


def find_expired_images(context: WorkspaceContext, grace_period: timedelta = timedelta()) -> set[str]:
    """Returns the content hashes of the images that are past the limit by more than `grace_period`."""
    retention_days = context.settings.privacy.keep_days
    if not retention_days:
        return set()
    with context.database.read_transaction() as session:
        return find_hashes_added_before(session, utc_now() - timedelta(days=retention_days) - grace_period)


def has_expired_images(context: WorkspaceContext, grace_period: timedelta = timedelta()) -> bool:
    """A `grace_period` batches images that were added together, so that models are refitted only once."""
    return bool(find_expired_images(context, grace_period))
