"""Runs the pipeline with scripted raters, who know the pool labels that are withheld from the model."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import Empty, SimpleQueue

from connectors.formats import LabeledImage, is_label_file
from hitl.config import RaterSettings
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.core.paths import WorkspacePaths
from hitl.datasets.label_files import read_label_file
from hitl.datasets.label_import import import_labels
from hitl.demo.scripted_raters import ScriptedTeam
from hitl.demo.synthetic_dataset import ATTRIBUTE_IDS, generate_dataset
from hitl.pipeline.daemon import PipelineDaemon
from hitl.schemas.enums import Split
from hitl.schemas.results import RoundStatus
from hitl.storage.repositories.source_files import list_paths_in_split
from hitl.taxonomy import create_taxonomy
from hitl.workspace import Workspace

# Both are stored in the workspace. The marker file holds the label file's path, or the synthetic data set's name.
MARKER_FILE_NAME = "demo"
SYNTHETIC_DATASET_NAME = "specimens"

POLL_INTERVAL_SECONDS = 0.5

logger = logging.getLogger(__name__)


def run_demo(directory: Path, label_file: Path | None, round_count: int) -> Iterator[RoundStatus]:
    """Yields the round before any annotation, and another each time that the raters have emptied the queues.

    Args:
        directory: A new workspace, or one of an earlier demo on the same data.
        label_file: The ground truth. None generates a synthetic data set.
    """
    workspace = _open_demo_workspace(directory, label_file)
    context = workspace.context
    simulated_parts = "raters" if label_file else "images and raters"
    label_file = label_file or generate_dataset(context.paths.root / SYNTHETIC_DATASET_NAME)
    logger.info("This is a demo: its %s are simulated", simulated_parts)
    ground_truth = read_label_file(label_file, context.taxonomy)
    _import_without_pool_labels(context, ground_truth, label_file.name)
    logger.info("Reading %d images", len(ground_truth))
    workspace.add()

    finished_rounds: SimpleQueue[RoundStatus] = SimpleQueue()
    with (
        workspace.up(on_round=finished_rounds.put) as daemon,
        workspace.dashboard(daemon.synchronizer.client.url) as dashboard,
    ):
        logger.info("Watch at %s, with the password %s", dashboard.url, dashboard.secret)
        team = ScriptedTeam(workspace, daemon.synchronizer, ground_truth)
        previous_rounds = workspace.status().rounds
        if previous_rounds and finished_rounds.empty():
            yield previous_rounds[-1]
        else:
            yield _wait_for_round(finished_rounds, daemon)
        for _ in range(round_count):
            with daemon.synchronizer.lock:  # annotates a whole batch per round, so that rounds are comparable
                daemon.synchronizer.synchronize()
                if not team.annotate_all():
                    logger.info("There is nothing left to ask")
                    return
            yield _wait_for_round(finished_rounds, daemon)


def _open_demo_workspace(directory: Path, label_file: Path | None) -> Workspace:
    """Refuses a workspace with other images, so that simulated annotations never mix with real ones."""
    if label_file and not is_label_file(label_file):
        raise HitlError(f"{label_file} is not a COCO file. Name one that ends in .json, or none for generated images.")
    marker_file = directory / MARKER_FILE_NAME
    data_source = str(label_file.resolve()) if label_file else SYNTHETIC_DATASET_NAME
    if WorkspacePaths(directory).settings_file.exists():
        workspace = Workspace(directory)
        if _has_other_images(workspace, marker_file, data_source):
            raise HitlError(
                f"{directory} holds other images. Give this demo a new directory with -w, or delete that one."
            )
    else:
        workspace = Workspace.init(directory, label_file or create_taxonomy(ATTRIBUTE_IDS))
    settings = workspace.context.settings
    if settings.label_studio.url:
        raise HitlError("The demo creates accounts, so it runs only on the built-in server. Unset label_studio.url.")
    marker_file.write_text(data_source)
    # Scripted raters respond at once, and need no TLS listener.
    demo_settings = settings.model_copy(update={"raters": RaterSettings(fastest_seconds=0)})
    workspace.context = replace(workspace.context, settings=demo_settings)
    return workspace


def _has_other_images(workspace: Workspace, marker_file: Path, data_source: str) -> bool:
    if marker_file.exists():
        return marker_file.read_text() != data_source
    return workspace.status().images > 0


def _import_without_pool_labels(context: WorkspaceContext, ground_truth: Sequence[LabeledImage], source: str) -> None:
    unlabeled = [replace(entry, present={}, absent=frozenset(), personal_data=None) for entry in ground_truth]
    import_labels(context, unlabeled, source)
    with context.database.read_transaction() as session:
        test_paths = set(list_paths_in_split(session, Split.TEST))
    import_labels(context, [entry for entry in ground_truth if str(entry.path) in test_paths], source)


def _wait_for_round(finished_rounds: SimpleQueue[RoundStatus], daemon: PipelineDaemon) -> RoundStatus:
    """Raises any error of the daemon, even one that it would retry."""
    while True:
        daemon.raise_if_fatal()
        if daemon.last_error:
            raise daemon.last_error
        with suppress(Empty):
            return finished_rounds.get(timeout=POLL_INTERVAL_SECONDS)
