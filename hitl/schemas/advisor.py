"""Options and results of the privacy advisor. Field names are JSON keys."""

from dataclasses import dataclass
from enum import StrEnum

IMAGE_SOURCE = "image"  # the `RiskReason.source` of an attribute that was detected in the pixels


class RiskMethod(StrEnum):
    AP_PR = "ap_pr"
    PR_CNN = "pr_cnn"


class RedactionStyle(StrEnum):
    BLACK = "black"
    PIXELATE = "pixelate"


@dataclass(frozen=True)
class RiskReason:
    """`risk` is `probability` times the profile's `rating`. `source` is "image", or the name of a metadata field."""

    attribute: str
    source: str
    probability: float
    rating: float
    risk: float


@dataclass(frozen=True)
class Identifiability:
    """Whether the detected attributes together identify a person.

    Attributes:
        through: The attributes that contribute, by descending weight.
        cover: The indices of the fewest regions whose redaction prevents identification, or None if no set does.
    """

    identifiable: bool
    through: list[str]
    cover: list[int] | None


@dataclass(frozen=True)
class ProfileClustering:
    """`sizes` counts the people in each cluster. `silhouettes` is by cluster count, and higher is better."""

    path: str
    people: int
    sizes: list[int]
    silhouettes: dict[int, float]


@dataclass(frozen=True)
class RiskMetrics:
    """On test images. `map` is by the minimum true risk of a positive, such as "3+"."""

    method: str
    profiles: str
    images: int
    l1: float
    map: dict[str, float | None]


@dataclass(frozen=True)
class RateEstimate:
    """`share` is weighted by inverse inclusion probability, and `interval` is its 95% confidence interval."""

    count: int
    out_of: int
    share: float | None
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class FilterMetrics:
    """The false negative and false positive rates of `scan --fail-above THRESHOLD` on test images."""

    threshold: float
    sensitive_missed: RateEstimate
    harmless_flagged: RateEstimate


@dataclass(frozen=True)
class AttributeJudgment:
    """Mean ratings over a study's participants. The model's are over the attribute's test positives, if any."""

    attribute: str
    stated: float
    from_images: float
    ap_pr: float | None
    pr_cnn: float | None


@dataclass(frozen=True)
class JudgeMetrics:
    """How well the participants or a risk method predict the stated preferences. `attributes` is a count."""

    judge: str
    attributes: int
    l1: float
    ap: dict[str, float | None]


@dataclass(frozen=True)
class PreferenceStudy:
    judgements: list[AttributeJudgment]
    judges: list[JudgeMetrics]
