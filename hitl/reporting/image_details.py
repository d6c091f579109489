"""Everything that is stored about one image."""

from hitl.annotation.corrections import get_image
from hitl.labels.parsing import parse_annotation
from hitl.schemas.dashboard import AnnotationDetails, ImageDetails, LabelDetails, TaskDetails
from hitl.storage.database import Session
from hitl.storage.repositories import reporting
from hitl.storage.repositories.annotations import list_image_labels, load_image_scores
from hitl.storage.repositories.source_files import list_image_paths
from hitl.storage.tables import Task


def get_image_details(session: Session, image_id: int) -> ImageDetails:
    """Raises `NotFoundError` for an unknown `image_id`."""
    image = get_image(session, image_id)
    return ImageDetails(
        id=image.id,
        hash=image.content_hash,
        paths=list_image_paths(session, image_id),
        width=image.width,
        height=image.height,
        split=image.split,
        reported=image.reported,
        scores=load_image_scores(session, image_id),
        labels={
            label.attribute: LabelDetails(label.present, label.boxes, label.origin, label.probability)
            for label in list_image_labels(session, image_id)
        },
        tasks=[_describe_task(session, task) for task in reporting.list_image_tasks(session, image_id)],
    )


def _describe_task(session: Session, task: Task) -> TaskDetails:
    annotations = [
        AnnotationDetails(
            rater=rater.name,
            counts=not rater.ban_reason,
            at=annotation.submitted_at,
            seconds=annotation.duration_seconds,
            problem=annotation.invalid_reason,
            reply=None if annotation.invalid_reason else parse_annotation(task, annotation.result),
        )
        for annotation, rater in reporting.list_task_annotations(session, task.id)
    ]
    is_open = task.valid_annotation_count < task.required_annotation_count and not task.withdrawn
    return TaskDetails(task.form, task.round_number, task.reason, task.attributes, is_open, annotations)
