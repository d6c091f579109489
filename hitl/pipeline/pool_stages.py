"""Imports, encodes and scores images, as functions for an `Executor`. Each can be killed and run again.

They import torch inside, so that the process which submits them to the worker never loads it.
"""

from hitl.context import WorkspaceContext
from hitl.datasets.duplicate_groups import backfill_signatures
from hitl.datasets.image_import import import_images
from hitl.schemas.results import AddResult
from hitl.storage.repositories.source_files import list_unread_paths


def import_next_batch(context: WorkspaceContext, batch_size: int) -> AddResult | None:
    """Imports, encodes and scores up to `batch_size` of the registered files. Returns None if none was left."""
    from hitl.inference.feature_store import FeatureStore

    feature_store = FeatureStore.open_active(context)
    result = AddResult()
    uncached_ids = feature_store.find_uncached_image_ids()
    if not uncached_ids:
        with context.database.read_transaction() as session:
            unread_paths = list_unread_paths(session, batch_size)
        if not unread_paths:
            backfill_signatures(context.database)
            return None
        result = import_images(context, unread_paths)
        uncached_ids = feature_store.find_uncached_image_ids()
    feature_store.extract_and_cache(uncached_ids[:batch_size])
    score_next_batch(context)
    return result


def encode_uncached_images(context: WorkspaceContext) -> None:
    """Encodes every stored image that has no cached features."""
    from hitl.inference.feature_store import FeatureStore

    backfill_signatures(context.database)
    feature_store = FeatureStore.open_active(context)
    feature_store.extract_and_cache(feature_store.find_uncached_image_ids())


def score_next_batch(context: WorkspaceContext) -> int:
    """Updates outdated predictions, with at most `model.rescored` of unlabeled images. Returns how many."""
    from hitl.inference.scoring import update_predictions

    return update_predictions(context)


def score_all_images(context: WorkspaceContext) -> int:
    """Updates every outdated prediction. Returns how many."""
    from hitl.inference.scoring import update_predictions

    return update_predictions(context, rescore_all=True)
