"""Plans the thesis's experiment: fixed sets of ten images that cover every attribute, with three raters per set."""

import numpy as np

from connectors.labelstudio.forms import RELABELING_SIZE, Form
from hitl.core.errors import HitlError
from hitl.labels.sensitivity import find_sensitive_images
from hitl.raters.campaigns import RATERS_PER_STUDY_SET
from hitl.schemas.enums import Split, TaskPurpose
from hitl.storage.database import Session
from hitl.storage.repositories.labels import list_labeled_images, load_label_matrix
from hitl.storage.repositories.selection import list_undisplayable_image_ids
from hitl.storage.tables import Task
from hitl.taxonomy import Taxonomy
from training.common.types import BoolArray, IndexArray

STUDY_SET_SIZE = 10


def plan_study(
    session: Session, taxonomy: Taxonomy, set_count: int, include_sensitive: bool, seed: int
) -> tuple[list[Task], list[list[str]]]:
    """Returns the tasks, and for each set the attributes that it does not cover. Only labeled pool images are used."""
    attributes = taxonomy.ids
    if len(attributes) > RELABELING_SIZE:
        raise HitlError(
            f"A study shows all attributes on one form, which holds at most {RELABELING_SIZE}. "
            f"This taxonomy has {len(attributes)}."
        )
    image_ids = _shuffle_candidate_images(session, seed)
    is_present = load_label_matrix(session, image_ids, attributes) == 1
    is_sensitive = find_sensitive_images(session, taxonomy, image_ids)
    is_eligible = is_present.any(1)
    if not include_sensitive:
        is_eligible &= ~is_sensitive
    unused_rows = np.flatnonzero(is_eligible)
    if len(unused_rows) < set_count * STUDY_SET_SIZE:
        raise HitlError(
            f"{set_count} sets require {set_count * STUDY_SET_SIZE} pool images with an attribute labelled present, "
            f"and {len(unused_rows)} can be shown. Label more images, or request fewer sets. "
            "Images count as sensitive until `hitl train` has scored them."
        )
    tasks = []
    uncovered_attributes = []
    for set_number in range(1, set_count + 1):
        rows = unused_rows[_solve_maximum_coverage(is_present[unused_rows], STUDY_SET_SIZE)]
        unused_rows = unused_rows[~np.isin(unused_rows, rows)]
        uncovered_attributes.append([attributes[column] for column in np.flatnonzero(~is_present[rows].any(0))])
        tasks += [
            Task(
                image_id=image_ids[row],
                form=Form.STUDY,
                purpose=TaskPurpose.STUDY,
                attributes=attributes,
                reason=f"set {set_number} of a study",
                required_annotation_count=RATERS_PER_STUDY_SET,
                sensitive=bool(is_sensitive[row]),
                study_set=set_number,
            )
            for row in rows
        ]
    return tasks, uncovered_attributes


def _shuffle_candidate_images(session: Session, seed: int) -> list[int]:
    """Returns the id of one displayable, labeled pool image per duplicate group."""
    undisplayable_ids = set(list_undisplayable_image_ids(session))
    images = [image for image in list_labeled_images(session, Split.POOL) if image.id not in undisplayable_ids]
    image_id_by_group = {image.duplicate_group: image.id for image in images}
    image_ids = np.array(sorted(image_id_by_group.values()), np.int64)
    return list(np.random.default_rng(seed).permutation(image_ids).tolist())


def _solve_maximum_coverage(is_present: BoolArray, size: int) -> IndexArray:
    """Returns `size` rows: the fewest that cover the most attributes, padded with rows of common attributes.

    Args:
        is_present: Has shape (images, attributes).
    """
    from scipy.optimize import LinearConstraint, milp  # slow to import, and every `hitl raters` command loads this file

    patterns, first_rows = np.unique(is_present, axis=0, return_index=True)
    pattern_count, attribute_count = patterns.shape
    # There is one binary variable per pattern (it is selected), and then one per attribute (it is covered).
    coverage_constraint = LinearConstraint(np.hstack([-patterns.T.astype(float), np.eye(attribute_count)]), ub=0)
    size_constraint = LinearConstraint([[1] * pattern_count + [0] * attribute_count], ub=size)
    costs = [1] * pattern_count + [-size - 1] * attribute_count
    solution = milp(costs, constraints=[coverage_constraint, size_constraint], integrality=1, bounds=(0, 1))
    covering_rows = first_rows[solution.x[:pattern_count] > 0.5]
    is_rare_attribute = is_present.sum(0) < len(is_present) / size
    has_rare_attribute = (is_present & is_rare_attribute).any(1)  # such rows are saved for the other sets
    padding_rows = [row for row in np.argsort(has_rare_attribute, kind="stable") if row not in covering_rows]
    return np.sort([*covering_rows, *padding_rows[: size - len(covering_rows)]])
