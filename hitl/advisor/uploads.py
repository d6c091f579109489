"""Executor functions for in-memory images. They import torch when called, so that only the worker loads it."""

from collections.abc import Sequence

from connectors.media.images import InMemoryImage, downscale_image, encode_jpeg, read_image
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.schemas.results import ImageError, RedactionResult, ScanResult

PREVIEW_SIZE = 1200  # pixels


def scan_upload(context: WorkspaceContext, upload: InMemoryImage, profile: str) -> ScanResult:
    from hitl.advisor.scanner import Scanner

    (result,) = Scanner(context, profile).scan_images([upload])
    if isinstance(result, ImageError):
        raise HitlError(result.error)
    return result


def create_preview(context: WorkspaceContext, upload: InMemoryImage) -> tuple[bytes, tuple[int, int]]:
    """Returns an upright JPEG, which every browser displays, and the original's width and height."""
    image = read_image(upload, min_side=PREVIEW_SIZE)
    return encode_jpeg(downscale_image(image.pixels, PREVIEW_SIZE)), (image.width, image.height)


def redact_upload(
    context: WorkspaceContext, upload: InMemoryImage, profile: str, attribute_names: Sequence[str]
) -> tuple[RedactionResult, InMemoryImage]:
    from hitl.advisor.redactor import Redactor
    from hitl.advisor.scanner import Scanner

    return Redactor(Scanner(context, profile), attribute_names).redact_image(upload)
