"""The extension point for region detectors. Saliency maps are too coarse for redaction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from training.common.entities import Box
from training.common.types import Pixels


@dataclass(frozen=True)
class DetectionQuery:
    """What to detect.

    Attributes:
        prompts: Texts that describe the object, for an open-vocabulary detector.
        object_class: "face", "plate" or "signature", or None for any other object.
        is_expected: Whether the classifier found the attribute in the image. A detector may then lower its threshold.
    """

    prompts: tuple[str, ...]
    object_class: str | None = None
    is_expected: bool = False


@dataclass(frozen=True)
class Detection:
    """`box` includes any margin that redaction needs. `score` is from 0 to 1."""

    box: Box
    score: float


@runtime_checkable
class RegionDetector(Protocol):
    """A class is instantiated with the `model.finder` setting and the default image encoder."""

    def detect(self, images: Sequence[Pixels], queries: Sequence[DetectionQuery]) -> list[list[list[Detection]]]:
        """Returns the detections by image and then by query. `images` are RGB, with shape (height, width, 3)."""
