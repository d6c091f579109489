import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from benchmarks.consensus import (
    GridCell,
    measure_accuracy_gain,
    score_rules,
    simulate_grid_cell,
    simulate_reference_crowd,
)
from hitl.algorithms.aggregation import UNDECIDED, AggregationRule, aggregate_votes
from hitl.algorithms.dawid_skene import fit_rater_model
from hitl.algorithms.rater_model import RaterModel, VoteTable


def make_vote_table(vote_matrix, attributes=None):
    """`vote_matrix` has shape (items, raters), and holds 1, 0, or -1 for no vote."""
    vote_matrix = np.array(vote_matrix)
    item_indices, rater_indices = np.nonzero(vote_matrix >= 0)
    return VoteTable(
        item_indices=item_indices,
        raters=rater_indices.astype(str),
        is_positive=vote_matrix[item_indices, rater_indices] == 1,
        weights=np.ones(len(item_indices)),
        attributes=np.full(len(vote_matrix), "face") if attributes is None else attributes,
        is_targeted=np.zeros(len(vote_matrix), bool),
    )


def aggregate_weighted(votes, rater_model=None):
    return aggregate_votes(votes, AggregationRule.WEIGHTED, rater_model or fit_rater_model(votes)).probabilities


def aggregate_unweighted(votes, rule):
    return aggregate_votes(votes, rule, RaterModel.from_prior()).probabilities


@pytest.mark.parametrize(
    ("rule", "expected"),
    [(AggregationRule.MAJORITY, [0.333, 0.667, 0.5, 0]), (AggregationRule.UNION, [1, 1, 1, 0])],
)
def test_aggregate_votes_applies_unweighted_rule(rule, expected):
    votes = make_vote_table([[1, 0, 0], [1, 1, 0], [1, 0, -1], [0, 0, 0]])
    assert aggregate_unweighted(votes, rule).tolist() == expected


def test_weighted_recovers_rater_rates_and_gives_accurate_calibrated_probabilities():
    rng = np.random.default_rng(0)
    truth = rng.random(3000) < 0.3
    rates = np.array([[0.02, 0.9], [0.02, 0.6], [0.3, 0.8], [0.05, 0.5], [0, 0]])
    votes = make_vote_table(rng.random((3000, 5)) < rates[:, truth.astype(int)].T)
    rater_model = fit_rater_model(votes)
    assert rater_model.false_and_true_positive_rates[:-1] == pytest.approx(rates, abs=0.05)

    weighted = aggregate_weighted(votes, rater_model)
    majority = aggregate_unweighted(votes, AggregationRule.MAJORITY)
    assert ((weighted > 0.5) != truth).sum() < 0.5 * ((majority > 0.5) != truth).sum()

    is_uncertain = (weighted > 0.1) & (weighted < 0.9)
    assert weighted[is_uncertain].mean() == pytest.approx(truth[is_uncertain].mean(), abs=0.07)


def test_fit_rater_model_estimates_rates_per_attribute():
    rng = np.random.default_rng(0)
    truth = rng.random(800) < 0.4
    attributes = np.array(["email", "face"] * 400)
    vote_matrix = truth[:, None] & (rng.random((800, 3)) < 0.9)
    vote_matrix[attributes == "email", 0] = False
    rater_model = fit_rater_model(make_vote_table(vote_matrix, attributes))
    assert rater_model.positive_rates[0, :2, -1] == pytest.approx([0.05, 0.85], abs=0.1)


def test_weighted_rejects_hard_negatives_that_half_of_raters_mark():
    rng = np.random.default_rng(0)
    negative, hard_negative, positive = range(3)
    classes = np.repeat([negative, hard_negative, positive], 100)
    rates = np.array([[0.02] * 20, [0.9] * 10 + [0.05] * 10, [0.95] * 20])
    probabilities = aggregate_weighted(make_vote_table(rng.random((300, 20)) < rates[classes]))
    assert np.array_equal(probabilities > 0.5, classes == positive)


@pytest.mark.parametrize("prevalence", [0.002, 0.5, 0.99])
def test_weighted_follows_single_rater_at_any_prevalence(prevalence):
    is_positive = np.arange(1000) < 1000 * prevalence
    probabilities = aggregate_weighted(make_vote_table(is_positive[:, None]))
    assert (probabilities[is_positive] > 0.5).all()
    assert (probabilities[~is_positive] < 0.5).all()


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_weighted_is_invariant_to_vote_order(seed):
    rng = np.random.default_rng(seed)
    votes = make_vote_table(np.c_[rng.integers(0, 2, 30), rng.integers(-1, 2, (30, 4))])
    order = rng.permutation(len(votes.is_positive))
    shuffled_votes = replace(
        votes, item_indices=votes.item_indices[order], raters=votes.raters[order], is_positive=votes.is_positive[order]
    )
    assert aggregate_weighted(shuffled_votes) == pytest.approx(aggregate_weighted(votes), abs=0.002)


@pytest.mark.parametrize(
    "cell",
    [
        GridCell(votes_per_task=3, accuracy=70, task_count=200, prevalence=50),
        GridCell(votes_per_task=3, accuracy=60, task_count=1000, prevalence=50),
        GridCell(votes_per_task=3, accuracy=80, task_count=60, prevalence=20, has_pool=True),
        GridCell(votes_per_task=3, accuracy=70, task_count=60, prevalence=35, has_mixed_accuracy=True),
        GridCell(votes_per_task=5, accuracy=60, task_count=150, prevalence=5, has_pool=True),
        GridCell(votes_per_task=5, accuracy=90, task_count=60, prevalence=50, has_mixed_accuracy=True, has_pool=True),
    ],
    ids=str,
)
def test_weighted_accuracy_is_within_one_point_of_majority(cell):
    assert measure_accuracy_gain(cell, seeds=range(10)) >= -1


def test_weighted_overrules_majority_given_enough_tasks():
    cell = GridCell(votes_per_task=3, accuracy=80, task_count=1000, prevalence=5)
    assert measure_accuracy_gain(cell, seeds=range(3)) > 3


def test_weighted_f1_exceeds_majority_on_reference_crowd():
    weighted_f1, majority_f1 = score_rules(partial(simulate_reference_crowd, 200), f1_score, seeds=range(5))
    assert weighted_f1 > majority_f1 + 0.01


def test_weighted_leaves_item_undecided_if_only_constant_rater_voted():
    votes, _ = simulate_reference_crowd(600, seed=0)
    has_other_rater = votes.sum_by_item(votes.raters != "11") > 0
    assert set(aggregate_weighted(votes)[~has_other_rater]) == {UNDECIDED}


def test_aggregate_votes_on_one_item_with_stored_model_matches_full_result():
    votes, _ = simulate_grid_cell(GridCell(votes_per_task=3, accuracy=80, task_count=1000, prevalence=5), seed=0)
    stored_json = json.dumps(fit_rater_model(votes).to_stored())
    rater_model = RaterModel.from_stored(json.loads(stored_json))
    positive_counts, _ = votes.count_by_item()
    item_index = np.flatnonzero(positive_counts == 2)[0]
    is_selected = votes.item_indices == item_index
    vote_row = votes.is_positive[is_selected][np.argsort(votes.raters[is_selected])]
    item_votes = make_vote_table([vote_row.astype(int)], attributes=votes.attributes[:1])
    assert aggregate_weighted(item_votes, rater_model)[0] == aggregate_weighted(votes)[item_index]


def test_rater_model_to_stored_uses_released_keys():
    assert RaterModel.from_prior().to_stored() == {
        "raters": [],
        "attributes": [],
        "rates": [[[0.005, 0.8]]],
        "shares": [[[0.5, 0.5]], [[0.5, 0.5]]],
    }


def test_weighted_follows_majority_if_stored_pseudo_counts_are_normalized():
    rates = np.tile([0.005, 0.8], (4, 2, 1))
    rater_model = RaterModel(np.array(["0", "1", "2"]), np.array(["face"]), rates, np.full((2, 2, 2), 0.5))
    probabilities = aggregate_weighted(make_vote_table([[1, 0, 0], [1, 1, 0], [0, -1, -1]]), rater_model)
    assert (probabilities > 0.5).tolist() == [False, True, False]
