"""Compares, in simulation, hitl's labeling effort with that of random sampling and of the thesis's policy.

python benchmarks/labelling.py LABELS.json WORKSPACE [selection] [crowd] [screening]
"""

import argparse
from collections import Counter

import numpy as np

from hitl import Workspace

IMAGE_COUNTS = (50, 100, 200, 250, 300, 600)
PERCENTAGE_FIELDS = ("map", "f1", "majority_f1")
SELECTION_FIELDS = ("map", "rare_positives", "actions")
CROWD_FIELDS = ("map", "f1", "majority_f1", "answers", "actions")
OVERHEAD_FIELDS = ("all_actions", "test_answers", "test_images", "reviews")


def get_field_values(curves, image_count, field):
    """Returns `field` at each curve's first point with at least `image_count` images."""
    points = [next(point for point in curve.points if point.images >= image_count) for curve in curves]
    return np.array([getattr(point, field) for point in points], float)


def report_curves(policy, curves, fields):
    measured_counts = {point.images for point in curves[0].points}
    image_counts = [count for count in IMAGE_COUNTS if count in measured_counts]
    for field in fields:
        scale = 100 if field in PERCENTAGE_FIELDS else 1
        cells = [f"{count}: {scale * get_field_values(curves, count, field).mean():.2f}" for count in image_counts]
        deviation = scale * get_field_values(curves, image_counts[-1], field).std()
        print(f"{policy} {field}", *cells, f"(standard deviation {deviation:.2f})", sep="\t", flush=True)


def report_interval_coverage(curves):
    """Prints the AP intervals' coverage, and the factor by which they could shrink at a coverage of 90%."""
    intervals = [interval for curve in curves for point in curve.points for interval in point.intervals]
    if not intervals:
        print("no attribute had ten test positives")
        return
    true_ap, estimated_ap, lower_bounds, upper_bounds = np.array(intervals).T
    half_widths = np.where(true_ap < estimated_ap, estimated_ap - lower_bounds, upper_bounds - estimated_ap)
    relative_errors = np.abs(true_ap - estimated_ap) / (half_widths + 1e-9)
    coverage = np.mean(relative_errors <= 1)
    width_factor = 1 / np.quantile(relative_errors, 0.9)
    bias = np.mean(estimated_ap - true_ap)
    print(f"{len(intervals)} intervals: coverage {coverage:.1%}, {width_factor:.2f} times as wide as needed", end=", ")
    print(f"bias {bias:+.3f}")


def report_screening(curves):
    raters = [rater for curve in curves for rater in curve.raters]
    stopped_counts = Counter(rater.habits for rater in raters if rater.stopped)
    print("stopped:", dict(stopped_counts), "of", dict(Counter(rater.habits for rater in raters)))
    print("the idle rater's answers, training included:", [rater.answers for rater in raters if rater.habits == "idle"])
    final_points = [curve.points[-1] for curve in curves]
    fractions = [point.checks / (point.answers + point.test_answers + point.checks) for point in final_points]
    print(f"gold tasks: {np.mean(fractions):.1%} of the answers outside training, at most {max(fractions):.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels")
    parser.add_argument("workspace", help="it is kept, so that a second run encodes no image")
    parser.add_argument("parts", nargs="*", default=["selection", "crowd", "screening"])
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    workspace = Workspace.open_or_init(arguments.workspace, arguments.labels)

    def simulate_policy(policy, image_counts, **options):
        return list(
            workspace.simulate(arguments.labels, ways=[policy], images=image_counts, seeds=arguments.seeds, **options)
        )

    if "selection" in arguments.parts:
        curves = simulate_policy("hitl", 600)
        report_curves("hitl", curves, [*SELECTION_FIELDS, "test_images"])
        report_interval_coverage(curves)
        report_curves("random", simulate_policy("random", (50, 100, 200, 300, 600)), SELECTION_FIELDS)
    if "crowd" in arguments.parts:
        curves = simulate_policy("hitl", 600, crowd="reference")
        report_curves("hitl", curves, CROWD_FIELDS + OVERHEAD_FIELDS)
        report_screening(curves)
        report_curves("thesis", simulate_policy("thesis", [600], crowd="reference"), CROWD_FIELDS)
    if "screening" in arguments.parts:
        report_screening(simulate_policy("hitl", 200, crowd="reference", known=40))


if __name__ == "__main__":
    main()
