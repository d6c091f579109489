"""Compares the default consensus with other aggregation methods.

python benchmarks/consensus.py DIRECTORY...   F1 on real votes (labels.csv and truth.csv in each directory),
                                              beside crowd-kit's methods if crowd-kit is installed
python benchmarks/consensus.py --grid         accuracy against the majority over a grid of simulated crowds
python benchmarks/consensus.py --reference    F1 against the majority with the simulated reference crowd
"""

import argparse
import time
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.metrics import f1_score

import hitl
from hitl.algorithms.aggregation import AggregationRule, aggregate_votes
from hitl.algorithms.dawid_skene import fit_rater_model
from hitl.algorithms.rater_model import VoteTable

METHODS = ["MajorityVote", "DawidSkene", "OneCoinDawidSkene", "Wawa", "ZeroBasedSkill", "KOS", "MMSR", "GLAD", "MACE"]
SEED_COUNT = 10
POOL_SIZE = 20
ACCURACIES = (60, 65, 70, 75, 80, 85, 90, 95)
ACCURACY_SPREAD = 15

# False negative rate, the same on small objects, and false positive rate.
CAREFUL_RATER = (0.15, 0.3, 0.003)
CARELESS_RATER = (0.4, 0.4, 0.01)
CONSTANT_RATER = (1, 1, 0)
REFERENCE_RATERS = np.array([CAREFUL_RATER] * 8 + [CARELESS_RATER] * 3 + [CONSTANT_RATER])
REFERENCE_PREVALENCES = np.geomspace(0.005, 0.2, 24)
SMALL_OBJECT_FRACTION = 0.3


class GridCell(NamedTuple):
    """A simulated crowd with independent, symmetric errors. `accuracy` and `prevalence` are percentages."""

    votes_per_task: int
    accuracy: int
    task_count: int
    prevalence: int
    has_mixed_accuracy: bool = False  # uniform within ACCURACY_SPREAD of `accuracy` and the range of ACCURACIES
    has_pool: bool = False  # each task draws its raters from POOL_SIZE, instead of a fixed panel


GRID_AXES = (3, 5), ACCURACIES, (60, 150, 400, 1000), (5, 10, 20, 35, 50), (False, True), (False, True)


def simulate_grid_cell(cell, seed):
    """Returns the votes and the true labels."""
    rng = np.random.default_rng([seed, *cell])
    rater_count = POOL_SIZE if cell.has_pool else cell.votes_per_task
    spread = ACCURACY_SPREAD if cell.has_mixed_accuracy else 0
    min_accuracy = max(cell.accuracy - spread, min(ACCURACIES))
    max_accuracy = min(cell.accuracy + spread, max(ACCURACIES))
    accuracies = rng.uniform(min_accuracy, max_accuracy, rater_count) / 100
    truth = rng.random(cell.task_count) < cell.prevalence / 100
    item_indices = np.repeat(np.arange(cell.task_count), cell.votes_per_task)
    raters = rng.random((cell.task_count, rater_count)).argsort(1)[:, : cell.votes_per_task].ravel()
    is_correct = rng.random(len(raters)) < accuracies[raters]
    return create_vote_table(
        item_indices, raters, is_correct == truth[item_indices], np.zeros(cell.task_count, int)
    ), truth


def simulate_reference_crowd(image_count, seed):
    """Returns the votes and the true labels. Raters take turns, and an image gets 1.4 annotations on average."""
    rng = np.random.default_rng(seed)
    attribute_count = len(REFERENCE_PREVALENCES)
    attributes = np.tile(np.arange(attribute_count), image_count)
    truth = rng.random(len(attributes)) < REFERENCE_PREVALENCES[attributes]
    is_small = rng.random(len(attributes)) < SMALL_OBJECT_FRACTION
    annotation_images = np.repeat(np.arange(image_count), rng.choice([1, 2, 3], image_count, p=[0.7, 0.2, 0.1]))
    annotation_raters = np.resize(rng.permutation(len(REFERENCE_RATERS)), len(annotation_images))
    item_indices = (annotation_images[:, None] * attribute_count + np.arange(attribute_count)).ravel()
    raters = np.repeat(annotation_raters, attribute_count)
    false_negative_rates, small_object_rates, false_positive_rates = REFERENCE_RATERS[raters].T
    true_positive_rates = 1 - np.where(is_small[item_indices], small_object_rates, false_negative_rates)
    is_positive = rng.random(len(item_indices)) < np.where(
        truth[item_indices], true_positive_rates, false_positive_rates
    )
    return create_vote_table(item_indices, raters, is_positive, attributes), truth


def create_vote_table(item_indices, raters, is_positive, attributes):
    return VoteTable(
        item_indices=item_indices,
        raters=raters.astype(str),
        is_positive=is_positive,
        weights=np.ones(len(is_positive)),
        attributes=attributes.astype(str),
        is_targeted=np.zeros(len(attributes), bool),
    )


def score_rules(simulate, metric, seeds):
    """Returns the mean `metric` of the weighted rule and of the majority. An undecided label counts as negative."""
    scores = []
    for seed in seeds:
        votes, truth = simulate(seed)
        rater_model = fit_rater_model(votes)
        rules = (AggregationRule.WEIGHTED, AggregationRule.MAJORITY)
        predictions = [aggregate_votes(votes, rule, rater_model).probabilities > 0.5 for rule in rules]
        scores.append([metric(truth, predicted) for predicted in predictions])
    return np.mean(scores, axis=0)


def measure_accuracy_gain(cell, seeds):
    """Returns the weighted rule's accuracy minus the majority's, in percentage points."""
    weighted, majority = score_rules(partial(simulate_grid_cell, cell), compute_accuracy, seeds)
    return round(100 * (weighted - majority), 6)


def compute_accuracy(truth, predicted):
    return np.mean(truth == predicted)


def report_grid(seeds):
    cells = [GridCell(*values) for values in product(*GRID_AXES)]
    table = pd.DataFrame(cells)
    table["gain"] = [measure_accuracy_gain(cell, seeds) for cell in cells]
    print(table.groupby("task_count")["gain"].agg(["min", "mean", "max"]).round(2))
    print(table.nsmallest(5, "gain").round(2).to_string(index=False))
    print(f"{(table['gain'] < -1).sum()} of {len(table)} cells are more than one point below the majority")


def report_reference_crowd(seeds):
    print("images", "weighted", "majority", sep="\t")
    for image_count in (60, 200, 600):
        weighted, majority = score_rules(partial(simulate_reference_crowd, image_count), f1_score, seeds)
        print(image_count, f"{weighted:.3f}", f"{majority:.3f}", sep="\t")


def aggregate_with_hitl(path):
    return pd.Series({result.task: result.label for result in hitl.consensus(path)})


def aggregate_with_crowdkit(method_name, path):
    # Some of the methods call scikit-learn's check_is_fitted, which takes only its own estimators.
    base_class = getattr(import_module("crowdkit.aggregation"), method_name)
    method_class = type(method_name, (base_class, BaseEstimator), {})
    return method_class().fit_predict(pd.read_csv(path, dtype={"task": str}))


def measure_f1(directory, aggregate):
    """Returns NaN if the method does not converge on these votes."""
    truth = pd.read_csv(directory / "truth.csv", dtype={"task": str}, index_col="task")["truth"]
    try:
        return f1_score(truth, aggregate(directory / "labels.csv").reindex(truth.index).astype(int))
    except ValueError:
        return np.nan


def report_real_votes(directories):
    aggregators = {"hitl": aggregate_with_hitl}
    if find_spec("crowdkit"):
        aggregators |= {name: partial(aggregate_with_crowdkit, name) for name in METHODS}
    print("method", *(directory.name for directory in directories), "mean", "seconds", sep="\t")
    for name, aggregate in aggregators.items():
        start_time = time.perf_counter()
        scores = [measure_f1(directory, aggregate) for directory in directories]
        cells = [f"{score:.3f}" for score in (*scores, np.mean(scores))]
        print(name, *cells, f"{time.perf_counter() - start_time:.1f}", sep="\t", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directories", nargs="*", type=Path)
    parser.add_argument("--grid", action="store_true")
    parser.add_argument("--reference", action="store_true")
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    if not (arguments.directories or arguments.grid or arguments.reference):
        parser.error("expected a directory, --grid or --reference")
    seeds = range(arguments.first_seed, arguments.first_seed + SEED_COUNT)
    if arguments.directories:
        report_real_votes(arguments.directories)
    if arguments.reference:
        report_reference_crowd(seeds)
    if arguments.grid:
        report_grid(seeds)


if __name__ == "__main__":
    main()
