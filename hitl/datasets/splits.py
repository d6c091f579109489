"""Assigns images to the pool or the test split."""

from hitl.schemas.enums import Split
from hitl.storage.database import Session
from hitl.storage.repositories.images import has_label_or_task
from hitl.storage.tables import Image
from training.common.hashing import hex_hash_to_uniform


def get_default_split(content_hash: str, test_fraction: float) -> Split:
    """Reads the hash's first 32 bits as a uniform number. Existing splits depend on this rule."""
    is_test = hex_hash_to_uniform(content_hash) < test_fraction
    return Split.TEST if is_test else Split.POOL


def set_provided_split(image: Image, provided_split: str) -> None:
    """`provided_split` is a label file's: pool, train, val or test."""
    image.split = _to_split(provided_split)
    image.provided_split = provided_split


def try_set_provided_split(session: Session, image: Image, provided_split: str) -> bool:
    """Returns False, and changes nothing, if the image is in the other split by a label file, a label or a task."""
    changes_split = image.split != _to_split(provided_split)
    if changes_split and (image.provided_split or has_label_or_task(session, image.id)):
        return False
    set_provided_split(image, provided_split)
    return True


def _to_split(provided_split: str) -> Split:
    """Validation images join the pool: models are selected on out-of-fold scores."""
    return Split.TEST if provided_split == Split.TEST else Split.POOL
