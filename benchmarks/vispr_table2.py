"""Reproduces Table 2 of the VISPR paper, beside the default model. It needs a copy of the data set.

python benchmarks/vispr_table2.py VISPR_ROOT WORKSPACE
"""

import argparse
import os
from itertools import product
from pathlib import Path

from connectors.formats import is_label_file
from hitl import Workspace

SPLITS = ("train2017", "val2017", "test2017")
BACKBONES = ["torchvision/alexnet", "torchvision/googlenet", "resnet50.a1_in1k"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--backbones", nargs="+", default=BACKBONES)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    os.environ["HITL_PRIVACY__SPECIAL_TRAITS"] = "true"  # the table covers all 68 attributes
    label_paths = [path for name in SPLITS for path in arguments.root.glob(f"**/{name}") if is_label_file(path)]
    if not label_paths:
        raise SystemExit(f"{arguments.root} has no annotations in directories named {', '.join(SPLITS)}.")
    workspace = Workspace.open_or_init(arguments.workspace, *label_paths)
    if rejected := workspace.add(*label_paths, skip_missing=True).rejected:
        print(f"{len(rejected)} images are skipped, such as {rejected[0].path}: {rejected[0].reason}")
    print("Training\tFeatures\tC-MAP")
    for recipe, backbone in [("patch", None), *product(("svm", "cnn"), arguments.backbones)]:
        result = workspace.train(recipe, backbone=backbone, seed=arguments.seed)
        print(f"{recipe}\t{backbone or workspace.context.settings.model.encoder}\t{100 * result.map:.2f}", flush=True)


if __name__ == "__main__":
    main()
