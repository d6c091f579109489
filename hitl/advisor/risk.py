"""Computes an image's privacy risk for one profile."""

from collections.abc import Sequence

from connectors.media.images import ImageSource
from connectors.media.metadata import find_personal_fields
from hitl.advisor.profiles import ProfileSet
from hitl.advisor.risk_head import fit_risk_head
from hitl.inference.classifier import Classifier
from hitl.schemas.advisor import IMAGE_SOURCE, RiskMethod, RiskReason
from hitl.storage.database import Database
from training.common.types import Scores
from training.evaluation.risk import compute_ap_pr_risk
from training.features.types import Features


class RiskPredictor:
    """For `RiskMethod.PR_CNN`, the constructor fits the risk head to `profile`."""

    def __init__(self, database: Database, classifier: Classifier, profile: ProfileSet, method: RiskMethod) -> None:
        self._attribute_ids = classifier.attributes
        self._profile = profile
        self._ratings = profile.select_ratings(classifier.attributes)
        self._head = fit_risk_head(database, classifier, self._ratings) if method == RiskMethod.PR_CNN else None

    def predict_risk(
        self, source: ImageSource, features: Features, scores: Scores, detected_ids: Sequence[str]
    ) -> tuple[float, list[RiskReason]]:
        """Returns the risk, from 0.5 to 5, and its reasons by descending risk. A metadata field has probability 1.

        Args:
            scores: One image's probabilities, by the classifier's attributes.
        """
        if self._head:
            risks = self._head.predict(features.pooled, scores[None])
        else:
            risks = compute_ap_pr_risk(scores[None], self._ratings)
        image_reasons = [
            self._create_reason(attribute_id, IMAGE_SOURCE, float(scores[self._attribute_ids.index(attribute_id)]))
            for attribute_id in detected_ids
        ]
        metadata_reasons = [
            self._create_reason(attribute_id, field_name, 1.0)
            for field_name, attribute_id in find_personal_fields(source).items()
        ]
        risk = max([float(risks[0, 0]), *(reason.risk for reason in metadata_reasons)])
        return risk, sorted(image_reasons + metadata_reasons, key=lambda reason: -reason.risk)

    def _create_reason(self, attribute_id: str, source: str, probability: float) -> RiskReason:
        rating = self._profile.get_rating(attribute_id)
        return RiskReason(attribute_id, source, probability, rating, probability * rating)
