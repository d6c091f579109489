"""SQL conditions that several repositories share."""

from sqlalchemy import union
from sqlmodel import col, exists, select

from hitl.schemas.enums import TaskPurpose
from hitl.storage.tables import Annotation, Image, Label, Rater, SourceFile, Task

# On images.
HAS_LABEL = exists().where(col(Label.image_id) == Image.id)
HAS_LABEL_OR_TASK = col(Image.id).in_(union(select(Label.image_id), select(Task.image_id)))
HAS_FILE = exists().where(col(SourceFile.image_id) == Image.id).correlate(Image)

# On source files.
IS_UNREAD = col(SourceFile.image_id).is_(None) & col(SourceFile.error).is_(None)

# On tasks.
IS_ORDINARY = col(Task.purpose).in_([TaskPurpose.LABEL, TaskPurpose.TEST])
CASTS_VOTES = col(Task.purpose).in_([TaskPurpose.LABEL, TaskPurpose.TEST, TaskPurpose.STUDY])
IS_OPEN = (col(Task.valid_annotation_count) < Task.required_annotation_count) & ~col(Task.withdrawn)
HAS_ANNOTATION = exists().where(col(Annotation.task_id) == Task.id).correlate(Task)
_TASK_HAS_FILE = exists().where(col(SourceFile.image_id) == Task.image_id).correlate(Task)
# An unsent task whose file is unavailable stays stored, and counts against no queue or budget.
IS_DELIVERABLE = col(Task.remote_id).is_not(None) | _TASK_HAS_FILE
IS_WAITING = IS_OPEN & IS_DELIVERABLE & ~HAS_ANNOTATION

# On annotations. The second needs their tasks and raters joined.
IS_VALID = col(Annotation.invalid_reason).is_(None)
IS_COUNTED_VOTE = IS_VALID & col(Rater.ban_reason).is_(None) & CASTS_VOTES
