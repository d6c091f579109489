"""Decides an attribute's verdict: the first weakness that the evidence shows, checking the most basic first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hitl.algorithms.labeling_need import MIN_POSITIVE_COUNT
from hitl.schemas.verdicts import Verdict
from saliency.coverage import CATEGORY_BY_RATING, CoverageCategory
from training.evaluation.class_balance import has_too_few_negatives
from training.evaluation.sampling import compute_wilson_interval

type ImageIds = Sequence[int]

MIN_RATING_COUNT = 5
MAX_FALSE_DISCOVERY_RATE = 0.5
RECALL_TOLERANCE = 0.15  # below the recall target

REMEDIES = {
    Verdict.TOO_FEW_POSITIVES: "Add images that show it, or pin it, on the dashboard or with selection.priority.",
    Verdict.TOO_FEW_NEGATIVES: "Label images in which it is absent. Until then its false positive rate is unknown.",
    Verdict.RATER_DISAGREEMENT: "Say in its description what counts and what does not. Until then it gets fewer tasks.",
    Verdict.LABELS_SWAPPED: "Check the label file, and the two descriptions. The doubtful labels go back to raters.",
    Verdict.WRONG_EVIDENCE: "Label images that have the cue alone, and draw boxes. The next rounds ask for both.",
    Verdict.FALSE_NEGATIVES: "Add prompts for the kinds that it misses, and label more positives.",
    Verdict.FALSE_POSITIVES: "Add what it fires on to its `unlike` list, or lower model.recall_target.",
    Verdict.PARTIAL_COVERAGE: "Box the whole thing, and word its prompts for the whole. The next rounds ask for boxes.",
    Verdict.EXCESS_COVERAGE: "Add its usual surroundings to its `unlike` list. The next rounds ask for boxes.",
    Verdict.NO_WEAKNESS: "Nothing to do.",
}


@dataclass(frozen=True)
class Proportion:
    """`image_ids` out of `total_count` images. `description` completes the sentence "3 of 10 ..."."""

    image_ids: ImageIds
    total_count: int
    description: str

    @property
    def value(self) -> float:
        return len(self.image_ids) / max(self.total_count, 1)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% Wilson interval, or None if `total_count` is 0."""
        if not self.total_count:
            return None
        lower_bound, upper_bound = compute_wilson_interval(self.value, 1 / self.total_count)
        return float(lower_bound), float(upper_bound)


@dataclass(frozen=True)
class AttributeEvidence:
    """The observations on one attribute in the pool. The last three fields are set only if they were detected.

    Attributes:
        coverage_ratings: By image id, the saliency map's rating from 0 to 5, on images that show the attribute.
    """

    labeled_count: int
    true_positives: ImageIds
    false_negatives: ImageIds
    false_positives: ImageIds
    coverage_ratings: Mapping[int, int]
    disagreement: Proportion | None = None
    label_swap: Proportion | None = None
    spurious_feature: Proportion | None = None


def decide_verdict(evidence: AttributeEvidence, recall_target: float) -> tuple[Verdict, Proportion]:
    """Returns the verdict, and the proportion that supports it."""
    positives = [*evidence.true_positives, *evidence.false_negatives]
    prevalence = Proportion(positives, evidence.labeled_count, "labelled images show it")
    if len(positives) < MIN_POSITIVE_COUNT:
        return Verdict.TOO_FEW_POSITIVES, prevalence
    if evidence.disagreement:  # before the next check, because disputed labels give no reliable negative count
        return Verdict.RATER_DISAGREEMENT, evidence.disagreement
    if has_too_few_negatives(len(positives), evidence.labeled_count - len(positives)):
        return Verdict.TOO_FEW_NEGATIVES, prevalence
    if evidence.label_swap:
        return Verdict.LABELS_SWAPPED, evidence.label_swap
    if evidence.spurious_feature:
        return Verdict.WRONG_EVIDENCE, evidence.spurious_feature

    ratings = evidence.coverage_ratings if len(evidence.coverage_ratings) >= MIN_RATING_COUNT else {}
    mislocalized = _compute_category_proportion(ratings, CoverageCategory.MISLOCALIZED, "maps are in the wrong place")
    if mislocalized.interval and mislocalized.interval[0] > 0.5:
        return Verdict.WRONG_EVIDENCE, mislocalized

    false_negative_rate = Proportion(evidence.false_negatives, len(positives), "positives are missed")
    if false_negative_rate.value > 1 - recall_target + RECALL_TOLERANCE:
        return Verdict.FALSE_NEGATIVES, false_negative_rate
    predicted_count = len(evidence.false_positives) + len(evidence.true_positives)
    false_discovery_rate = Proportion(evidence.false_positives, predicted_count, "alarms are false")
    if false_discovery_rate.value > MAX_FALSE_DISCOVERY_RATE:
        return Verdict.FALSE_POSITIVES, false_discovery_rate

    if mislocalized.value > 0.5:
        return Verdict.WRONG_EVIDENCE, mislocalized
    partial = _compute_category_proportion(ratings, CoverageCategory.PARTIAL, "maps cover a part")
    excess = _compute_category_proportion(ratings, CoverageCategory.OVEREXTENDED, "maps spill over")
    if partial.value + excess.value <= 0.5:
        return Verdict.NO_WEAKNESS, Proportion(evidence.true_positives, len(positives), "positives are found")
    if partial.value >= excess.value:
        return Verdict.PARTIAL_COVERAGE, partial
    return Verdict.EXCESS_COVERAGE, excess


def _compute_category_proportion(
    ratings: Mapping[int, int], category: CoverageCategory, description: str
) -> Proportion:
    image_ids = [image_id for image_id, rating in ratings.items() if CATEGORY_BY_RATING[rating] == category]
    return Proportion(image_ids, len(ratings), description)
