"""Aggregates binary votes into probabilities."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from scipy.special import expit

from hitl.algorithms.rater_model import MIN_YOUDEN_INDEX, Floats, Indices, RaterModel, VoteTable

UNDECIDED = 0.5

_MIN_RELATIVE_YOUDEN_INDEX = 0.25  # a rater below this fraction of the pooled index is uninformative
_OVERRULE_MARGIN_SCALE = 7
_MIN_CONFIDENCE = 0.55  # lower bound on the probability of a label that the vote count decides


class AggregationRule(StrEnum):
    WEIGHTED = "weighted"
    MAJORITY = "majority"
    UNION = "union"


@dataclass(frozen=True)
class AggregationResult:
    """Indexed by item. A probability may be `UNDECIDED`. The two log odds sum to the posterior log odds."""

    probabilities: Floats
    prior_log_odds: Floats
    evidence_log_odds: Floats


def aggregate_votes(votes: VoteTable, rule: AggregationRule, rater_model: RaterModel) -> AggregationResult:
    """An item's result depends only on the votes on that item, and on `rater_model`."""
    rater_indices, attribute_indices = rater_model.find_indices(votes)
    youden_indices = rater_model.youden_indices
    is_informative = youden_indices >= _MIN_RELATIVE_YOUDEN_INDEX * youden_indices[-1]
    informative_votes = replace(votes, weights=np.where(is_informative[rater_indices], votes.weights, 0.0))
    log_priors, log_likelihoods = rater_model.compute_log_terms(informative_votes, rater_indices, attribute_indices)
    prior_log_odds = _compute_log_odds(log_priors)
    log_odds = _compute_log_odds(log_priors + log_likelihoods)
    positive_counts, negative_counts = votes.count_by_item()
    match rule:
        case AggregationRule.WEIGHTED:
            margins = _compute_overrule_margins(rater_model, votes, attribute_indices)
            majority_signs = np.sign(positive_counts - negative_counts)
            probabilities = _constrain_posterior(log_odds, margins, majority_signs, informative_votes)
        case AggregationRule.MAJORITY:
            probabilities = positive_counts / (positive_counts + negative_counts)
        case AggregationRule.UNION:
            probabilities = (positive_counts > 0).astype(np.float64)
    return AggregationResult(probabilities.round(3), prior_log_odds, log_odds - prior_log_odds)


def _compute_overrule_margins(rater_model: RaterModel, votes: VoteTable, attribute_indices: Indices) -> Floats:
    """Returns, by item, the log odds against a majority that are needed to overrule it.

    The margin is proportional to the standard error of the error rate's logit. Dividing by the Youden index
    accounts for the rate being measured against inferred labels.
    """
    sample_sizes = rater_model.class_pseudo_counts.sum(2)[votes.is_targeted.astype(np.intp), attribute_indices]
    youden_index = max(rater_model.youden_indices[-1], MIN_YOUDEN_INDEX)
    error_rate = (1 - youden_index) / 2
    standard_errors = 1 / np.sqrt(sample_sizes * error_rate * (1 - error_rate))
    return np.asarray(_OVERRULE_MARGIN_SCALE * standard_errors / youden_index)


def _constrain_posterior(
    log_odds: Floats, margins: Floats, majority_signs: Floats, informative_votes: VoteTable
) -> Floats:
    """Returns the posterior, clipped to agree with a majority that is not overruled, or else with unanimous votes."""
    positive_counts, negative_counts = informative_votes.count_by_item()
    unanimous_signs = np.sign(positive_counts) - np.sign(negative_counts)
    is_overruled = majority_signs * log_odds < -margins
    required_signs = np.where(is_overruled | (majority_signs == 0), unanimous_signs, majority_signs)
    lower_bounds = np.where(required_signs > 0, _MIN_CONFIDENCE, 0)
    upper_bounds = np.where(required_signs < 0, 1 - _MIN_CONFIDENCE, 1)
    probabilities = np.clip(expit(log_odds), lower_bounds, upper_bounds)
    return np.asarray(np.where(positive_counts + negative_counts > 0, probabilities, UNDECIDED), np.float64)


def _compute_log_odds(class_log_probabilities: Floats) -> Floats:
    negative, positive = (np.logaddexp.reduce(half, axis=1) for half in np.split(class_log_probabilities, 2, axis=1))
    return np.asarray(positive - negative)
