"""Evaluates risk predictions on the labeled test images."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hitl.advisor.profiles import load_profiles, load_single_profile
from hitl.advisor.risk_head import MIN_TRAINING_IMAGE_COUNT, fit_risk_head, load_labeled_split
from hitl.context import WorkspaceContext
from hitl.inference.classifier import Classifier
from hitl.schemas.advisor import FilterMetrics, RateEstimate, RiskMethod, RiskMetrics
from hitl.schemas.enums import Split
from hitl.storage.repositories.labels import load_test_weights
from training.common.types import UNKNOWN, BoolArray, FloatArray
from training.evaluation.metrics import compute_average_precisions, compute_nan_mean
from training.evaluation.risk import compute_ap_pr_risk
from training.evaluation.sampling import compute_wilson_interval

RISK_LEVELS = (1, 2, 3, 4)


class RiskEvaluator:
    def __init__(self, context: WorkspaceContext, classifier: Classifier) -> None:
        self._context = context
        self._classifier = classifier
        self.test_set = load_labeled_split(context.database, classifier, Split.TEST)
        with context.database.read_transaction() as session:
            self._weights = load_test_weights(session, self.test_set.image_ids, classifier.attributes).max(1)

    def predict_risks(self, ratings: FloatArray, mask: BoolArray | None = None) -> dict[RiskMethod, FloatArray]:
        """Returns risks of shape (images, profiles), for each method that has enough training data.

        Args:
            ratings: Shape (profiles, attributes).
            mask: Shape (images, attributes). A score outside it counts as 0.
        """
        scores = self.test_set.scores if mask is None else np.where(mask, self.test_set.scores, 0)
        risks = {RiskMethod.AP_PR: compute_ap_pr_risk(scores, ratings)}
        if len(self._classifier.training_metadata.image_ids) >= MIN_TRAINING_IMAGE_COUNT:
            head = fit_risk_head(self._context.database, self._classifier, ratings)
            risks[RiskMethod.PR_CNN] = head.predict(self.test_set.pooled, scores)
        return risks

    def evaluate_profiles(self, reference: str | Path) -> Iterator[RiskMetrics]:
        """Uses each image's known labels only. Quartiles are by ascending mean rating of the profiles."""
        labels = self.test_set.labels
        ratings = load_profiles(self._context, reference).select_ratings(self._classifier.attributes)
        true_risks = compute_ap_pr_risk(labels == 1, ratings)
        order = np.argsort(ratings.mean(1), kind="stable")
        profile_groups = {"all": order}
        if len(order) >= 4:
            for number, indices in enumerate(np.array_split(order, 4), start=1):
                profile_groups[f"quartile {number}"] = indices
        for method, risks in self.predict_risks(ratings, labels != UNKNOWN).items():
            for group_name, indices in profile_groups.items():
                errors = np.abs(risks - true_risks)[:, indices].mean(1)
                l1_error = float(np.average(errors, weights=self._weights))
                map_by_level = compute_map_by_level(true_risks[:, indices], risks[:, indices], self._weights)
                yield RiskMetrics(method.value, group_name, len(true_risks), l1_error, map_by_level)

    def evaluate_filter(self, profile: str | Path, threshold: float) -> FilterMetrics:
        """An image is sensitive if an attribute rated above `threshold` is present, and harmless if all are absent."""
        labels = self.test_set.labels
        ratings = load_single_profile(self._context, profile).select_ratings(self._classifier.attributes)
        is_flagged = compute_ap_pr_risk(self.test_set.scores, ratings)[:, 0] > threshold
        has_labels = (labels != UNKNOWN).any(0)
        sensitive_labels = labels[:, (ratings[0] > threshold) & has_labels]
        return FilterMetrics(
            threshold,
            sensitive_missed=self._estimate_rate(~is_flagged, population=(sensitive_labels == 1).any(1)),
            harmless_flagged=self._estimate_rate(is_flagged, population=(sensitive_labels == 0).all(1)),
        )

    def _estimate_rate(self, is_event: BoolArray, population: BoolArray) -> RateEstimate:
        if not population.any():
            return RateEstimate(0, 0, None, None)
        weights = self._weights[population]
        rate = float(np.average(is_event[population], weights=weights))
        inverse_effective_count = (weights**2).sum() / weights.sum() ** 2
        low, high = compute_wilson_interval(rate, inverse_effective_count).tolist()
        return RateEstimate(int(is_event[population].sum()), len(weights), rate, (low, high))


def compute_map_by_level(true_risks: FloatArray, risks: FloatArray, weights: FloatArray) -> dict[str, float | None]:
    """Returns the mean AP over columns, where the positives are the rows with a true risk of at least each level."""
    scores = risks.astype(np.float32)
    map_by_level = {}
    for level in RISK_LEVELS:
        labels = (true_risks >= level).astype(np.int8)
        map_by_level[f"{level}+"] = compute_nan_mean(compute_average_precisions(labels, scores, weights[None])[0])
    return map_by_level
