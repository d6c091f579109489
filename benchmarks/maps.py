"""Pointing accuracy and faithfulness of saliency maps, beside Grad-CAM on ResNet-50 with an SVM.

python benchmarks/maps.py LABELS.json WORKSPACE [pointing] [faithfulness] [baseline]
"""

import argparse
import copy
import time
from collections import defaultdict
from dataclasses import replace
from itertools import combinations

import numpy as np
import torch
from scipy.stats import spearmanr

from hitl import Workspace
from hitl.datasets.image_loader import list_stored_images
from hitl.inference.classifier_factory import create_zero_shot_classifier, load_active_classifier, load_classifier
from hitl.inference.saliency_maps import SaliencyInput, compute_saliency_maps
from hitl.pipeline.model_stages import get_model
from hitl.schemas.enums import Split
from hitl.storage.repositories.labels import list_labeled_images, load_boxes
from saliency.heatmap import resize_map
from training.ocr.engine import OCR_MAX_SIDE


class BoxDataset:
    """The labeled test images, with their boxes."""

    def __init__(self, context):
        self.boxes_by_image_id = defaultdict(dict)
        with context.database.read_transaction() as session:
            self.images = list_labeled_images(session, Split.TEST)
            self.stored_images = list_stored_images(session, [image.id for image in self.images])
            for (image_id, attribute), boxes in load_boxes(session).items():
                self.boxes_by_image_id[image_id][attribute] = np.array(boxes)

    def iter_examples(self, classifier, stride=1):
        """Yields each image that has boxes, its saliency input, and its boxes by column."""
        for image, stored_image in list(zip(self.images, self.stored_images, strict=True))[::stride]:
            boxes_by_column = {
                classifier.attributes.index(name): boxes for name, boxes in self.boxes_by_image_id[image.id].items()
            }
            if boxes_by_column:
                yield image, SaliencyInput.from_cache(classifier.feature_store, stored_image), boxes_by_column


def measure_pointing_accuracy(dataset, classifier, method):
    """Returns, as text, how often a map's maximum is inside a box, averaged over attributes with five examples."""
    hits_by_attribute = defaultdict(list)
    durations = []
    for image, saliency_input, boxes_by_column in dataset.iter_examples(classifier):
        start_time = time.perf_counter()
        maps = compute_saliency_maps(classifier, saliency_input, list(boxes_by_column), method)
        durations.append(time.perf_counter() - start_time)
        for (column, boxes), saliency_map in zip(boxes_by_column.items(), maps, strict=True):
            resized_map = resize_map(saliency_map, image.width, image.height)
            y, x = np.unravel_index(resized_map.argmax(), resized_map.shape)
            peak = (x + 0.5) / image.width, (y + 0.5) / image.height
            is_hit = ((boxes[:, :2] <= peak) & (peak <= boxes[:, 2:])).all(1).any()
            hits_by_attribute[classifier.attributes[column]].append(is_hit)
    ranking = sorted((100 * np.mean(hits), name) for name, hits in hits_by_attribute.items() if len(hits) >= 5)
    weakest = ", ".join(f"{name} {accuracy:.0f}" for accuracy, name in ranking[:6])
    mean_accuracy = np.mean([accuracy for accuracy, _ in ranking])
    return f"{mean_accuracy:.1f} in {1000 * np.median(durations):.0f} ms an image ({weakest})"


def compute_logit(classifier, pixels, column):
    """Runs the whole model: the encoder, entity extraction and the head."""
    extractor = classifier.extractor
    quantized = extractor.encode_images([pixels])
    entities = extractor.extract_entities(quantized, lambda _: pixels)
    return float(classifier.head(*extractor.build_features(quantized, [entities]).head_inputs)[0, column])


def shuffle_weights(classifier):
    torch.manual_seed(0)
    head = copy.deepcopy(classifier.head)
    localization_head = copy.deepcopy(classifier.localization_head)
    for weight in (head.phrase_embeddings, *head.parameters(), *localization_head.parameters()):
        weight.copy_(weight.flatten()[torch.randperm(weight.numel())].view_as(weight))
    return replace(classifier, head=head, localization_head=localization_head)


def compute_rank_correlation(first_map, second_map):
    return spearmanr(resize_map(first_map, 32, 32).ravel(), resize_map(second_map, 32, 32).ravel()).statistic


def compute_logit_drops(classifier, pixels, column, saliency_map, rng):
    """Returns the logit's decrease when the map's top decile is masked, and when that mask is shifted at random."""
    resized_map = resize_map(saliency_map, pixels.shape[1], pixels.shape[0])
    top_mask = resized_map >= np.quantile(resized_map, 0.9)
    shifted_mask = np.roll(top_mask, (rng.uniform(0.25, 0.75, 2) * top_mask.shape).astype(int), (0, 1))
    mean_color = pixels.mean((0, 1)).astype(np.uint8)
    masked_images = [np.where(mask[..., None], mean_color, pixels) for mask in (top_mask, shifted_mask)]
    original_logit = compute_logit(classifier, pixels, column)
    return [original_logit - compute_logit(classifier, image, column) for image in masked_images]


def report_faithfulness(dataset, classifier, image_count):
    rng = np.random.default_rng(0)
    shuffled_classifier = shuffle_weights(classifier)
    logit_drops = []
    attribute_correlations = []
    shuffled_correlations = []
    stride = max(1, len(dataset.images) // image_count)
    for _, saliency_input, boxes_by_column in dataset.iter_examples(classifier, stride):
        columns = list(boxes_by_column)
        maps = compute_saliency_maps(classifier, saliency_input, columns)
        shuffled_maps = compute_saliency_maps(shuffled_classifier, saliency_input, columns)
        index = rng.integers(len(columns))
        attribute_correlations += [compute_rank_correlation(*pair) for pair in combinations(maps, 2)]
        shuffled_correlations.append(compute_rank_correlation(maps[index], shuffled_maps[index]))
        pixels = saliency_input.load_pixels(OCR_MAX_SIDE)
        logit_drops.append(compute_logit_drops(classifier, pixels, columns[index], maps[index], rng))
    top_drop, shifted_drop = np.mean(logit_drops, axis=0)
    print(
        f"masking the top decile lowers the logit by {top_drop:.2f}, "
        f"and a shifted mask by {shifted_drop:.2f} ({len(logit_drops)} images)"
    )
    print(
        f"rank correlation: {np.mean(attribute_correlations):.2f} between attributes, "
        f"{np.mean(shuffled_correlations):.2f} with shuffled weights"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels")
    parser.add_argument("workspace", help="kept, so that a second run encodes no image")
    parser.add_argument("parts", nargs="*", default=["pointing", "faithfulness", "baseline"])
    parser.add_argument("--images", type=int, default=50, help="for faithfulness")
    arguments = parser.parse_args()
    workspace = Workspace.open_or_init(arguments.workspace, arguments.labels)
    workspace.add(arguments.labels)
    workspace.train()
    context = workspace.context
    dataset = BoxDataset(context)
    classifier = load_active_classifier(context)
    if "pointing" in arguments.parts:
        print("pointing:", measure_pointing_accuracy(dataset, classifier, "fast"))
        print("with no labels:", measure_pointing_accuracy(dataset, create_zero_shot_classifier(context), "fast"))
        print("by Grad-CAM:", measure_pointing_accuracy(dataset, classifier, "grad_cam"), flush=True)
    if "faithfulness" in arguments.parts:
        report_faithfulness(dataset, classifier, arguments.images)
    if "baseline" in arguments.parts:
        baseline = load_classifier(context, get_model(context, workspace.train("svm").model))
        print("ResNet-50 + SVM, by Grad-CAM:", measure_pointing_accuracy(dataset, baseline, "grad_cam"))


if __name__ == "__main__":
    main()
