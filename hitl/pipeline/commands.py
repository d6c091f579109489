"""The table of writing commands, shared by the direct route and the daemon's job queue.

Command names and argument keys are stored in jobs, so they must not change.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from connectors.io.files import resolve_path
from hitl.context import WorkspaceContext
from hitl.datasets.availability import recover_files
from hitl.datasets.ingestion import ingest_paths
from hitl.datasets.relocation import relocate_files
from hitl.governance.erasure import erase, resume_pending_erasures
from hitl.governance.erasure_targets import ErasureRequest
from hitl.governance.retention import has_expired_images
from hitl.pipeline import model_stages, pool_stages, workflows
from hitl.pipeline.job_queue import JobArguments, run_or_enqueue
from hitl.schemas.results import AddResult, ErasureResult, RelocationResult, RoundStatus, TrainingResult
from scheduler.executors import Executor, InProcessExecutor

if TYPE_CHECKING:
    from hitl.annotation.synchronizer import LabelStudioSynchronizer


@dataclass(frozen=True)
class CommandEnvironment:
    """Where a command runs.

    Attributes:
        executor: Runs the compute-heavy stages, in this process or in the daemon's worker.
        synchronizer: The daemon's open connection to Label Studio, or None on the direct route.
    """

    context: WorkspaceContext
    executor: Executor[WorkspaceContext]
    synchronizer: LabelStudioSynchronizer | None = None


@dataclass(frozen=True)
class Command[T]:
    """A command that needs the write lock.

    Attributes:
        result_type: The type of the result of `run`, which returns from a job as JSON.
        changes_files: Whether the daemon has to look for images to import afterwards.
        needs_recovery: Whether the direct route first recovers missing files and resumes pending erasures.
    """

    name: str
    result_type: type[T]
    run: Callable[[CommandEnvironment, JobArguments], T]
    changes_files: bool = False
    needs_recovery: bool = True


def _add_paths(environment: CommandEnvironment, arguments: JobArguments) -> AddResult:
    paths = [resolve_path(name) for name in arguments["paths"]]
    result = environment.executor(ingest_paths, paths, arguments["skip_missing"])
    _encode_unless_in_daemon(environment)
    return result


def _relocate_files(environment: CommandEnvironment, arguments: JobArguments) -> RelocationResult:
    old_directory, new_directory = arguments["directories"]
    return environment.executor(relocate_files, old_directory, new_directory)


def _train_model(environment: CommandEnvironment, arguments: JobArguments) -> TrainingResult:
    _encode_unless_in_daemon(environment)
    return workflows.run_training(
        environment.context,
        environment.executor,
        recipe=arguments["recipe"],
        backbone=arguments["backbone"],
        input_size=arguments["size"],
        seed=arguments["seed"],
    )


def _adopt_model(environment: CommandEnvironment, arguments: JobArguments) -> TrainingResult:
    return environment.executor(model_stages.adopt_model, arguments["source"])


def _activate_model(environment: CommandEnvironment, arguments: JobArguments) -> TrainingResult:
    return environment.executor(model_stages.activate_model, arguments["model"])


def _score_all_images(environment: CommandEnvironment, _arguments: JobArguments) -> int:
    return environment.executor(pool_stages.score_all_images)


def _erase_data(environment: CommandEnvironment, arguments: JobArguments) -> ErasureResult:
    request = ErasureRequest.from_stored(arguments)
    return erase(environment.context, environment.executor, environment.synchronizer, request)


def _run_round(environment: CommandEnvironment, _arguments: JobArguments) -> RoundStatus:
    from hitl.annotation.synchronizer import LabelStudioSynchronizer

    if environment.synchronizer:
        return workflows.run_round(environment.context, environment.executor, environment.synchronizer)
    with LabelStudioSynchronizer.open(environment.context) as synchronizer:
        environment.executor(pool_stages.encode_uncached_images)
        return workflows.run_round(environment.context, environment.executor, synchronizer)


def _encode_unless_in_daemon(environment: CommandEnvironment) -> None:
    """The daemon encodes new images itself, in batches between rounds."""
    if environment.synchronizer is None:
        environment.executor(pool_stages.encode_uncached_images)


ADD = Command("add", AddResult, _add_paths, changes_files=True)
RELOCATE = Command("relocate", RelocationResult, _relocate_files, changes_files=True)
TRAIN = Command("train", TrainingResult, _train_model)
ADOPT = Command("adopt", TrainingResult, _adopt_model)
ACTIVATE = Command("use", TrainingResult, _activate_model)
SCORE = Command("score", int, _score_all_images)
ERASE = Command("forget", ErasureResult, _erase_data, needs_recovery=False)
ROUND = Command("round", RoundStatus, _run_round)

COMMANDS_BY_NAME: dict[str, Command[Any]] = {
    command.name: command for command in (ADD, RELOCATE, TRAIN, ADOPT, ACTIVATE, SCORE, ERASE, ROUND)
}


def run_command[T](context: WorkspaceContext, command: Command[T], arguments: JobArguments) -> T:
    """Runs `command` in this process under the write lock or, if a daemon holds that, as one of its jobs."""

    def run_directly() -> T:
        if command.needs_recovery:
            recover_files(context.database)
            resume_pending_erasures(context)
        return command.run(CommandEnvironment(context, InProcessExecutor(context)), arguments)

    return run_or_enqueue(context, command.name, arguments, command.result_type, run_directly)


def erase_expired(context: WorkspaceContext) -> None:
    """Erases the images that are past `privacy.keep_days`, for a command that is about to write data out."""
    if has_expired_images(context):
        run_command(context, ERASE, {})
