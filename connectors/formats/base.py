"""The `DatasetFormat` extension point, and the records that every format returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from pydantic import FiniteFloat

PixelBox = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]  # x, y, width, height
Split = Literal["pool", "train", "val", "test"]


@dataclass(frozen=True)
class LabeledImage:
    """An image's labels. A category in neither `present` nor `absent` is unknown.

    Attributes:
        size: The (width, height) that the boxes refer to. None is the size of the upright image.
        present: The boxes, possibly none, of each present category.
        location: The record's position in the label file, for error messages.
    """

    path: Path
    size: tuple[int, int] | None
    split: Split | None
    present: dict[str, list[PixelBox]]
    absent: frozenset[str]
    personal_data: bool | None = None
    location: str = field(default="", compare=False)


@dataclass(frozen=True)
class Dataset:
    """The contents of a label file.

    Attributes:
        exhaustive_taxonomy: A built-in taxonomy whose attributes are absent wherever they are not listed as present.
    """

    categories: list[str]
    images: list[LabeledImage]
    exhaustive_taxonomy: Literal["vispr68", "gdpr24"] | None = None


@runtime_checkable
class DatasetFormat(Protocol):
    """A label file format."""

    def detect(self, path: Path) -> bool:
        """Returns whether `path` appears to be in this format.

        `path` may be missing, malformed, a directory or an image file. None of these is an error.
        """
        ...

    def read(self, path: Path, is_known_attribute: Callable[[str], bool]) -> Dataset:
        """Parses a path that `detect` accepted. Raises `ConnectorError` if it is invalid.

        Args:
            is_known_attribute: Whether a name is in the workspace's taxonomy, for formats that mix labels with
                other data.
        """
        ...
