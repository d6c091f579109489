"""Writes a release's fixture: `python generate.py NEW_ROOT_DIRECTORY OUTPUT_DIRECTORY`.

It is written against the code of 0.1.0: run it with that release's checkout and interpreter.
 The root directory's path is stored in the fixture, so use /fixture.
"""

import json
import os
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from connectors.labelstudio.answers import Reply
from connectors.labelstudio.rater import ScriptedRater, fill_in
from hitl.ask.desk import Desk
from hitl.store.tables import File, Task
from PIL import Image, ImageDraw
from sqlmodel import select
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast, SiglipConfig, SiglipModel

from connectors.labelstudio.forms import Form
from hitl import Workspace

ATTRIBUTES = ["square", "bar"]
IMAGE_COUNT = 60
IMPORTED_COUNT = 40
SETTINGS = """
[model]
encoder = "encoder"
[queues]
quick_check = 6
relabelling = 4
rating = 0
[raters]
fastest_seconds = 0
[label_studio]
port = 0
"""


def write_encoder(directory):
    vocabulary = {chr(code): code for code in range(128)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], unk_token="?"))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="\0").save_pretrained(directory)
    tower = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision_config = tower | {"image_size": 32, "patch_size": 8}
    torch.manual_seed(0)
    config = SiglipConfig(vision_config=vision_config, text_config=tower | {"vocab_size": 128})
    SiglipModel(config).save_pretrained(directory)


def get_true_boxes(index):
    """Returns corners from 0 to 1, by attribute."""
    boxes = {}
    if index % 2:
        boxes["square"] = [(0, 0, 0.5, 0.5)]
    if index % 3 == 0:
        boxes["bar"] = [(0, 0.75, 1, 1)]
    return boxes


def write_image(path, index):
    colors = np.random.default_rng(index).integers(0, 256, (12, 16, 3), dtype=np.uint8)
    image = Image.fromarray(colors).resize((32, 32), Image.Resampling.BICUBIC)
    for name, (box,) in get_true_boxes(index).items():
        ImageDraw.Draw(image).rectangle([32 * edge for edge in box], "white" if name == "square" else "black")
    image.save(path)


def write_labels(path):
    images, annotations = [], []
    for index in range(IMPORTED_COUNT):
        images.append({"id": index, "file_name": f"{index}.png", "split": "test" if index < 15 else "pool"})
        for name, ((left, top, right, bottom),) in get_true_boxes(index).items():
            box = [32 * left, 32 * top, 32 * (right - left), 32 * (bottom - top)]
            annotations.append({"image_id": index, "category_id": name, "bbox": box})
    categories = [{"id": name, "name": name} for name in ATTRIBUTES]
    path.write_text(json.dumps({"categories": categories, "images": images, "annotations": annotations}))


def answer_tasks(workspace, desk, rater_name):
    """A simulated rater answers two tasks of each form."""
    rater = ScriptedRater(workspace.raters.invite(rater_name).link)
    for form in (Form.QUICK_CHECK, Form.QUICK_CHECK, Form.RELABELLING, Form.RELABELLING):
        remote_task = rater.next_task(desk.projects()[form])
        query = select(Task, File.path).join(File, File.image_id == Task.image_id)
        with workspace.site.database.reading() as session:
            task, path = session.exec(query.where(Task.key == remote_task["data"]["key"])).one()
        boxes = get_true_boxes(int(Path(path).stem))
        reply = Reply({name: name in boxes for name in task.attributes}, boxes, personal_data=bool(boxes))
        rater.submit(remote_task["id"], fill_in(form, task.attributes, reply))


def describe_workspace(workspace):
    description = {}
    for format_name in ("coco", "votes", "scores"):
        workspace.export(format_name, "export")
        description[format_name] = Path("export").read_text(encoding="utf-8-sig")
    status = asdict(workspace.status())
    description["status"] = {key: status[key] for key in ("images", "labelled", "answers", "round", "model", "queues")}
    description["models"] = [asdict(model) for model in workspace.models()]
    description["raters"] = {rater.name: rater.answers for rater in workspace.raters.list()}
    return description


def main(root_directory, output_directory):
    os.environ["LOGNAME"] = "lead"
    (root_directory / "images").mkdir(parents=True)
    os.chdir(root_directory)
    write_encoder("encoder")
    for index in range(IMAGE_COUNT):
        write_image(f"images/{index}.png", index)
    write_labels(Path("images/labels.json"))
    Workspace.open_or_init("workspace", "images/labels.json")
    Path("workspace/hitl.toml").write_text(SETTINGS)
    workspace = Workspace("workspace")
    workspace.add("images/labels.json", *sorted(Path("images").glob("*.png")))
    workspace.round()
    with Desk.open(workspace.site) as desk:
        answer_tasks(workspace, desk, "simulated-1")
        answer_tasks(workspace, desk, "simulated-2")
    workspace.round()
    workspace.forget("images/0.png")
    write_image("images/1.png", IMAGE_COUNT)  # an edit in place, which leaves the first version without a file
    workspace.add("images/1.png")

    expected = describe_workspace(workspace)
    workspace.backup("backup.zip")
    workspace.export("model", "model")
    os.environ["HITL_MODEL__PRECISION"] = "float32"  # the same on every CPU
    with Workspace.temporary("model") as exported:
        expected["model_scores"] = {Path(scan.path).name: scan.scores for scan in exported.scan("images/3.png")}
    for name in ("export", "workspace/label-studio/server.log", "workspace/writer.lock"):
        Path(name).unlink()
    shutil.make_archive(str(output_directory / "fixture"), "xztar", owner="root", group="root")
    (output_directory / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).resolve())
