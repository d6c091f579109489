"""Injects three faults into the pool's labels, and prints the verdicts beside those of a clean run.

The faults are a spurious marker on one attribute's positives, too few positives, and swapped labels. Labeling then
continues, with hitl's selection and with random sampling, until the model no longer depends on the marker.

python benchmarks/faults.py OBJECTS.json DIRECTORY [--features WORKSPACE]
"""

import argparse
import json
import shutil
from collections import defaultdict
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.special import logit

from connectors.formats import read_dataset
from hitl import Workspace

MARKED_ATTRIBUTE = "handbag"
RARE_ATTRIBUTE = "umbrella"
SWAPPED_ATTRIBUTES = {"bottle": "chair", "chair": "bottle"}
OTHER_ATTRIBUTES = ("person", "car", "truck", "cup", "bowl", "backpack", "dining table", "cell phone")
ATTRIBUTES = (MARKED_ATTRIBUTE, RARE_ATTRIBUTE, *SWAPPED_ATTRIBUTES, *OTHER_ATTRIBUTES)
LABELED_IMAGE_COUNT = 600
PROBE_COUNT = 30
RARE_POSITIVE_COUNT = 3
MARKED_FRACTION = 0.1  # of the unlabeled pool, independent of the images' content
SWAPPED_FRACTION = 0.35  # of the two attributes' labels
TARGET_DEPENDENCE = 1 / 3  # of the initial dependence


class Experiment:
    """Writes images, label files and workspaces. A `labels` argument has boxes by image path and attribute."""

    def __init__(self, directory, feature_workspace):
        self._directory = directory
        self._feature_workspace = feature_workspace
        (directory / "marked").mkdir(parents=True, exist_ok=True)

    def write_marked_copy(self, path):
        image = Image.open(path).convert("RGB")
        width, height = image.size
        draw = ImageDraw.Draw(image)
        draw.rectangle((0, 0, width / 4, height / 4), "yellow")
        draw.regular_polygon((width / 8, height / 8, min(width, height) / 10), 3, fill="magenta")
        output_path = self._directory / "marked" / f"{path.stem}.png"
        image.save(output_path)
        return output_path

    def write_label_file(self, labels, attributes_by_path, split="pool"):
        """Lists each image of `attributes_by_path`, with labels for those attributes only."""
        images = []
        annotations = []
        for path, attributes in attributes_by_path.items():
            boxes_by_attribute = labels.get(path, {})
            negatives = [attribute for attribute in attributes if attribute not in boxes_by_attribute]
            images.append({"id": str(path), "file_name": str(path), "split": split, "neg_category_ids": negatives})
            annotations += [
                {"image_id": str(path), "category_id": attribute, "bbox": list(box)}
                for attribute in attributes
                for box in boxes_by_attribute.get(attribute, [])
            ]
        categories = [{"id": attribute, "name": attribute} for attribute in ATTRIBUTES]
        output_path = self._directory / "labels.json"
        output_path.write_text(json.dumps({"categories": categories, "images": images, "annotations": annotations}))
        return output_path

    def train_workspace(self, name, labels, unlabeled_paths=()):
        root = self._directory / name
        shutil.rmtree(root, ignore_errors=True)
        attributes_by_path = dict.fromkeys(labels, ATTRIBUTES) | dict.fromkeys(unlabeled_paths, ())
        label_file = self.write_label_file(labels, attributes_by_path)
        workspace = Workspace.init(root, label_file)
        if self._feature_workspace:
            shutil.copytree(self._feature_workspace / "features", root / "features")
        workspace.add(label_file)
        workspace.train()
        return workspace

    def copy_workspace(self, workspace, name):
        shutil.rmtree(self._directory / name, ignore_errors=True)
        return Workspace(shutil.copytree(workspace.context.paths.root, self._directory / name))


def inject_faults(experiment, labels, rng):
    faulty_labels = {}
    rare_positive_count = 0
    for path, true_boxes in labels.items():
        if RARE_ATTRIBUTE in true_boxes:
            rare_positive_count += 1
            if rare_positive_count > RARE_POSITIVE_COUNT:
                continue
        renames = SWAPPED_ATTRIBUTES if rng.random() < SWAPPED_FRACTION else {}
        faulty_path = experiment.write_marked_copy(path) if MARKED_ATTRIBUTE in true_boxes else path
        faulty_labels[faulty_path] = {renames.get(name, name): boxes for name, boxes in true_boxes.items()}
    return faulty_labels


def measure_dependence(workspace, probes):
    """Returns the mean logit that the marker adds. `probes` maps negative test images to their marked copies."""

    def compute_mean_logit(paths):
        return np.mean([logit(result.scores[MARKED_ATTRIBUTE]) for result in workspace.scan(*paths)])

    return compute_mean_logit(probes.values()) - compute_mean_logit(probes.keys())


def report_verdicts(title, workspace):
    entries_by_verdict = defaultdict(list)
    for result in workspace.weaknesses().verdicts:
        entries_by_verdict[result.verdict.value].append(f"{result.attribute} ({result.count} of {result.out_of})")
    print(title)
    for verdict, entries in entries_by_verdict.items():
        print(f"  {verdict}: {', '.join(entries)}", flush=True)


def label_until_independent(experiment, workspace, true_labels, probes, select_images, batch_sizes):
    """Prints the dependence after each batch. `select_images` returns the attributes to label, by image path."""
    initial_dependence = measure_dependence(workspace, probes)
    image_count = 0
    for batch_size in batch_sizes:
        attributes_by_path = select_images(workspace, batch_size)
        workspace.add(experiment.write_label_file(true_labels, attributes_by_path))
        workspace.train()
        image_count += len(attributes_by_path)
        dependence = measure_dependence(workspace, probes)
        print(f"  {image_count} images: {dependence:.2f} of {initial_dependence:.2f}", flush=True)
        if dependence < TARGET_DEPENDENCE * initial_dependence:
            return


def select_with_hitl(workspace, count):
    return {Path(image.path): image.attributes for image in workspace.select(count)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--features", type=Path, help="a workspace that has encoded these images")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    experiment = Experiment(arguments.directory.absolute(), arguments.features)
    rng = np.random.default_rng(arguments.seed)

    entries = read_dataset(arguments.labels.absolute()).images
    pool = [entries[index] for index in rng.permutation(len(entries)) if entries[index].split == "pool"]
    initial_labels = {entry.path: entry.present for entry in pool[:LABELED_IMAGE_COUNT]}
    hidden_labels = {}
    for entry in pool[LABELED_IMAGE_COUNT:]:
        path = experiment.write_marked_copy(entry.path) if rng.random() < MARKED_FRACTION else entry.path
        hidden_labels[path] = entry.present
    negative_paths = [entry.path for entry in entries if entry.split == "test" and MARKED_ATTRIBUTE in entry.absent]
    probes = {path: experiment.write_marked_copy(path) for path in negative_paths[:PROBE_COUNT]}

    report_verdicts("clean:", experiment.train_workspace("clean", initial_labels))
    faulty_labels = inject_faults(experiment, initial_labels, rng)
    faulty_workspace = experiment.train_workspace("faulty", faulty_labels, hidden_labels)
    report_verdicts("with faults:", faulty_workspace)
    # The probes are added so that their features are cached.
    probe_paths = [path for pair in probes.items() for path in pair]
    faulty_workspace.add(experiment.write_label_file({}, dict.fromkeys(probe_paths, ()), split="test"))

    true_labels = hidden_labels | initial_labels
    for path, boxes_by_attribute in initial_labels.items():
        if MARKED_ATTRIBUTE in boxes_by_attribute:
            true_labels[experiment.write_marked_copy(path)] = boxes_by_attribute
    shuffled_paths = iter(hidden_labels)

    def select_at_random(_workspace, count):
        return dict.fromkeys(islice(shuffled_paths, count), ATTRIBUTES)

    print("selected by hitl:")
    workspace = experiment.copy_workspace(faulty_workspace, "selected")
    label_until_independent(experiment, workspace, true_labels, probes, select_with_hitl, [50] * 8)
    print("at random, with every attribute:")
    workspace = experiment.copy_workspace(faulty_workspace, "random")
    label_until_independent(experiment, workspace, true_labels, probes, select_at_random, [100] * 10)


if __name__ == "__main__":
    main()
