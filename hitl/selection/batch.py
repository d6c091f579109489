"""The result of a selection stage."""

from dataclasses import dataclass, field

from connectors.labelstudio.forms import Form
from hitl.context import WorkspaceContext
from hitl.labels.sensitivity import mark_open_tasks
from hitl.schemas.enums import TaskPurpose
from hitl.selection.gold_tasks import withdraw_expired_gold_tasks
from hitl.storage.database import Session
from hitl.storage.repositories.rows import update_rows
from hitl.storage.repositories.selection import reopen_tasks
from hitl.storage.tables import Image, Task


@dataclass(frozen=True)
class TaskBatch:
    """New tasks, and changes to earlier ones. `inclusion_probabilities` is keyed by task id."""

    tasks: list[Task]
    reopened_task_ids: list[int] = field(default_factory=list)
    inclusion_probabilities: dict[int, float] = field(default_factory=dict)

    def store(self, session: Session, context: WorkspaceContext, round_number: int) -> None:
        """Inserts the tasks in the order of their random keys, so that ids do not reveal test and gold tasks."""
        for task in sorted(self.tasks, key=lambda task: task.key):
            if session.get_one(Image, task.image_id).reported:
                continue
            task.round_number = round_number
            if task.purpose in (TaskPurpose.LABEL, TaskPurpose.TEST) and task.form != Form.REVIEW:
                task.required_annotation_count = context.settings.consensus.min_answers
            session.add(task)
        reopen_tasks(session, self.reopened_task_ids)
        probability_rows = [
            {"id": task_id, "inclusion_probability": probability}
            for task_id, probability in self.inclusion_probabilities.items()
        ]
        update_rows(session, Task, probability_rows)
        withdraw_expired_gold_tasks(session, round_number)
        mark_open_tasks(session, context.taxonomy)
