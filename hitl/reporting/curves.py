"""Precision-recall and calibration curves of one attribute."""

from hitl.inference.evaluation import EvaluationSet
from hitl.schemas.dashboard import Curves
from training.evaluation.curves import compute_calibration_curve, compute_precision_recall_curve


def compute_curves(test_set: EvaluationSet, column: int) -> Curves:
    labels, scores, weights = test_set.labels[:, column], test_set.scores[:, column], test_set.weights[:, column]
    return Curves(
        precision=compute_precision_recall_curve(labels, scores, weights),
        calibration=compute_calibration_curve(labels, scores, weights),
    )
