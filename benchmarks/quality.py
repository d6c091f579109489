"""Test mAP of the default model with no, few, noisy and all pool labels, beside ResNet-50 with an SVM.

python benchmarks/quality.py LABELS.json WORKSPACE
"""

import argparse
import time
from itertools import batched

import numpy as np

from hitl import Workspace
from hitl.inference.classifier_factory import create_zero_shot_classifier
from hitl.modeling.training_set import load_boxes_by_cell
from hitl.schemas.enums import Split
from hitl.storage.repositories.labels import list_labeled_images, load_label_matrix
from training.common.types import UNKNOWN
from training.evaluation.metrics import compute_average_precisions
from training.heads.inputs import HeadInputs
from training.trainers.patch_head import fit_patch_head


class HeadExperiment:
    """Fits the default head on subsets of the pool's labels, from the workspace's feature cache."""

    def __init__(self, context):
        self.zero_shot = create_zero_shot_classifier(context)
        with context.database.read_transaction() as session:
            pool_images = list_labeled_images(session, Split.POOL)
            self.images = pool_images + list_labeled_images(session, Split.TEST)
            image_ids = [image.id for image in self.images]
            self.labels = load_label_matrix(session, image_ids, self.zero_shot.outputs)
            self.boxes = load_boxes_by_cell(session, image_ids, self.zero_shot.attributes)
        self.pool_rows = np.arange(len(pool_images))
        self.test_rows = np.arange(len(pool_images), len(image_ids))

    def load_features(self, rows):
        return self.zero_shot.feature_store.load_features([self.images[row].content_hash for row in rows])

    def fit_head(self, rows, labels):
        index_by_row = {row: index for index, row in enumerate(rows)}
        return fit_patch_head(
            self.zero_shot.head,
            lambda indices: HeadInputs.from_features(self.zero_shot.head, self.load_features(rows[indices])),
            labels[rows],
            {(index_by_row[row], column): boxes for (row, column), boxes in self.boxes.items() if row in index_by_row},
            [self.images[row].duplicate_group for row in rows],
        )

    def compute_test_aps(self, head):
        """Returns each output's AP in percent."""
        logits = [head(*self.load_features(rows).head_inputs).cpu().numpy() for rows in batched(self.test_rows, 32)]
        return 100 * compute_average_precisions(self.labels[self.test_rows], np.concatenate(logits))

    def run_seeds(self, seed_count, image_count, corrupt_labels=lambda labels, rng: labels):
        """Returns the mean and standard deviation of test mAP over random subsets of the pool, as text."""
        test_maps = []
        for rng in map(np.random.default_rng, range(seed_count)):
            rows = rng.permutation(self.pool_rows)[:image_count]
            head = self.fit_head(rows, corrupt_labels(self.labels, rng)).head
            test_maps.append(np.nanmean(self.compute_test_aps(head)))
        return f"{np.mean(test_maps):.1f} (deviation {np.std(test_maps):.1f}, {seed_count} seeds)"

    def format_weakest(self, aps):
        ranking = sorted((ap, name) for ap, name in zip(aps, self.zero_shot.outputs, strict=True) if ap >= 0)
        return ", ".join(f"{name} {ap:.1f}" for ap, name in ranking[:13])


def remove_positives(labels, rng):
    return np.where(labels == 1, UNKNOWN, labels).astype(np.int8)


def flip_ten_percent(labels, rng):
    return np.where((labels != UNKNOWN) & (rng.random(labels.shape) < 0.1), 1 - labels, labels).astype(np.int8)


def run_timed(title, function):
    start_time = time.perf_counter()
    result = function()
    print(f"{title}: {time.perf_counter() - start_time:.0f} s", flush=True)
    return result


def format_metrics(metrics):
    names = ("map", "precision", "recall", "jaccard", "calibration_error")
    return ", ".join(f"{name} {100 * getattr(metrics, name):.1f}" for name in names)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels")
    parser.add_argument("workspace", help="kept, so that a second run encodes no image")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()

    workspace = Workspace.open_or_init(arguments.workspace, arguments.labels)
    run_timed("add", lambda: workspace.add(arguments.labels))
    metrics = run_timed("train", lambda: workspace.train(seed=0)).figures
    print("all labels:", format_metrics(metrics))
    experiment = HeadExperiment(workspace.context)
    zero_shot = experiment.zero_shot
    aps = [metrics.attributes[name].ap if name in metrics.attributes else np.nan for name in zero_shot.outputs]
    print("  weakest:", experiment.format_weakest(100 * np.array(aps)))
    zero_shot_aps = experiment.compute_test_aps(zero_shot.head)
    print(f"no labels: {np.nanmean(zero_shot_aps):.1f}\n  weakest:", experiment.format_weakest(zero_shot_aps))
    print("100 random labels:", experiment.run_seeds(arguments.seeds, 100))
    print("100, negatives only:", experiment.run_seeds(3, 100, remove_positives))
    print("100, a tenth flipped:", experiment.run_seeds(3, 100, flip_ten_percent))
    print("all, a tenth flipped:", experiment.run_seeds(1, len(experiment.pool_rows), flip_ten_percent), flush=True)
    if "email" in zero_shot.attributes:  # it has too few test positives to be measured on the test split alone
        logits = experiment.fit_head(np.arange(len(experiment.images)), experiment.labels).out_of_fold_logits
        out_of_fold_aps = 100 * compute_average_precisions(experiment.labels, logits)
        print("out of fold on pool and test:", experiment.format_weakest(out_of_fold_aps))
    print("ResNet-50 + SVM, all labels:", format_metrics(run_timed("svm", lambda: workspace.train("svm")).figures))


if __name__ == "__main__":
    main()
