"""Learning curves of labeling policies."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from pathlib import Path

from hitl.context import WorkspaceContext
from hitl.core.names import parse_choice
from hitl.core.progress import disable_progress, show_progress
from hitl.schemas.enums import Split
from hitl.schemas.results import LearningCurve
from hitl.simulation.dataset import SimulationDataset
from hitl.simulation.metrics import measure_point, summarize_raters
from hitl.simulation.rater_models import CROWDS, RaterErrorModel
from hitl.simulation.runner import THESIS_CONSENSUS, LabelingPolicy, SimulationRun

BATCH_SIZE = 50  # pool images between training runs
LARGE_BATCH_SIZE = 100
LARGE_BATCH_START = 300  # labeled images
MIN_BATCH_COUNT = 3


def simulate_learning_curves(
    context: WorkspaceContext,
    label_file: Path,
    add_paths: Callable[..., object],
    *,
    policies: Sequence[str],
    crowd: str,
    image_counts: int | Sequence[int],
    seed_count: int,
    known_image_count: int,
) -> Iterator[LearningCurve]:
    """Yields a curve for each seed and policy.

    Args:
        add_paths: `Workspace.add`.
        crowd: A key of `CROWDS`.
        image_counts: How many pool images to label, or each count at which to retrain and measure.
        known_image_count: Pool images that start with their labels.
    """
    raters = CROWDS[parse_choice("crowd", crowd, CROWDS)]
    parsed_policies = [parse_choice("way", policy, LabelingPolicy) for policy in policies]
    dataset = SimulationDataset.from_label_file(context, label_file, add_paths)
    schedule = _build_schedule(image_counts, len(dataset.list_rows(Split.POOL)) - known_image_count)
    with show_progress("Simulating", seed_count * len(policies) * (len(schedule) - 1)) as advance:
        for seed, policy in product(range(seed_count), parsed_policies):
            with tempfile.TemporaryDirectory(dir=context.paths.root) as directory, disable_progress():
                team = _expand_crowd(raters, policy)
                run = SimulationRun(dataset, policy, team, seed, Path(directory), known_image_count)
                points = [measure_point(run)]
                for previous_count, image_count in pairwise(schedule):
                    run.label_images(image_count - previous_count, is_last_batch=image_count == schedule[-1])
                    points.append(measure_point(run))
                    advance(1)
                curve = LearningCurve(policy.value, seed, points, summarize_raters(run))
            yield curve


def _expand_crowd(raters: list[RaterErrorModel], policy: LabelingPolicy) -> list[RaterErrorModel]:
    """The thesis's policy needs three distinct raters, so a single rater is replicated."""
    if policy is LabelingPolicy.THESIS and len(raters) == 1:
        return raters * THESIS_CONSENSUS.min_answers
    return raters


def _build_schedule(image_counts: int | Sequence[int], max_count: int) -> list[int]:
    """Returns the increasing image counts, from 0 to at most `max_count`, at which a run is measured."""
    if isinstance(image_counts, int):
        final_count = min(image_counts, max_count)
        batch_size = max(1, min(BATCH_SIZE, final_count // MIN_BATCH_COUNT))
        early_counts = range(0, min(final_count, LARGE_BATCH_START), batch_size)
        late_counts = range(LARGE_BATCH_START, final_count, LARGE_BATCH_SIZE)
        image_counts = [*early_counts, *late_counts, final_count]
    clipped_counts = {max(0, min(image_count, max_count)) for image_count in image_counts}
    return sorted(clipped_counts | {0})
