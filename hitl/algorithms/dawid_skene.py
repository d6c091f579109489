"""Fits the hierarchical Dawid-Skene model by expectation-maximization."""

from dataclasses import replace

import numpy as np

from hitl.algorithms.rater_model import (
    DEFAULT_POSITIVE_RATES,
    MIN_YOUDEN_INDEX,
    Floats,
    Indices,
    RaterModel,
    VoteTable,
)

# Four classes add hard negatives and hard positives, on which errors correlate. Classes with equal rates stay tied.
_CORRELATED_RATES = ((0.05, 0.4, 0.9, 0.9), (0.05, 0.05, 0.6, 0.9), (0.1, 0.3, 0.7, 0.9))
_MIN_VOTES_FOR_CORRELATION = 5  # per item: a mixture of three binomials is not identifiable from fewer
_MISLABELED_CLASS_PENALTY = 50

_ITERATION_COUNT = 45
_WARM_UP_ITERATION_COUNT = 5  # these update only the class priors, so that rarity is not fitted as low sensitivity
# Weights, in votes, of the prior at each level of the hierarchy.
_POOLED_PRIOR_WEIGHT = 20
_RATER_PRIOR_WEIGHT = 3
_ATTRIBUTE_PRIOR_WEIGHT = 20


def fit_rater_model(votes: VoteTable) -> RaterModel:
    """Fits the model, with correlated errors if the Bayesian information criterion (BIC) prefers them."""
    error_rate = _estimate_error_rate(votes)
    # Under low overlap or noisy raters the likelihood is nearly flat, so a prior that contradicts the observed
    # disagreement would decide the labels.
    default_false_positive_rate, default_true_positive_rate = DEFAULT_POSITIVE_RATES
    independent_rates = (max(default_false_positive_rate, error_rate), min(default_true_positive_rate, 1 - error_rate))
    candidate_rates: list[tuple[float, ...]] = [independent_rates]
    votes_per_item = len(votes.is_positive) / max(votes.item_count, 1)
    if votes_per_item >= _MIN_VOTES_FOR_CORRELATION:
        candidate_rates.extend(_CORRELATED_RATES)
    # A vote is scored against an inferred label, so it says less about its rater when that label is unreliable.
    rater_prior_weight = _RATER_PRIOR_WEIGHT / _compute_label_reliability(error_rate, max(votes_per_item, 1))
    fits = [_run_expectation_maximization(votes, prior_rates, rater_prior_weight) for prior_rates in candidate_rates]
    best_model, _ = max(fits, key=lambda fit: fit[1])
    return best_model


def _estimate_error_rate(votes: VoteTable) -> float:
    """Returns the error rate e at which independent raters disagree as often as in `votes`: 2e(1 - e) of all pairs."""
    positive_counts, negative_counts = votes.count_by_item()
    pair_count = np.sum((positive_counts + negative_counts) ** 2 - votes.sum_by_item(votes.weights)) / 2
    disagreement_rate = np.sum(positive_counts * negative_counts) / max(pair_count, 1)
    youden_index = np.sqrt(max(1 - 2 * disagreement_rate, MIN_YOUDEN_INDEX**2))
    return float(1 - youden_index) / 2


def _compute_label_reliability(error_rate: float, vote_count: float) -> float:
    """Returns the Spearman-Brown reliability of the mean of `vote_count` independent votes."""
    vote_reliability = (1 - 2 * error_rate) ** 2
    return vote_count * vote_reliability / (1 + (vote_count - 1) * vote_reliability)


def _run_expectation_maximization(
    votes: VoteTable, prior_rates: tuple[float, ...], rater_prior_weight: float
) -> tuple[RaterModel, float]:
    """Starts from `prior_rates`. Returns the model and its penalized log likelihood."""
    raters, rater_indices = np.unique(votes.raters, return_inverse=True)
    attributes, attribute_indices = np.unique(votes.attributes, return_inverse=True)
    rate_shape = (len(raters) + 1, len(attributes) + 1)
    prior_shape = (2, len(attributes) + 1)
    rate_indices = (rater_indices, attribute_indices[votes.item_indices])
    prior_indices = (votes.is_targeted.astype(np.intp), attribute_indices)
    rates = np.tile(prior_rates, (*rate_shape, 1))
    model = RaterModel(raters, attributes, rates, np.ones((*prior_shape, len(prior_rates))))
    for iteration in range(_ITERATION_COUNT):
        log_priors, log_likelihoods = model.compute_log_terms(votes, rater_indices, attribute_indices)
        log_joint = log_priors + log_likelihoods
        log_marginals = np.logaddexp.reduce(log_joint, axis=1, keepdims=True)
        posteriors = np.exp(log_joint - log_marginals)
        vote_posteriors = posteriors[votes.item_indices] * votes.weights[:, None]
        vote_counts = _sum_by_index(rate_indices, rate_shape, vote_posteriors)
        positive_counts = _sum_by_index(rate_indices, rate_shape, vote_posteriors * votes.is_positive[:, None])
        if iteration >= _WARM_UP_ITERATION_COUNT:
            rates = _estimate_rates(positive_counts, vote_counts, prior_rates, rater_prior_weight)
        pseudo_counts = _estimate_pseudo_counts(_sum_by_index(prior_indices, prior_shape, posteriors))
        model = replace(model, positive_rates=rates, class_pseudo_counts=pseudo_counts)
    parameter_count = (np.count_nonzero(vote_counts.sum(2)) + 1) * len(set(prior_rates))
    bic_penalty = parameter_count * np.log(1 + votes.item_count) / 2
    # Fits that differ only in an intermediate class's label are equally likely: prefer the label that most votes give.
    label_signs = np.sign(np.array(prior_rates) - 0.5)
    label_mismatch = ((0.5 - rates[-1, -1]) * label_signs).clip(0).sum()
    return model, float(log_marginals.sum() - bic_penalty - _MISLABELED_CLASS_PENALTY * label_mismatch)


def _estimate_rates(
    positive_counts: Floats, vote_counts: Floats, prior_rates: tuple[float, ...], rater_prior_weight: float
) -> Floats:
    """Shrinks each (rater, attribute) rate to the rater's, that to the pooled rate, and that to `prior_rates`."""
    pooled_rates = _shrink_rates(
        positive_counts.sum((0, 1)), vote_counts.sum((0, 1)), np.array(prior_rates), _POOLED_PRIOR_WEIGHT
    )
    # An attribute's prior comes from the rater's other attributes only, so that no vote is counted twice.
    other_positive_counts = positive_counts.sum(1, keepdims=True) - positive_counts
    other_vote_counts = vote_counts.sum(1, keepdims=True) - vote_counts
    rater_rates = _shrink_rates(other_positive_counts, other_vote_counts, pooled_rates, rater_prior_weight)
    # The variances of the two levels add, and each is inversely proportional to its weight.
    prior_weights = 1 / (1 / _ATTRIBUTE_PRIOR_WEIGHT + 1 / (other_vote_counts + rater_prior_weight))
    return _shrink_rates(positive_counts, vote_counts, rater_rates, prior_weights)


def _estimate_pseudo_counts(class_counts: Floats) -> Floats:
    """Adds pseudo-counts in the proportions of all attributes to each attribute's `class_counts`."""
    pooled_counts = class_counts.sum(1, keepdims=True) + 1
    pooled_priors = pooled_counts / pooled_counts.sum(2, keepdims=True)
    return np.asarray(class_counts + _ATTRIBUTE_PRIOR_WEIGHT * pooled_priors)


def _shrink_rates(counts: Floats, totals: Floats, prior_means: Floats, prior_weight: Floats | float) -> Floats:
    """Returns the posterior mean of `counts / totals` under a beta prior."""
    return ((counts + prior_weight * prior_means) / (totals + prior_weight)).clip(1e-4, 1 - 1e-4)


def _sum_by_index(indices: tuple[Indices, Indices], shape: tuple[int, int], values: Floats) -> Floats:
    """Sums the rows of `values` at `indices`, into an array with shape (*shape, columns)."""
    flat_indices = np.ravel_multi_index(indices, shape)
    sums = np.array([np.bincount(flat_indices, column, shape[0] * shape[1]) for column in values.T], np.float64)
    return sums.T.reshape(*shape, -1)
