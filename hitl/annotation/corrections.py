"""The changes that the lead makes from the dashboard: corrected labels, and quick checks on chosen images."""

from collections.abc import Sequence

from connectors.labelstudio.client import RemoteAnnotation
from connectors.labelstudio.forms import QUICK_CHECK_SIZE, Form
from connectors.labelstudio.results import ParsedAnnotation
from connectors.labelstudio.scripted_rater import build_result
from hitl.annotation.collector import process_new_annotations, record_annotation
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError, NotFoundError
from hitl.labels.derivation import REVIEW_ORIGIN
from hitl.labels.sensitivity import find_sensitive_images
from hitl.raters.accounts import BUILT_IN_SERVER, LEAD_USER_ID, appoint_lead
from hitl.schemas.enums import Split, TaskPurpose
from hitl.storage.database import Session
from hitl.storage.repositories.annotations import (
    list_image_labels,
    list_open_ordinary_tasks,
    list_open_tasks,
    load_image_scores,
)
from hitl.storage.repositories.raters import find_first_lead
from hitl.storage.repositories.rounds import get_latest_round
from hitl.storage.tables import Image, Label, Task, utc_now
from hitl.taxonomy import Taxonomy

MAX_IMAGE_COUNT = 500  # per call of `create_quick_checks`
CORRECTION_REASON = "corrected on the dashboard"

_MAX_IMAGE_ID = 2**31 - 1  # the range of PostgreSQL's integer


def get_image(session: Session, image_id: int) -> Image:
    """Raises `NotFoundError` for an unknown id, which may come from a request."""
    image = session.get(Image, image_id) if 0 < image_id <= _MAX_IMAGE_ID else None
    if image is None:
        raise NotFoundError(f"Unknown image {image_id}. It may have been erased.")
    return image


def correct_label(
    session: Session, context: WorkspaceContext, image_id: int, attribute_name: str, present: bool
) -> None:
    """Stores the correction as a review by the lead, which decides the label. Other annotations stay stored."""
    attribute_id = context.taxonomy[attribute_name].id
    is_test_image = get_image(session, image_id).split == Split.TEST
    open_reviews = list_open_tasks(session, image_id, Form.REVIEW)
    is_under_review = any(attribute_id in review.attributes for review in open_reviews)
    if is_test_image and not is_under_review and not session.get(Label, (image_id, attribute_id)):
        raise HitlError(
            f"Test image {image_id} has no label for '{attribute_id}' to correct. "
            "A manually selected test label would bias the metrics."
        )
    task = Task(
        image_id=image_id,
        form=Form.REVIEW,
        purpose=TaskPurpose.TEST if is_test_image else TaskPurpose.LABEL,
        attributes=[attribute_id],
        reason=CORRECTION_REASON,
        withdrawn=True,
    )
    session.add(task)
    session.flush()
    result = build_result(Form.REVIEW, [attribute_id], ParsedAnnotation({attribute_id: present}))
    annotation = RemoteAnnotation(
        id=0, author_id=0, editor_id=None, skipped=False, result=result, duration_seconds=None, updated_at=utc_now()
    )
    lead = find_first_lead(session) or appoint_lead(session, BUILT_IN_SERVER, LEAD_USER_ID)
    record_annotation(session, task, lead, annotation)
    process_new_annotations(session, context, [image_id], rater_ids=[])
    reviewed_ids = {label.attribute for label in list_image_labels(session, image_id) if label.origin == REVIEW_ORIGIN}
    for review in open_reviews:
        review.withdrawn = reviewed_ids.issuperset(review.attributes)


def create_quick_checks(
    session: Session, context: WorkspaceContext, image_ids: Sequence[int], attribute_names: Sequence[str], reason: str
) -> int:
    """Creates at most one quick check per pool image, and returns their number.

    Args:
        attribute_names: If empty, each image gets its highest-scoring unlabeled attributes.
    """
    requested_ids = [context.taxonomy[name].id for name in attribute_names]
    if len(requested_ids) > QUICK_CHECK_SIZE:
        raise HitlError(f"A quick check takes at most {QUICK_CHECK_SIZE} attributes, got {len(requested_ids)}.")
    if len(image_ids) > MAX_IMAGE_COUNT:
        raise HitlError(f"At most {MAX_IMAGE_COUNT} images can be sent at once, got {len(image_ids)}.")
    latest_round = get_latest_round(session)
    created_count = 0
    for image_id in dict.fromkeys(image_ids):
        image = get_image(session, image_id)
        if image.split == Split.TEST:
            raise HitlError(f"Image {image_id} is a test image. Those are sampled at random, to keep metrics unbiased.")
        attribute_ids = _select_attributes(session, context.taxonomy, image_id, requested_ids)
        if not attribute_ids or image.reported:
            continue
        task = Task(
            image_id=image_id,
            round_number=latest_round.number if latest_round else None,
            form=Form.QUICK_CHECK,
            attributes=attribute_ids,
            reason=reason,
            required_annotation_count=context.settings.consensus.min_answers,
            sensitive=find_sensitive_images(session, context.taxonomy, [image_id]).item(),
        )
        session.add(task)
        created_count += 1
    return created_count


def _select_attributes(session: Session, taxonomy: Taxonomy, image_id: int, requested_ids: Sequence[str]) -> list[str]:
    """Returns, in taxonomy order, candidates that have neither a label nor an open task."""
    excluded_ids = {label.attribute for label in list_image_labels(session, image_id)}
    for task in list_open_ordinary_tasks(session, image_id):
        excluded_ids.update(task.attributes)
    scores = load_image_scores(session, image_id)
    candidate_ids = requested_ids or sorted(taxonomy.ids, key=lambda attribute_id: -scores.get(attribute_id, 0))
    selected_ids = [attribute_id for attribute_id in candidate_ids if attribute_id not in excluded_ids]
    return sorted(selected_ids[:QUICK_CHECK_SIZE], key=taxonomy.ids.index)
