"""Return types of the dashboard's API. Their field names are its JSON keys, and must not change."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from connectors.labelstudio.results import ParsedAnnotation
from hitl.schemas.results import AttributeMetrics, ModelInfo, RaterStatus, Status


class GalleryKind(StrEnum):
    FALSE_NEGATIVES = "misses"
    FALSE_POSITIVES = "false alarms"
    MISLOCALIZED_MAPS = "maps in the wrong place"


@dataclass(frozen=True)
class ScoredImage:
    image: int
    score: float


@dataclass(frozen=True)
class Gallery:
    """`examples` are the most informative of `count` pool images."""

    count: int
    examples: list[ScoredImage]


@dataclass(frozen=True)
class Curves:
    """`precision` has (recall, precision) points, and `calibration` each bin's (mean score, positive rate, count)."""

    precision: list[tuple[float, float]]
    calibration: list[tuple[float, float, int]]


@dataclass(frozen=True)
class AttributeDetails:
    """The keys of `galleries` are `GalleryKind` values."""

    curves: Curves
    galleries: dict[str, Gallery]


@dataclass(frozen=True)
class ModelEvaluation:
    """One model's results for an attribute. `scores` are for the example images, and None for an uncached one."""

    model: int
    quality: AttributeMetrics | None
    curves: Curves
    scores: list[float | None]


@dataclass(frozen=True)
class PendingReview:
    image: int
    attributes: list[str]
    reason: str


@dataclass(frozen=True)
class TeamStatistics:
    """`by_hour` counts annotations in each of the last 24 hours, oldest first. `oldest` is by form, of open tasks."""

    raters: list[RaterStatus]
    by_hour: list[int]
    median_seconds: float | None
    oldest: dict[str, datetime]
    reviews: list[PendingReview]


@dataclass(frozen=True)
class Snapshot:
    taken_at: datetime
    status: Status
    models: list[ModelInfo]
    details: dict[str, AttributeDetails]
    team: TeamStatistics


@dataclass(frozen=True)
class LabelDetails:
    """Boxes are corners, from 0 to 1."""

    present: bool
    boxes: list[list[float]]
    origin: str
    probability: float


@dataclass(frozen=True)
class AnnotationDetails:
    """`counts` is false for a banned rater. An invalid annotation has a `problem` and no `reply`."""

    rater: str
    counts: bool
    at: datetime
    seconds: float | None
    problem: str | None
    reply: ParsedAnnotation | None


@dataclass(frozen=True)
class TaskDetails:
    form: str
    round: int | None
    reason: str
    attributes: list[str]
    open: bool
    answers: list[AnnotationDetails]


@dataclass(frozen=True)
class ImageDetails:
    """`scores` are out-of-fold for a training image. `labels` omits unknown attributes."""

    id: int
    hash: str
    paths: list[str]
    width: int
    height: int
    split: str
    reported: bool
    scores: dict[str, float]
    labels: dict[str, LabelDetails]
    tasks: list[TaskDetails]
