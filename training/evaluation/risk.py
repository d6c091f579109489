"""Privacy risk as Orekondy, Schiele and Fritz define it."""

import numpy as np
from numpy.typing import ArrayLike

from training.common.types import FloatArray

MIN_RISK = 0.5  # the risk of an image with no private attribute
MAX_RISK = 5


def compute_ap_pr_risk(probabilities: ArrayLike, ratings: FloatArray) -> FloatArray:
    """Returns (images, profiles): the maximum over attributes of probability times rating.

    `probabilities` is (images, attributes), and `ratings` is (profiles, attributes).
    """
    risks = [(probabilities * profile_ratings).max(1, initial=MIN_RISK) for profile_ratings in ratings]
    return np.stack(risks, axis=1)
