"""Text forms of saliency maps, learning curves and consensus labels."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from connectors.io.csv_files import format_csv
from hitl.cli.output.printing import format_count, format_percent, print_line, print_results, print_table, print_text
from hitl.schemas.results import ConsensusLabel, LearningCurve, LearningCurvePoint, SaliencyResult

_CURVE_HEADINGS = ("Images", "answers", "actions", "rare positives", "labels' F1", "test mAP")


def print_consensus_labels(labels: Sequence[ConsensusLabel], as_json: bool) -> None:
    """Writes without flushing each line, since there may be millions."""
    if as_json:
        sys.stdout.writelines(f"{json.dumps(vars(label))}\n" for label in labels)
    else:
        rows = ((label.task, label.label, label.probability) for label in labels)
        sys.stdout.write(format_csv(["task", "label", "probability"], rows))


def print_learning_curves(curves: Iterable[LearningCurve], as_json: bool) -> None:
    """As text, prints a table for each policy with its means over the seeds."""
    if as_json:
        print_results(curves, as_json)
        return
    curves_by_policy: defaultdict[str, list[LearningCurve]] = defaultdict(list)
    for curve in curves:
        curves_by_policy[curve.way].append(curve)
    for policy, runs in curves_by_policy.items():
        points_by_step = zip(*(run.points for run in runs), strict=True)
        print_line(f"{policy}, the mean of {format_count(len(runs), 'seed')}:")
        print_table(_CURVE_HEADINGS, [_build_mean_row(points) for points in points_by_step])


def _build_mean_row(points: Sequence[LearningCurvePoint]) -> list[str]:
    return [
        f"{fmean(point.images for point in points):.0f}",
        f"{fmean(point.answers for point in points):.0f}",
        f"{fmean(point.actions for point in points):.0f}",
        f"{fmean(point.rare_positives for point in points):.0f}",
        _format_mean_percent(point.f1 for point in points),
        _format_mean_percent(point.map for point in points),
    ]


def _format_mean_percent(fractions: Iterable[float | None]) -> str:
    known_fractions = [fraction for fraction in fractions if fraction is not None]
    return format_percent(fmean(known_fractions) if known_fractions else None)


@print_text.register
def _print_saliency_result(result: SaliencyResult) -> None:
    print_line(f"{result.overlay}  {result.attribute} {result.score:.2f}")
