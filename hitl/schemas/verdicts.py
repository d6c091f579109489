"""Enumerations of the error analysis. Their values are stored or appear in JSON, and must not change."""

from enum import StrEnum


class Verdict(StrEnum):
    """An attribute's main weakness."""

    TOO_FEW_POSITIVES = "too few examples"
    TOO_FEW_NEGATIVES = "too few negatives"
    RATER_DISAGREEMENT = "raters disagree on what it means"
    LABELS_SWAPPED = "labels mixed up"
    WRONG_EVIDENCE = "right for the wrong reason"
    FALSE_NEGATIVES = "misses"
    FALSE_POSITIVES = "false alarms"
    PARTIAL_COVERAGE = "sees only a part"
    EXCESS_COVERAGE = "spills into its surroundings"
    NO_WEAKNESS = "sound"


class Outcome(StrEnum):
    """How a prediction compares with its label."""

    TRUE_POSITIVE = "hit"
    FALSE_NEGATIVE = "miss"
    FALSE_POSITIVE = "false alarm"
    UNLABELED = "unlabelled"


class LabelingAdvice(StrEnum):
    """Whether more labels are expected to improve an attribute."""

    DONE = "done"
    KEEP_LABELING = "keep labelling"
    ADD_IMAGES = "add images"
