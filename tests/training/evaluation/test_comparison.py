import numpy as np
from scipy.special import expit

from training.evaluation.comparison import align_fold_logits, compare_models


def make_model_scores(seed, first_separation, second_separation):
    """Returns labels for 30 attributes, and two models' scores. A separation is the distance between class means."""
    rng = np.random.default_rng(seed)
    labels = (rng.random((400, 30)) < 0.1).astype(np.int8)
    first_scores = rng.normal(size=labels.shape) + first_separation * labels
    second_scores = rng.normal(size=labels.shape) + second_separation * labels
    return labels, first_scores, second_scores


def test_compare_models_rarely_reports_difference_between_equal_models():
    results = [compare_models(*make_model_scores(seed, 2, 2)) for seed in range(20)]
    assert sum(result.is_significantly_worse for result in results) <= 3
    assert sum(result.is_significantly_better for result in results) <= 2


def test_compare_models_detects_difference_in_both_directions():
    labels, weak_scores, strong_scores = make_model_scores(0, 1.5, 2)
    assert compare_models(labels, weak_scores, strong_scores).is_significantly_better
    assert compare_models(labels, strong_scores, weak_scores).is_significantly_worse


def test_compare_models_rejects_one_regressed_attribute_despite_map_gain():
    labels, old_scores, new_scores = make_model_scores(0, 2, 2.5)
    new_scores[:, 7] = 0
    result = compare_models(labels, old_scores, new_scores)
    assert result.map_gain > 0
    assert result.regressed_columns == [7]
    assert result.is_significantly_worse
    assert not result.is_significantly_better


def test_align_fold_logits_removes_per_fold_offsets():
    rng = np.random.default_rng(0)
    folds = np.array_split(np.arange(300), 3)
    labels = (rng.random((300, 1)) < np.repeat([0.6, 0.3, 0.1], 100)[:, None]).astype(np.int8)
    logits = 2 * labels + rng.normal(size=labels.shape)
    old_scores = expit(logits)
    new_scores = expit(logits + np.repeat([-1, 0, 1], 100)[:, None])
    assert compare_models(labels, old_scores, new_scores).is_significantly_worse
    assert abs(compare_models(labels, *align_fold_logits(labels, old_scores, new_scores, folds)).map_gain) < 1e-3
