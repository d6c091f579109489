"""One run of a simulation: the pipeline's stages on a temporary database, with simulated raters."""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path

import numpy as np

from connectors.labelstudio.forms import Form
from hitl.config import ConsensusSettings
from hitl.context import WorkspaceContext
from hitl.inference.model_spec import create_default_spec
from hitl.inference.scoring import update_predictions
from hitl.labels.derivation import derive_labels
from hitl.labels.rater_model import refit_rater_model
from hitl.modeling.head_fitting import fit_classifier
from hitl.schemas.enums import RoundStage, Split, TaskPurpose
from hitl.selection.batch import TaskBatch
from hitl.selection.reannotation import select_for_reannotation
from hitl.selection.round_selection import select_questions
from hitl.simulation.dataset import SimulationDataset
from hitl.simulation.rater_models import RaterErrorModel
from hitl.simulation.team import SimulatedTeam
from hitl.storage.database import Database, Session
from hitl.storage.repositories.labels import list_labeled_images
from hitl.storage.repositories.predictions import load_annotated_pool
from hitl.storage.repositories.rows import upsert_rows
from hitl.storage.repositories.simulation import find_queried_pool_image_ids, mark_all_tasks_sent
from hitl.storage.tables import ActiveModel, Image, ImportedLabel, ModelVersion, Round, SourceFile, Task

THESIS_CONSENSUS = ConsensusSettings(rule="union", min_answers=3, extra_answers=0)


class LabelingPolicy(StrEnum):
    HITL = "hitl"  # active learning
    RANDOM = "random"  # all attributes on random images, with hitl's aggregation and screening
    THESIS = "thesis"  # all attributes on random images, with the union of three unscreened raters


class SimulationRun:
    def __init__(
        self,
        dataset: SimulationDataset,
        policy: LabelingPolicy,
        crowd: Sequence[RaterErrorModel],
        seed: int,
        directory: Path,
        known_image_count: int = 0,
    ) -> None:
        """Creates the run's database in `directory`, and trains its first model.

        Args:
            known_image_count: Random pool images that start with imported labels, which enables gold tasks.
        """
        self.dataset = dataset
        self.context = _create_context(dataset.context, policy, directory / f"{policy}-{seed}.sqlite3")
        self._policy = policy
        self._seed = seed
        self._rng = np.random.default_rng([seed, 1])
        self._round_number = 0
        self.team = SimulatedTeam(
            self.context,
            dataset.ground_truth,
            crowd,
            seed=seed,
            annotation_rng=self._rng,
            is_screened=policy is not LabelingPolicy.THESIS,
        )
        self._unsent_ids = [dataset.images[row].id for row in self._rng.permutation(dataset.list_rows(Split.POOL))]
        known_ids = [self._unsent_ids.pop() for _ in range(min(known_image_count, len(self._unsent_ids)))]
        with self.context.database.write_transaction() as session:
            self._insert_images(session)
            self.team.insert_raters(session)
            self._import_labels(session, known_ids)
        self._retrain_model()

    def label_images(self, image_count: int, *, is_last_batch: bool = False) -> None:
        """Sends `image_count` new pool images, has every open task annotated, and retrains.

        After the last batch, further rounds finish the reannotation that later batches would have included.
        """
        if self._policy is LabelingPolicy.HITL:
            self._annotate_batch(self._select_active_batch(image_count))
        else:
            self._annotate_batch(self._select_random_batch(image_count))
        if is_last_batch and self._policy is not LabelingPolicy.THESIS:
            for _ in range(self.context.settings.consensus.max_answers - 1):
                refit_rater_model(self.context)
                self._annotate_batch(self._select_random_batch(0))
        self._retrain_model()

    def _select_active_batch(self, image_count: int) -> TaskBatch:
        """Divides the batch among the forms as the queues are divided. Only an image's first task counts."""
        queues = self.context.settings.queues
        pool_queue_size = queues.quick_check + queues.relabelling / 2  # the other half are test images
        capacity = {
            Form.QUICK_CHECK: 2 * image_count if queues.quick_check else 0,
            Form.RELABELING: round(image_count * queues.relabelling / max(1, pool_queue_size)),
        }
        batch = select_questions(self.context, self._classifier, capacity, self._round_number + 1, self._seed)
        with self.context.database.read_transaction() as session:
            sent_ids = find_queried_pool_image_ids(session)
        target_count = len(sent_ids) + image_count
        tasks = []
        for task in batch.tasks:
            if task.purpose != TaskPurpose.LABEL or task.form == Form.REVIEW:
                tasks.append(task)
            elif len(sent_ids) < target_count:
                sent_ids.add(task.image_id)
                tasks.append(task)
        return replace(batch, tasks=tasks)

    def _select_random_batch(self, image_count: int) -> TaskBatch:
        attributes = self.context.taxonomy.ids
        tasks = [
            Task(image_id=image_id, form=Form.RELABELING, attributes=attributes, reason="at random")
            for image_id in self._unsent_ids[:image_count]
        ]
        del self._unsent_ids[:image_count]
        with self.context.database.read_transaction() as session:
            pool = load_annotated_pool(session)
            assert pool
            reopened_task_ids, review_tasks = select_for_reannotation(session, self.context.settings.consensus, pool)
        return TaskBatch(tasks + review_tasks, reopened_task_ids)

    def _annotate_batch(self, batch: TaskBatch) -> None:
        self._round_number += 1
        for task in batch.tasks:
            task.key = f"{self._rng.random():.17f}"  # seeded, because it determines the tasks' order
        with self.context.database.write_transaction() as session:
            session.add(Round(number=self._round_number, stage=RoundStage.DONE))
            session.flush()
            batch.store(session, self.context, self._round_number)
            mark_all_tasks_sent(session)
            derive_labels(session, self.team.annotate_open_tasks(session))

    def _retrain_model(self) -> None:
        """Every new head is promoted, and none is written to a file."""
        refit_rater_model(self.context)
        with self.context.database.read_transaction() as session:
            images = list_labeled_images(session, Split.POOL)
        initial_classifier = self.dataset.zero_shot_classifier
        spec = create_default_spec(self.context, seed=self._seed)
        finetuning_image_ids = initial_classifier.training_metadata.finetuning_image_ids
        self._classifier = fit_classifier(self.context, initial_classifier, spec, images, finetuning_image_ids)
        model = ModelVersion(
            file_name="",
            attributes=initial_classifier.attributes,
            spec={},
            prompt_set=[],
            label_revision_id=0,
            image_count=len(images),
            promoted=True,
            promotion_reason="",
            test_metrics={},
        )
        with self.context.database.write_transaction() as session:
            session.add(model)
            session.flush()
            session.merge(ActiveModel(model_id=model.id, label_revision_id=0, prompt_set=[], encoder=""))
        update_predictions(self.context, self._classifier)

    def _insert_images(self, session: Session) -> None:
        """Each image gets a placeholder path, because only an image with a file can be selected."""
        images = self.dataset.images
        upsert_rows(session, Image, [image.model_dump() | {"reported": False} for image in images])
        file_rows = [{"path": str(image.id), "stat_signature": "", "image_id": image.id} for image in images]
        upsert_rows(session, SourceFile, file_rows)

    def _import_labels(self, session: Session, image_ids: list[int]) -> None:
        rows = [
            {
                "image_id": image_id,
                "attribute": attribute,
                "present": boxes is not None,
                "boxes": boxes or [],
                "source": "known",
            }
            for image_id in image_ids
            for attribute, boxes in self.dataset.ground_truth[image_id].items()
        ]
        upsert_rows(session, ImportedLabel, rows)
        derive_labels(session, image_ids)


def _create_context(base_context: WorkspaceContext, policy: LabelingPolicy, database_path: Path) -> WorkspaceContext:
    """Returns a context with a new database, and with settings that select the built-in server."""
    settings = base_context.settings
    updates: dict[str, object] = {"label_studio": settings.label_studio.model_copy(update={"url": ""})}
    if policy is LabelingPolicy.THESIS:
        updates["consensus"] = THESIS_CONSENSUS
    database = Database(database_path)
    database.migrate()
    return replace(base_context, settings=settings.model_copy(update=updates), database=database)
