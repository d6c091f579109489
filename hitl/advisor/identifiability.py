"""Whether a person can be identified: each attribute has a weight, and the detected ones must sum to at least 1."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import LinearConstraint, milp, minimize
from scipy.special import expit, log_expit

from connectors.labelstudio.results import ParsedAnnotation
from hitl.schemas.advisor import Identifiability
from hitl.taxonomy import Attribute
from hitl.taxonomy.mapping import list_part_ids
from training.common.types import FloatArray

DEFAULT_PRIOR_WEIGHT = 0.1
PRIOR_STD = 0.2
LOGIT_SCALE = 6.0

_IDS_BY_PRIOR_WEIGHT = {
    1.2: "face_complete face_partial fingerprint full_name signature phone_number email username home_address_complete "
    "licence_plate_complete national_id credit_card passport drivers_licence student_id mail",
    0.6: "tattoo first_name last_name birth_date birth_place home_address_partial licence_plate_partial ticket "
    "medical_history email_content online_conversation education_history",
    0.3: "age gender race physical_disability handwriting receipt occupation location_complete location_partial "
    "date_time landmark nationality vehicle_ownership",
}
_PRIOR_WEIGHT_BY_ID = {part_id: weight for weight, ids in _IDS_BY_PRIOR_WEIGHT.items() for part_id in ids.split()}


def fit_identity_weights(attributes: Sequence[Attribute], annotations: Sequence[ParsedAnnotation]) -> dict[str, float]:
    """Returns weights by attribute id: a logistic regression on GDPR judgments, with a Gaussian prior."""
    ids = [attribute.id for attribute in attributes]
    priors = np.array([_get_prior_weight(attribute) for attribute in attributes])
    all_examples = [example for annotation in annotations for example in _extract_examples(annotation)]
    examples = [(present_ids, is_identifiable) for present_ids, is_identifiable in all_examples if present_ids]
    if not examples:
        return dict(zip(ids, priors.tolist(), strict=True))
    presence = np.array([[name in present_ids for name in ids] for present_ids, _ in examples], np.float64)
    signed_scales = np.array([LOGIT_SCALE if is_identifiable else -LOGIT_SCALE for _, is_identifiable in examples])

    def compute_loss_and_gradient(weights: FloatArray) -> tuple[float, FloatArray]:
        margins = signed_scales * (presence @ weights - 1)
        deviations = (weights - priors) / PRIOR_STD
        loss = deviations @ deviations / 2 - log_expit(margins).sum()
        gradient = deviations / PRIOR_STD - (signed_scales * expit(-margins)) @ presence
        return loss, gradient

    solution = minimize(compute_loss_and_gradient, priors, jac=True, bounds=[(0, None)] * len(ids))
    return dict(zip(ids, solution.x.tolist(), strict=True))


def assess_identifiability(
    weight_by_id: Mapping[str, float], detected_ids: Sequence[str], region_attribute_ids: Sequence[str]
) -> Identifiability:
    """Finds the fewest regions to redact by integer programming. An attribute is removed only with all its regions."""
    contributing_ids = [attribute_id for attribute_id in detected_ids if weight_by_id.get(attribute_id)]
    contributing_ids.sort(key=lambda attribute_id: -weight_by_id[attribute_id])
    weights = np.array([weight_by_id[attribute_id] for attribute_id in contributing_ids])
    if weights.sum() < 1:
        return Identifiability(False, contributing_ids, [])
    region_counts = np.array([region_attribute_ids.count(attribute_id) for attribute_id in contributing_ids])
    costs = region_counts - weights / 100  # a tie goes to the higher weight
    min_removed_weight = LinearConstraint([weights], lb=weights.sum() - 1 + 1e-4)
    solution = milp(costs, constraints=min_removed_weight, integrality=1, bounds=(0, region_counts > 0))
    if not solution.success:
        return Identifiability(True, contributing_ids, None)
    removed_ids = {name for name, value in zip(contributing_ids, solution.x, strict=True) if value > 0.5}
    region_indices = [index for index, name in enumerate(region_attribute_ids) if name in removed_ids]
    return Identifiability(True, contributing_ids, region_indices)


def _get_prior_weight(attribute: Attribute) -> float:
    weights = [_PRIOR_WEIGHT_BY_ID.get(part_id, DEFAULT_PRIOR_WEIGHT) for part_id in list_part_ids(attribute)]
    return max(weights, default=DEFAULT_PRIOR_WEIGHT)


def _extract_examples(annotation: ParsedAnnotation) -> list[tuple[set[str], bool]]:
    """Returns sets of attribute ids, each with whether the rater judged that it identifies a person."""
    present_ids = {attribute_id for attribute_id, is_present in annotation.votes.items() if is_present}
    if annotation.personal_data is False:
        return [(present_ids, False)]
    identifying_ids = set(annotation.identifying)
    examples = [(identifying_ids, True)]
    if annotation.still_identifiable is not None:
        examples.append((present_ids - identifying_ids, annotation.still_identifiable))
    return examples
