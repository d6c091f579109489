"""A model's metrics on test images, weighted by inverse inclusion probability. Importing this module loads no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from hitl.schemas.results import AttributeMetrics, EvaluationMetrics
from hitl.storage.database import Session
from hitl.storage.repositories.labels import load_label_matrix, load_test_weights
from hitl.storage.repositories.predictions import PredictionMatrix
from training.common.types import FloatArray, Labels, Scores
from training.evaluation.metrics import (
    compute_calibration_errors,
    compute_jaccard_index,
    compute_nan_mean,
    compute_precision_recall,
)
from training.evaluation.sampling import AveragePrecisionEstimate, estimate_average_precisions


@dataclass(frozen=True)
class EvaluationSet:
    """The arrays have shape (images, outputs). The outputs are the attributes, then personal data."""

    outputs: list[str]
    labels: Labels
    scores: Scores
    weights: FloatArray

    @classmethod
    def from_scores(cls, session: Session, image_ids: list[int], outputs: list[str], scores: Scores) -> Self:
        labels = load_label_matrix(session, image_ids, outputs)
        return cls(outputs, labels, scores, load_test_weights(session, image_ids, outputs))

    @classmethod
    def from_predictions(cls, session: Session, predictions: PredictionMatrix) -> Self:
        weights = load_test_weights(session, predictions.image_ids.tolist(), predictions.attributes)
        return cls(predictions.attributes, predictions.labels, predictions.scores, weights)

    def estimate_average_precisions(self) -> dict[str, AveragePrecisionEstimate]:
        """Omits the outputs that have too few labels."""
        estimates = estimate_average_precisions(self.labels, self.scores, self.weights)
        return {name: estimate for name, estimate in zip(self.outputs, estimates, strict=True) if estimate}

    def compute_attribute_metrics(self, thresholds: FloatArray) -> dict[str, AttributeMetrics]:
        """Omits the outputs that have too few labels."""
        precisions, recalls = compute_precision_recall(self.labels, self.scores >= thresholds, self.weights)
        calibration_errors = compute_calibration_errors(self.labels, self.scores, self.weights)
        metrics_by_name = {}
        for name, estimate in self.estimate_average_precisions().items():
            column = self.outputs.index(name)
            metrics_by_name[name] = AttributeMetrics(
                ap=estimate.ap,
                interval=estimate.interval,
                split_interval=estimate.split_interval,
                precision=float(precisions[column]),
                recall=float(recalls[column]),
                calibration_error=float(calibration_errors[column]),
            )
        return metrics_by_name

    def summarize(self, thresholds: FloatArray) -> EvaluationMetrics:
        """Averages over the attributes, without the last output, personal data."""
        metrics_by_name = self.compute_attribute_metrics(thresholds)
        metrics_by_name.pop(self.outputs[-1], None)
        all_metrics = metrics_by_name.values()
        predicted = self.scores >= thresholds
        return EvaluationMetrics(
            map=compute_nan_mean([metrics.ap for metrics in all_metrics]),
            precision=compute_nan_mean([metrics.precision for metrics in all_metrics]),
            recall=compute_nan_mean([metrics.recall for metrics in all_metrics]),
            calibration_error=compute_nan_mean([metrics.calibration_error for metrics in all_metrics]),
            jaccard=compute_jaccard_index(self.labels[:, :-1], predicted[:, :-1], self.weights[:, :-1]),
            attributes=metrics_by_name,
        )


def serialize_metrics(metrics: EvaluationMetrics) -> dict[str, Any]:
    """Returns the value of `ModelVersion.test_metrics`."""
    return {
        "map": metrics.map,
        "precision": metrics.precision,
        "recall": metrics.recall,
        "calibration_error": metrics.calibration_error,
        "jaccard": metrics.jaccard,
        "attributes": {name: _serialize_attribute_metrics(values) for name, values in metrics.attributes.items()},
    }


def deserialize_metrics(stored: Mapping[str, Any]) -> EvaluationMetrics:
    return EvaluationMetrics(
        map=stored["map"],
        precision=stored["precision"],
        recall=stored["recall"],
        calibration_error=stored["calibration_error"],
        jaccard=stored["jaccard"],
        attributes={name: _deserialize_attribute_metrics(values) for name, values in stored["attributes"].items()},
    )


def get_stored_map(stored: Mapping[str, Any]) -> float | None:
    """Returns the mAP of `ModelVersion.test_metrics`."""
    mean_average_precision: float | None = stored["map"]
    return mean_average_precision


def _serialize_attribute_metrics(metrics: AttributeMetrics) -> dict[str, Any]:
    return {
        "ap": metrics.ap,
        "interval": metrics.interval,
        "split_interval": metrics.split_interval,
        "precision": metrics.precision,
        "recall": metrics.recall,
        "calibration_error": metrics.calibration_error,
    }


def _deserialize_attribute_metrics(stored: Mapping[str, Any]) -> AttributeMetrics:
    return AttributeMetrics(
        ap=stored["ap"],
        interval=_deserialize_interval(stored["interval"]),
        split_interval=_deserialize_interval(stored["split_interval"]),
        precision=stored["precision"],
        recall=stored["recall"],
        calibration_error=stored["calibration_error"],
    )


def _deserialize_interval(bounds: list[float] | None) -> tuple[float, float] | None:
    return (float(bounds[0]), float(bounds[1])) if bounds else None
