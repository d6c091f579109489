"""Loads stored images at display size."""

from connectors.media.images import Pixels, encode_jpeg
from hitl.annotation.corrections import get_image
from hitl.context import WorkspaceContext
from hitl.core.errors import NotFoundError
from hitl.datasets.image_loader import ImageUnavailableError, StoredImage, list_stored_images

JPEG_QUALITY = 85


def load_thumbnail(context: WorkspaceContext, image_id: int, max_side: int) -> tuple[StoredImage, Pixels]:
    """Raises `NotFoundError` if the image is unknown or its file is unavailable. `max_side` is in pixels."""
    with context.database.read_transaction() as session:
        (image,) = list_stored_images(session, [get_image(session, image_id).id])
    try:
        return image, image.load_resized(max_side)
    except ImageUnavailableError:
        raise NotFoundError(f"The file of image {image_id} has moved or changed.") from None


def render_thumbnail(context: WorkspaceContext, image_id: int, max_side: int) -> bytes:
    """Returns a JPEG."""
    _, pixels = load_thumbnail(context, image_id, max_side)
    return encode_jpeg(pixels, JPEG_QUALITY)
