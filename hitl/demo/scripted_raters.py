"""Scripted raters, who annotate from ground-truth labels through the real server."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from connectors.formats import LabeledImage
from connectors.labelstudio.client import TASK_KEY_FIELD
from connectors.labelstudio.forms import TEAM_FORMS, Form
from connectors.labelstudio.results import ParsedAnnotation
from connectors.labelstudio.scripted_rater import ScriptedRater, build_result
from hitl.annotation.synchronizer import LabelStudioSynchronizer
from hitl.core.progress import show_progress
from hitl.datasets.label_files import normalize_boxes
from hitl.storage.repositories.remote_tasks import count_open_ordinary_tasks, get_task_by_key
from hitl.storage.repositories.source_files import list_image_paths
from hitl.storage.tables import Image, Task
from hitl.workspace import Workspace
from saliency.coverage import rate_coverage


class ScriptedTeam:
    """Raters who make no errors, are unsure where a label is unknown, and judge any attribute to be personal data."""

    def __init__(
        self,
        workspace: Workspace,
        synchronizer: LabelStudioSynchronizer,
        ground_truth: Sequence[LabeledImage],
        rater_count: int = 3,
    ) -> None:
        self._database = workspace.context.database
        self._synchronizer = synchronizer
        self._truth_by_path = {str(entry.path): entry for entry in ground_truth}
        invitations = [workspace.raters.invite(f"simulated-{index + 1}", cleared=True) for index in range(rater_count)]
        self._raters = [ScriptedRater(invitation.link) for invitation in invitations]

    def annotate_all(self) -> int:
        """Annotates in round-robin order until no rater gets a task. Returns the number of annotations."""
        with self._database.read_transaction() as session:
            open_counts = count_open_ordinary_tasks(session)
        open_count = sum(count for form, count in open_counts.items() if form != Form.REVIEW)
        project_ids = self._synchronizer.get_project_ids()
        annotation_count = 0
        with show_progress("Simulated raters answer", open_count) as advance:
            for form in TEAM_FORMS:
                active_raters = deque(self._raters)
                while active_raters:
                    rater = active_raters.popleft()
                    if self._annotate_next_task(rater, project_ids[form]):
                        active_raters.append(rater)
                        annotation_count += 1
                        advance(1)
        return annotation_count

    def _annotate_next_task(self, rater: ScriptedRater, project_id: int) -> bool:
        """Returns whether the rater got a task."""
        remote_task = rater.get_next_task(project_id)
        if not remote_task:
            return False
        rater.http.get(remote_task["data"]["image"]).raise_for_status()
        rater.submit_annotation(remote_task["id"], self._build_task_result(remote_task["data"][TASK_KEY_FIELD]))
        return True

    def _build_task_result(self, task_key: str) -> list[dict[str, Any]]:
        with self._database.read_transaction() as session:
            task = get_task_by_key(session, task_key)
            image = session.get_one(Image, task.image_id)
            paths = list_image_paths(session, image.id)
        truth = next((self._truth_by_path[path] for path in paths if path in self._truth_by_path), None)
        annotation = _build_true_annotation(task, image, truth) if truth else ParsedAnnotation({})
        return build_result(Form(task.form), task.attributes, annotation)


def _build_true_annotation(task: Task, image: Image, truth: LabeledImage) -> ParsedAnnotation:
    known_ids = {*truth.present, *truth.absent}
    votes = {
        attribute_id: attribute_id in truth.present for attribute_id in task.attributes if attribute_id in known_ids
    }
    image_size = truth.size or (image.width, image.height)
    boxes = {}
    for attribute_id in votes:
        if attribute_boxes := normalize_boxes(truth.present.get(attribute_id, []), image_size):
            boxes[attribute_id] = attribute_boxes
    coverage = None
    if task.saliency and boxes:
        (rated_boxes,) = boxes.values()  # a rating task has one attribute
        coverage = rate_coverage(np.array(task.saliency, np.float32), rated_boxes)
    return ParsedAnnotation(votes, boxes, personal_data=bool(truth.present), coverage=coverage)
