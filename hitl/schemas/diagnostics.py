"""The tables of `Workspace.weaknesses`. Field names are JSON keys, and `pandas.DataFrame` accepts each list."""

from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from typing import Self

from hitl.schemas.verdicts import Verdict


class CauseKind(StrEnum):
    SPURIOUS_FEATURE = "false cue"
    LABEL_SWAP = "labels mixed up with"
    CONFUSION = "confused with"
    CO_OCCURRENCE = "fires beside"
    MISSED_SIZE = "misses the size"
    PEAK_CONCEPT = "fires on"
    FALSE_POSITIVE_CLUSTER = "cluster of false alarms"
    FALSE_NEGATIVE_CLUSTER = "cluster of misses"
    RATER_REMARKS = "raters say"


class Question(StrEnum):
    """What a vote answers: whether an attribute is present or, in a study, whether it is personal data."""

    PRESENCE = "presence"
    STUDY = "study"


@dataclass(frozen=True)
class AttributeVerdict:
    """`measure` describes the proportion `count` / `out_of`, and `interval` is its 95% confidence interval."""

    attribute: str
    verdict: Verdict
    measure: str
    count: int
    out_of: int
    interval: tuple[float, float] | None
    examples: list[str]
    remedy: str


@dataclass(frozen=True)
class ErrorCause:
    """`what` names the attribute, concept, size or remark that accounts for `count` of `out_of` cases."""

    attribute: str
    kind: CauseKind
    what: str
    count: int
    out_of: int
    examples: list[str]


@dataclass(frozen=True)
class RatingDistribution:
    """`counts` is indexed by saliency rating, from 0 to 5. `source` is "raters", or "boxes" for computed ratings."""

    attribute: str
    source: str
    counts: list[int]


@dataclass(frozen=True)
class RatingAgreement:
    """Raters' ratings against computed ones, on saliency maps that have both. `kappa` is over the four categories."""

    maps: int
    same_rating: float
    same_category: float
    kappa: float | None


@dataclass(frozen=True)
class WrongPredictions:
    """Counts the rated saliency maps, those whose attribute was absent, and the mislocalized ones."""

    attribute: str
    rated: int
    absent: int
    wrong_place: int
    reasons: dict[str, int]


@dataclass(frozen=True)
class KrippendorffAlpha:
    """`alpha` pools all votes, and `mean_over_images` averages each image's alpha."""

    question: Question
    images: int
    alpha: float | None
    mean_over_images: float | None


@dataclass(frozen=True)
class FleissKappa:
    """Over the images with at least two raters. The `marked_` fields are over those with a positive vote."""

    question: Question
    attribute: str
    images: int
    kappa: float | None
    band: str | None
    marked_images: int
    marked_kappa: float | None
    marked_band: str | None


@dataclass(frozen=True)
class CountChange:
    """Positives by imported label and by the union of the raters' votes, over the images that have both."""

    question: Question
    attribute: str
    reference: int
    raters: int
    change: float | None


@dataclass(frozen=True)
class CoOccurrence:
    """Raters marked `beside` on `count` of the `out_of` images on which `attribute` is disputed."""

    question: Question
    attribute: str
    beside: str
    count: int
    out_of: int


@dataclass(frozen=True)
class IdentifierCount:
    """Counts the annotations that mark an attribute, and that name it as the only identifier or one of several."""

    attribute: str
    marked: int
    alone: int
    in_combination: int


@dataclass(frozen=True)
class WeaknessReport:
    verdicts: list[AttributeVerdict] = field(default_factory=list)
    causes: list[ErrorCause] = field(default_factory=list)
    ratings: list[RatingDistribution] = field(default_factory=list)
    rating_agreement: list[RatingAgreement] = field(default_factory=list)
    wrong_predictions: list[WrongPredictions] = field(default_factory=list)
    alphas: list[KrippendorffAlpha] = field(default_factory=list)
    kappas: list[FleissKappa] = field(default_factory=list)
    count_changes: list[CountChange] = field(default_factory=list)
    co_occurrences: list[CoOccurrence] = field(default_factory=list)
    identifiers: list[IdentifierCount] = field(default_factory=list)

    def filter_by_attribute(self, attribute_id: str) -> Self:
        """Returns one attribute's rows. A table with no `attribute` column becomes empty."""
        tables = {
            table.name: [row for row in getattr(self, table.name) if getattr(row, "attribute", None) == attribute_id]
            for table in fields(self)
        }
        return replace(self, **tables)
