"""Tests of whether an attribute has enough labels of both classes."""

import numpy as np
from numpy.typing import ArrayLike

from training.common.types import UNKNOWN, BoolArray, Labels

MIN_POSITIVE_COUNT = 5
MIN_NEGATIVE_COUNT = 10
MIN_NEGATIVES_PER_POSITIVE = 0.05
MAX_CLASS_RATIO = 3  # up to this majority-to-minority ratio, labels are two-sided at any count


def has_too_few_negatives(positive_count: ArrayLike, negative_count: ArrayLike) -> BoolArray:
    """Whether the negatives are too few to estimate a false positive rate."""
    required_count = np.maximum(MIN_NEGATIVE_COUNT, MIN_NEGATIVES_PER_POSITIVE * np.asarray(positive_count))
    return np.asarray(np.asarray(negative_count) < required_count)


def is_mostly_positive(labels: Labels) -> BoolArray:
    """Per attribute, whether its labels are one-sided towards the positive class."""
    positive_count = (labels == 1).sum(0)
    negative_count = (labels == 0).sum(0)
    is_imbalanced = positive_count > MAX_CLASS_RATIO * negative_count
    return np.asarray(is_imbalanced & has_too_few_negatives(positive_count, negative_count))


def is_one_sided(labels: Labels) -> BoolArray:
    """Per attribute, whether one class is so scarce that the labels give no estimate of the base rate."""
    positive_count = (labels == 1).sum(0)
    negative_count = (labels == 0).sum(0)
    is_mostly_negative = (negative_count > MAX_CLASS_RATIO * positive_count) & (positive_count < MIN_POSITIVE_COUNT)
    return np.asarray(is_mostly_negative | is_mostly_positive(labels))


def has_both_classes(labels: Labels) -> BoolArray:
    return np.asarray((labels == 1).any(0) & (labels == 0).any(0))


def is_measurable(labels: Labels) -> BoolArray:
    """Per attribute, whether it has enough labels for an average precision."""
    return np.asarray(((labels == 1).sum(0) >= MIN_POSITIVE_COUNT) & (labels == 0).any(0))


def mask_attributes(labels: Labels, mask: BoolArray) -> Labels:
    """Returns a copy of `labels` in which the columns selected by `mask` are UNKNOWN."""
    return np.where(mask, UNKNOWN, labels).astype(np.int8)
