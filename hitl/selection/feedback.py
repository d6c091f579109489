"""How the error analysis and the saliency ratings affect the next selection."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hitl.context import WorkspaceContext
from hitl.diagnostics.findings import PoolFindings
from hitl.diagnostics.responses import load_responses
from hitl.diagnostics.saliency_ratings import group_ratings_by_attribute
from hitl.schemas.verdicts import Verdict
from hitl.storage.database import Session
from hitl.storage.repositories.predictions import PredictionMatrix
from hitl.storage.tables import ActiveModel
from training.common.types import BoolArray, FloatArray

# Weaknesses that the scores show already raise an attribute's class weight.
WEIGHT_BY_VERDICT = {Verdict.WRONG_EVIDENCE: 3.0, Verdict.LABELS_SWAPPED: 2.0, Verdict.RATER_DISAGREEMENT: 0.3}
LOCALIZATION_VERDICTS = (Verdict.WRONG_EVIDENCE, Verdict.PARTIAL_COVERAGE, Verdict.EXCESS_COVERAGE)


@dataclass(frozen=True)
class DiagnosticFeedback:
    """The first two fields are indexed by attribute. The others have shape (images, attributes).

    Attributes:
        mislocalized: A rater gave the saliency map the rating 0.
        has_spurious_feature: The image shows the attribute's spurious feature.
        label_swapped: The label appears to be swapped with another attribute's.
    """

    attribute_weights: FloatArray
    needs_boxes: BoolArray
    mislocalized: BoolArray
    has_spurious_feature: BoolArray
    label_swapped: BoolArray

    @classmethod
    def load(cls, session: Session, context: WorkspaceContext, pool: PredictionMatrix) -> Self:
        """Returns neutral feedback until the active model's errors have been analyzed."""
        feedback = cls(
            attribute_weights=np.ones(len(pool.attributes)),
            needs_boxes=np.zeros(len(pool.attributes), bool),
            mislocalized=np.zeros(pool.labels.shape, bool),
            has_spurious_feature=np.zeros(pool.labels.shape, bool),
            label_swapped=np.zeros(pool.labels.shape, bool),
        )
        active_model = session.get(ActiveModel, 1)
        if not active_model or not active_model.analysis_signature:
            return feedback
        responses = load_responses(session)
        findings = PoolFindings(session, context, pool, responses)
        ratings_by_attribute = group_ratings_by_attribute(responses)
        for column, (attribute, result) in enumerate(zip(pool.attributes, findings.list_verdicts(), strict=True)):
            feedback.attribute_weights[column] = WEIGHT_BY_VERDICT.get(result.verdict, 1)
            feedback.needs_boxes[column] = result.verdict in LOCALIZATION_VERDICTS

            ratings = ratings_by_attribute[attribute]
            mislocalized_ids = [rating.task.image_id for rating in ratings if rating.annotation.coverage == 0]
            feedback.mislocalized[:, column] = np.isin(pool.image_ids, mislocalized_ids)

            records = findings.records_by_attribute[attribute]
            spurious_ids = [record.image_id for record in records if record.spurious_feature]
            feedback.has_spurious_feature[:, column] = np.isin(pool.image_ids, spurious_ids)

            if label_swap := findings.label_swaps.get(column):
                swapped_ids = findings.get_image_ids(label_swap.swapped_rows)
                feedback.label_swapped[:, column] = np.isin(pool.image_ids, swapped_ids)
        return feedback
