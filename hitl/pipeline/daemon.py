"""The daemon of `hitl up`, which runs the pipeline unattended."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from hitl.algorithms.query_strategies.registry import QUERY_STRATEGIES
from hitl.annotation.synchronizer import LabelStudioSynchronizer
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.datasets.availability import recover_files
from hitl.datasets.ingestion import ingest_paths, register_paths
from hitl.datasets.relocation import relocate_files
from hitl.governance.erasure import erase
from hitl.governance.erasure_cleanup import finish_erasures, has_pending_erasures
from hitl.governance.retention import has_expired_images
from hitl.pipeline import commands, job_queue, model_stages, pool_stages, rounds, stages
from hitl.pipeline.job_queue import JobArguments
from hitl.pipeline.state import track_activity
from hitl.pipeline.step_runner import StepRunner
from hitl.pipeline.triggers import find_round_trigger
from hitl.schemas.enums import RoundStage
from hitl.schemas.results import AddResult, RoundStatus
from hitl.storage.repositories.images import count_images
from hitl.storage.repositories.models import get_latest_upgrade
from hitl.storage.repositories.rounds import get_pipeline_settings
from scheduler.locks import try_acquire_lock
from scheduler.periodic import PeriodicScheduler
from scheduler.worker import Worker
from training.common.errors import TrainingError

type RoundCallback = Callable[[RoundStatus], None]

IMPORT_BATCH_SIZE = 128  # images imported between two checks of whether a round is due
RAY_BATCH_MULTIPLIER = 32
MAX_STAGE_FAILURES = 3  # consecutive; the stage is then skipped in that round
MAX_LOGGED_REJECTIONS = 5
EXPIRY_GRACE_PERIOD = timedelta(hours=1)  # so that expired images are erased in batches

# Step names are stored, and are the keys of `LoopStatus.failures`.
SYNCHRONIZATION_STEP = "Label Studio"
FILE_RECOVERY_STEP = "Checking missing files"
WORK_STEP = "The round"
ERASURE_STEP = "Erasure"
IMPORT_STEP = "Reading images"
SCORING_STEP = "Scoring"
UPGRADE_STEP = "The new encoder"

# The values of `LoopStatus.doing`, by the function that the worker runs.
_ACTIVITY_DESCRIPTIONS: dict[object, str] = {
    ingest_paths: "adding images",
    relocate_files: "relocating images",
    pool_stages.import_next_batch: "reading images",
    pool_stages.score_next_batch: "scoring the rest of the pool",
    model_stages.run_upgrade_step: "trying a new encoder",
    model_stages.activate_model: "changing the model",
    finish_erasures: "erasing",
}

logger = logging.getLogger(__name__)


class PipelineDaemon:
    """Three threads: one synchronizes with Label Studio, one recovers missing files, and one drives the worker.

    Each step method returns whether it did any work, and should therefore be called again at once.

    Attributes:
        is_importing: Whether registered files may still have to be imported and encoded.
    """

    def __init__(
        self, context: WorkspaceContext, synchronizer: LabelStudioSynchronizer, on_round: RoundCallback
    ) -> None:
        self.context = context
        self.synchronizer = synchronizer
        self.is_importing = True
        self._on_round = on_round
        self._worker = Worker()
        self._step_runner = StepRunner(context, self._is_stopping)
        self._has_recovered_files = threading.Event()
        self._is_first_step = True
        self._is_scoring = False

    @classmethod
    @contextmanager
    def run(cls, context: WorkspaceContext, paths: Sequence[Path], on_round: RoundCallback) -> Iterator[Self]:
        """Registers `paths`, then holds the write lock and runs the daemon for the duration of the block."""
        QUERY_STRATEGIES.load(context.settings.selection.strategy)  # an invalid reference fails here, not in a round
        with try_acquire_lock(context.paths.lock_file, timeout_seconds=2) as is_acquired:
            if not is_acquired:
                raise HitlError(f"Another hitl is running on {context.paths.root}. Stop it, or name another workspace.")
            _, registration = register_paths(context, paths)
            _log_import_warnings(registration)
            with LabelStudioSynchronizer.open(context) as synchronizer:
                synchronizer.get_project_ids()  # a wrong URL or token fails here
                daemon = cls(context, synchronizer, on_round)
                scheduler = daemon._create_scheduler()
                scheduler.start()
                try:
                    yield daemon
                finally:
                    scheduler.stop(interrupt=daemon._worker.close)

    @property
    def desk(self) -> LabelStudioSynchronizer:
        """The public name of `synchronizer`: `desk.client.url` is the address of Label Studio."""
        return self.synchronizer

    @property
    def last_error(self) -> Exception | None:
        return self._step_runner.last_error

    def raise_if_fatal(self) -> None:
        """Raises what no retry can fix: a built-in server that has exited, or an encoder that cannot be loaded."""
        server = self.synchronizer.built_in_server
        if server and not server.is_alive():
            log_directory = self.context.paths.label_studio_directory
            raise HitlError(f"Label Studio has stopped; its log is in {log_directory}. Run hitl again.")
        if isinstance(self.last_error, TrainingError):
            raise self.last_error

    def _create_scheduler(self) -> PeriodicScheduler:
        run_step = self._step_runner.run_step
        scheduler = PeriodicScheduler()
        scheduler.add_job(2, partial(run_step, SYNCHRONIZATION_STEP, self._synchronize_tasks))
        scheduler.add_job(10, partial(run_step, FILE_RECOVERY_STEP, self._recover_files))
        scheduler.add_job(1, partial(run_step, WORK_STEP, self._run_work_step))
        return scheduler

    def _is_stopping(self) -> bool:
        return self._worker.closed

    def _synchronize_tasks(self) -> bool:
        if sent_count := self.synchronizer.synchronize().sent_count:
            logger.info("Sent %d tasks to Label Studio", sent_count)
        return False

    def _recover_files(self) -> bool:
        if recover_files(self.context.database):
            self._has_recovered_files.set()
        return False

    def _run_work_step(self) -> bool:
        """Runs one step of the work with the highest priority."""
        run_step = self._step_runner.run_step
        run_step(ERASURE_STEP, self._erase_due_images)
        if self._is_first_step:  # the first round needs candidates
            run_step(IMPORT_STEP, self._import_next_batch)
            self._is_first_step = False
        if job_queue.run_next_job(self.context.database, self._handle_job, self._is_stopping):
            return True
        with self.context.database.read_transaction() as session:
            is_paused = get_pipeline_settings(session).paused
        if self._advance_round(is_paused):
            return True
        if is_paused:
            return False
        return (
            run_step(IMPORT_STEP, self._import_next_batch)
            or run_step(SCORING_STEP, self._score_next_batch)
            or run_step(UPGRADE_STEP, self._advance_encoder_upgrade)
        )

    def _erase_due_images(self) -> bool:
        is_due = has_pending_erasures(self.context) or has_expired_images(self.context, EXPIRY_GRACE_PERIOD)
        if is_due:
            erase(self.context, self._execute, self.synchronizer)
        return is_due

    def _advance_round(self, is_paused: bool) -> bool:
        """Runs the due stage or, if there is none and a trigger holds, begins a round."""
        database = self.context.database
        with self.synchronizer.lock, database.read_transaction() as session:  # never during a collection
            stage = rounds.get_due_stage(session)
            trigger = None if stage or is_paused else find_round_trigger(session, self.context)
        if trigger:
            logger.info("Starting a round: %s", trigger)
            with database.write_transaction() as session:
                rounds.begin_round(session)
            return True
        if not stage or not self._run_or_skip_stage(stage):
            return False
        with database.read_transaction() as session:
            finished_round = None if rounds.get_due_stage(session) else rounds.list_finished_rounds(session)[-1]
        if finished_round:
            self._is_scoring = True
            self._notify_round(finished_round)
        return True

    def _run_or_skip_stage(self, stage: RoundStage) -> bool:
        """Skips the stage after `MAX_STAGE_FAILURES`. Returns whether the round moved to its next stage."""
        step_name = f"The {stage} stage"
        if self._step_runner.is_backing_off(step_name):
            return False
        if self._step_runner.run_step(step_name, self._run_due_stage):
            return True
        if self._step_runner.failure_counts[step_name] < MAX_STAGE_FAILURES or not stages.skip_due_stage(self.context):
            return False
        logger.warning("%s is skipped in this round", step_name)
        return True

    def _run_due_stage(self) -> bool:
        self._execute(stages.run_due_stage)
        return True

    def _import_next_batch(self) -> bool:
        if self._has_recovered_files.is_set():
            self._has_recovered_files.clear()
            self.is_importing = True
        if self.is_importing:
            result = self._execute(pool_stages.import_next_batch, self._compute_import_batch_size())
            if result is None:
                self.is_importing = False
            else:
                _log_import_warnings(result)
        return self.is_importing

    def _compute_import_batch_size(self) -> int:
        """Each batch starts with a scan of all stored images, so a large pool or a cluster takes larger batches."""
        min_size = IMPORT_BATCH_SIZE * RAY_BATCH_MULTIPLIER if self.context.settings.compute.ray else IMPORT_BATCH_SIZE
        with self.context.database.read_transaction() as session:
            return max(min_size, count_images(session) // 100)

    def _score_next_batch(self) -> bool:
        """A round scores only part of a large pool."""
        if self._is_scoring:
            self._is_scoring = self._execute(pool_stages.score_next_batch) > 0
        return self._is_scoring

    def _advance_encoder_upgrade(self) -> bool:
        """Runs one step, so that rounds and their saliency maps get the accelerator in between."""
        has_gpu = self._has_gpu
        with self.context.database.read_transaction() as session:
            spec = model_stages.find_due_upgrade(session, self.context, has_gpu)
        if spec is None:
            return False
        try:
            result = self._execute(model_stages.run_upgrade_step, spec)
        except HitlError as error:  # the upgrade has ended without a model
            logger.warning("%s", error)
            return True
        if result:
            decision = "is now active" if result.promoted else "is not promoted"
            logger.info("Model %d, with a new encoder, %s: %s", result.model, decision, result.verdict)
        else:
            self._delay_failed_upgrade()
        return True

    def _delay_failed_upgrade(self) -> None:
        """An upgrade step stores its failures and does not raise them, so the step runner does not see them."""
        with self.context.database.read_transaction() as session:
            upgrade = get_latest_upgrade(session)
        if upgrade and upgrade.failure_count:
            self._step_runner.delay_retry(UPGRADE_STEP, upgrade.failure_count)

    @cached_property
    def _has_gpu(self) -> bool:
        return self._execute(model_stages.has_gpu)

    def _handle_job(self, command_name: str, arguments: JobArguments) -> object:
        command = commands.COMMANDS_BY_NAME[command_name]
        if command.changes_files:
            self.is_importing = True
        result = command.run(commands.CommandEnvironment(self.context, self._execute, self.synchronizer), arguments)
        if isinstance(result, RoundStatus):
            self._notify_round(result)
        return result

    def _notify_round(self, finished_round: RoundStatus) -> None:
        with job_queue.run_jobs_inline(self.context, self._handle_callback_job):
            self._on_round(finished_round)

    def _handle_callback_job(self, command_name: str, arguments: JobArguments) -> object:
        if command_name == commands.ROUND.name:
            raise HitlError("round() cannot be called from on_round, which it would call again.")
        return self._handle_job(command_name, arguments)

    def _execute[T](self, function: Callable[..., T], /, *arguments: Any) -> T:
        """The daemon's `Executor`: calls `function(context, *arguments)` in the worker, and publishes the activity."""
        timeout_seconds = 60 * self.context.settings.schedule.time_limit_minutes
        with track_activity(self.context.database, WORK_STEP, self._describe_activity(function)):
            return self._worker.run(partial(function, self.context, *arguments), timeout_seconds=timeout_seconds)

    def _describe_activity(self, function: object) -> str:
        if function is not stages.run_due_stage:
            return _ACTIVITY_DESCRIPTIONS.get(function, "training")
        with self.context.database.read_transaction() as session:
            return f"the {rounds.get_due_stage(session) or 'last'} stage"


def _log_import_warnings(result: AddResult) -> None:
    for rejected_file in result.rejected[:MAX_LOGGED_REJECTIONS]:
        logger.warning("Rejected %s: %s", rejected_file.path, rejected_file.reason)
    unlogged_count = len(result.rejected) - MAX_LOGGED_REJECTIONS
    if unlogged_count > 0:
        logger.warning("Rejected %d more files; `hitl status --json` lists them", unlogged_count)
    if result.overlaps:
        logger.warning(
            "%d images have a near-duplicate in the other split, such as %s", len(result.overlaps), result.overlaps[0]
        )
    if result.without_negatives:
        logger.warning("No negative labels for %s: the model needs both classes", ", ".join(result.without_negatives))
