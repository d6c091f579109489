"""Loads a stored image from the user's files, which may since have moved or changed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from connectors.io.files import is_remote, resolve_path
from connectors.media.images import DecodedImage, ImageSource, Pixels, UnreadableImageError, downscale_image, read_image
from connectors.media.jpeg import strip_jpeg_metadata
from hitl.storage.database import Session
from hitl.storage.repositories.source_files import list_hashes_and_paths


class ImageUnavailableError(UnreadableImageError):
    """None of an image's files holds it any more."""


@dataclass(frozen=True)
class StoredImage:
    """An image and its files. Sizes are in pixels, and loading raises `ImageUnavailableError`."""

    id: int
    content_hash: str
    paths: list[str]

    @property
    def sources(self) -> list[Path]:
        return [resolve_path(path) for path in self.paths]

    def load_pixels(self, min_side: int) -> Pixels:
        """The decoder may reduce a large image, as far as `min_side`."""
        return load_first_matching(self.sources, self.content_hash, min_side).pixels

    def load_resized(self, max_side: int) -> Pixels:
        return downscale_image(self.load_pixels(max_side * 3 // 4), max_side)

    def read_stripped_jpeg(self, max_side: int) -> bytes | None:
        """Returns the first local file without its metadata, if that can replace `load_resized(max_side)`."""
        for path in self.sources:
            if not is_remote(path):
                return strip_jpeg_metadata(path, self.content_hash, max_side)
        return None


def load_first_matching(sources: Sequence[ImageSource], content_hash: str | None, min_side: int) -> DecodedImage:
    """Decodes the first source that has `content_hash` or, if that is None, the first readable one."""
    reason = "it has moved or changed"
    for source in sources:
        try:
            image = read_image(source, min_side=min_side)
        except UnreadableImageError as error:
            reason = str(error)
            continue
        if content_hash in (None, image.content_hash):
            return image
    raise ImageUnavailableError(reason)


def list_stored_images(session: Session, image_ids: Sequence[int]) -> list[StoredImage]:
    """Returns the images in the order of `image_ids`."""
    content_hashes: dict[int, str] = {}
    paths: dict[int, list[str]] = defaultdict(list)
    for image_id, content_hash, path in list_hashes_and_paths(session, image_ids):
        content_hashes[image_id] = content_hash
        if path:
            paths[image_id].append(path)
    return [StoredImage(image_id, content_hashes[image_id], paths[image_id]) for image_id in image_ids]
