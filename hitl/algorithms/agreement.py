"""Inter-rater agreement. `counts` has shape (units, categories): how many raters put each unit in each category."""

import numpy as np
from numpy.typing import ArrayLike

_BAND_BY_UPPER_BOUND = {0.2: "slight", 0.4: "fair", 0.6: "moderate", 0.8: "substantial", 1.0: "almost perfect"}


def compute_krippendorff_alpha(counts: ArrayLike) -> float | None:
    """Returns alpha for nominal data, or None if the units with two or more raters use fewer than two categories."""
    return _compute_chance_corrected_agreement(counts, with_replacement=False)


def compute_fleiss_kappa(counts: ArrayLike) -> float | None:
    """Returns kappa, or None where alpha is. If rater counts vary, each unit is weighted by its rater count."""
    return _compute_chance_corrected_agreement(counts, with_replacement=True)


def get_agreement_band(value: float | None) -> str | None:
    """Returns Landis and Koch's name for a kappa."""
    if value is None:
        return None
    if value < 0:
        return "poor"
    return next(band for upper_bound, band in _BAND_BY_UPPER_BOUND.items() if round(value, 2) <= upper_bound)


def _compute_chance_corrected_agreement(counts: ArrayLike, *, with_replacement: bool) -> float | None:
    """Alpha and kappa differ only in whether the expected disagreement draws its pairs of votes with replacement."""
    units = np.atleast_2d(np.asarray(counts, np.float64))
    units = units[units.sum(1) >= 2]
    rater_counts = units.sum(1)
    category_totals = units.sum(0)
    if np.count_nonzero(category_totals) < 2:
        return None
    vote_count = category_totals.sum()
    second_draw_count = vote_count if with_replacement else vote_count - 1
    observed_disagreement = ((rater_counts**2 - (units**2).sum(1)) / (rater_counts - 1)).sum()
    expected_disagreement = (vote_count**2 - (category_totals**2).sum()) / second_draw_count
    return float(1 - observed_disagreement / expected_disagreement)
