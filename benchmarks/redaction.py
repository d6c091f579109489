"""The recall of `redact` on ground-truth boxes, and the area that it covers.

python benchmarks/redaction.py LABELS.json WORKSPACE OUT [--split test] [--presidio PYTHON]

Each attribute is evaluated on its regions only. PYTHON is an interpreter that has presidio-image-redactor.
"""

import argparse
import json
import random
import subprocess
import time
from collections import Counter, defaultdict
from dataclasses import asdict
from pathlib import Path

import numpy as np
from PIL import Image

from connectors.formats import read_dataset
from connectors.media.images import read_image
from hitl import Workspace
from hitl.inference.components import load_ocr_engine
from training.recognizers.patterns import PatternRecognizer

TEXT_ATTRIBUTES = ("email", "phone_number")
ATTRIBUTES = ("face", "licence_plate", "signature", *TEXT_ATTRIBUTES)
MIN_FACE_SIZE = 15  # pixels: the data set's smallest box, plus the detector's margin
MIN_COVERED_FRACTION = 0.8  # of a ground-truth box, for it to count as covered
MOSAIC_COLUMN_COUNT = 9
MOSAIC_ROW_COUNT = 7
MOSAIC_CELL_SIZE = 448

PRESIDIO_SCRIPT = """
import json, sys, time, tldextract
from PIL import Image
from presidio_image_redactor import ImageAnalyzerEngine
tldextract.tldextract.TLD_EXTRACTOR.suffix_list_urls = ()  # otherwise it downloads the list
engine = ImageAnalyzerEngine()
names = {"EMAIL_ADDRESS": "email", "PHONE_NUMBER": "phone_number"}
for path in sys.argv[1:]:
    start = time.perf_counter()
    results = engine.analyze(Image.open(path), entities=list(names))
    regions = [(names[r.entity_type], [r.left, r.top, r.width, r.height]) for r in results]
    print(json.dumps([regions, time.perf_counter() - start]))
"""


def create_mask(size, boxes):
    width, height = size
    mask = np.zeros((height, width), bool)
    for box in boxes:
        mask[get_slices(box)] = True
    return mask


def get_slices(box):
    x, y, width, height = box
    return slice(max(0, round(y)), round(y + height)), slice(max(0, round(x)), round(x + width))


def is_covered(mask, box):
    return mask[get_slices(box)].mean() >= MIN_COVERED_FRACTION


def has_boxes(record, attributes):
    return any(record.present.get(name) for name in attributes)


def update_counts(counts, record, regions, area_weight):
    """Returns whether every ground-truth box is covered."""
    size = Image.open(record.path).size
    is_complete = True
    for name in ATTRIBUTES:
        true_boxes = record.present.get(name, [])
        if not true_boxes and name not in record.absent:
            continue
        boxes = [box for attribute, box in regions if attribute == name]
        mask = create_mask(size, boxes)
        covered_count = sum(is_covered(mask, box) for box in true_boxes)
        area_boxes = [box for box in boxes if name != "face" or min(box[2:]) >= MIN_FACE_SIZE]
        counts[name].update(
            total=len(true_boxes),
            covered=covered_count,
            overlapped=sum(mask[get_slices(box)].any() for box in true_boxes),
            true_area=create_mask(size, true_boxes).sum(),
            covered_area=area_weight * create_mask(size, area_boxes).sum(),
        )
        if covered_count < len(true_boxes):
            is_complete = False
    return is_complete


def print_counts(title, counts_by_attribute):
    for name, counts in counts_by_attribute.items():
        if counts["total"]:
            recall = f"{counts['covered']} of {counts['total']} boxes ({counts['covered'] / counts['total']:.1%})"
            area_ratio = counts["covered_area"] / counts["true_area"]
            print(f"{title}, {name}: {recall}, {area_ratio:.2f} times their area")
            print(f"{title}, {name}: {counts['overlapped']} touched")


def has_legible_contact(path):
    lines = load_ocr_engine().read_lines(read_image(Path(path)).pixels)
    return any(entity.type in TEXT_ATTRIBUTES for entity in PatternRecognizer().analyze(lines))


def benchmark_hitl(workspace, records, background_weight, output_directory):
    """`background_weight` is the sampling weight of an image with no boxes."""
    counts = defaultdict(Counter)
    completeness = []
    text_outputs = []
    start = time.perf_counter()
    results = workspace.redact(*(record.path for record in records), out=output_directory, attributes=ATTRIBUTES)
    for record, result in zip(records, results, strict=True):
        regions = [(region.attribute, region.box) for region in result.regions]
        if has_boxes(record, ATTRIBUTES):
            completeness.append(update_counts(counts, record, regions, area_weight=1))
        else:
            update_counts(counts, record, regions, background_weight)
        if has_boxes(record, TEXT_ATTRIBUTES):
            text_outputs.append(result.output)
        with (output_directory / "results.jsonl").open("a") as file:
            print(json.dumps([result.path, regions, [asdict(finding) for finding in result.remaining]]), file=file)
    print(f"{len(records)} images, {(time.perf_counter() - start) / len(records):.1f} s each")
    print_counts("hitl", counts)
    print(f"nothing missed in {sum(completeness)} of {len(completeness)} images")
    legible_count = sum(map(has_legible_contact, text_outputs))
    print(f"emails or phone numbers read in {legible_count} of {len(text_outputs)} copies")


def benchmark_presidio(python, records, output_directory):
    command = [python, "-c", PRESIDIO_SCRIPT, *(record.path for record in records)]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    counts = defaultdict(Counter)
    copy_paths = []
    total_seconds = 0
    for record, (regions, seconds) in zip(records, map(json.loads, lines), strict=True):
        update_counts(counts, record, regions, area_weight=1)
        image = read_image(record.path)
        image.pixels[create_mask((image.width, image.height), [box for _, box in regions])] = 0
        copy_paths.append(output_directory / f"presidio-{record.path.stem}.png")
        Image.fromarray(image.pixels).save(copy_paths[-1])
        total_seconds += seconds
    print_counts("Presidio", {name: counts[name] for name in TEXT_ATTRIBUTES})
    legible_count = sum(map(has_legible_contact, copy_paths))
    print(
        f"Presidio: emails or phone numbers read in {legible_count} copies, {total_seconds / len(records):.1f} s each"
    )


def benchmark_mosaic(workspace, records, output_directory):
    """Tiles photos with faces into one 12-megapixel image."""
    face_records = [record for record in records if record.present.get("face")]
    mosaic = Image.new("RGB", (MOSAIC_COLUMN_COUNT * MOSAIC_CELL_SIZE, MOSAIC_ROW_COUNT * MOSAIC_CELL_SIZE), "grey")
    faces = []
    for index, record in enumerate(face_records[: MOSAIC_COLUMN_COUNT * MOSAIC_ROW_COUNT]):
        row, column = divmod(index, MOSAIC_COLUMN_COUNT)
        left, top = column * MOSAIC_CELL_SIZE, row * MOSAIC_CELL_SIZE
        mosaic.paste(Image.open(record.path), (left, top))
        faces += [(x + left, y + top, width, height) for x, y, width, height in record.present["face"]]
    path = output_directory / "crowd.jpg"
    mosaic.save(path, quality=95)
    start = time.perf_counter()
    (result,) = workspace.redact(path, out=output_directory, attributes=["face"])
    mask = create_mask(mosaic.size, [region.box for region in result.regions])
    for title, min_width, max_width in (("under 20", 0, 20), ("20 to 40", 20, 40), ("over 40", 40, 999)):
        outcomes = [is_covered(mask, box) for box in faces if min_width <= box[2] < max_width]
        print(f"crowd, faces {title} pixels: {sum(outcomes)} of {len(outcomes)}")
    area_ratio = mask.sum() / create_mask(mosaic.size, faces).sum()
    print(f"crowd: {area_ratio:.2f} times their area, {time.perf_counter() - start:.0f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("labels", "workspace", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--each", type=int, help="The maximum image count per attribute.")
    parser.add_argument("--others", type=int, default=100, help="The sample size of the images with no boxes.")
    parser.add_argument("--presidio")
    arguments = parser.parse_args()
    workspace = Workspace.open_or_init(arguments.workspace, arguments.labels)
    workspace.add(arguments.labels)
    workspace.train()

    records = [record for record in read_dataset(arguments.labels).images if record.split == arguments.split]
    random.Random(0).shuffle(records)
    positives_by_path = {}
    for name in ATTRIBUTES:
        positives = [record for record in records if record.present.get(name)]
        positives_by_path |= {record.path: record for record in positives[: arguments.each]}
    background = [record for record in records if not has_boxes(record, ATTRIBUTES)]
    background_weight = 1 if arguments.each else len(background) / arguments.others
    sample = [*positives_by_path.values(), *background[: arguments.others]]

    benchmark_hitl(workspace, sample, background_weight, arguments.out)
    if arguments.presidio:
        text_records = [record for record in sample if has_boxes(record, TEXT_ATTRIBUTES)]
        benchmark_presidio(arguments.presidio, text_records, arguments.out)
    if not arguments.each:
        benchmark_mosaic(workspace, records, arguments.out)


if __name__ == "__main__":
    main()
