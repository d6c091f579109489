"""Runs, previews and simulates rounds.

Function-level imports keep torch and the Label Studio SDK out of the other commands.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from hitl.context import WorkspaceContext
from hitl.core.paths import PathLike
from hitl.pipeline import commands
from hitl.schemas.results import LearningCurve, RoundStatus, SelectedImage
from hitl.services.datasets import add_paths
from hitl.services.input_paths import resolve_existing_path, resolve_existing_paths

if TYPE_CHECKING:
    from hitl.pipeline.daemon import PipelineDaemon


def run_round(context: WorkspaceContext) -> RoundStatus:
    return commands.run_command(context, commands.ROUND, {})


def run_daemon(
    context: WorkspaceContext, paths: Sequence[PathLike], on_round: Callable[[RoundStatus], None]
) -> AbstractContextManager[PipelineDaemon]:
    from hitl.pipeline.daemon import PipelineDaemon

    return PipelineDaemon.run(context, resolve_existing_paths(paths), on_round)


def preview_next_batch(context: WorkspaceContext, count: int) -> list[SelectedImage]:
    from hitl.selection.preview import preview_selection

    return preview_selection(context, count)


def simulate_rounds(
    context: WorkspaceContext,
    label_file: PathLike,
    *,
    policies: Sequence[str],
    crowd: str,
    image_counts: int | Sequence[int],
    seed_count: int,
    known_image_count: int,
) -> Iterator[LearningCurve]:
    from hitl.simulation.learning_curves import simulate_learning_curves

    return simulate_learning_curves(
        context,
        resolve_existing_path(label_file),
        lambda *paths: add_paths(context, paths),
        policies=policies,
        crowd=crowd,
        image_counts=image_counts,
        seed_count=seed_count,
        known_image_count=known_image_count,
    )
