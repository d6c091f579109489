import os
import shutil
from contextlib import contextmanager

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

from connectors.labelstudio import server
from hitl import Workspace
from hitl.annotation.synchronizer import LabelStudioSynchronizer
from hitl.core.paths import get_shared_cache_directory
from hitl.demo.synthetic_dataset import generate_dataset
from tests.helpers import write_coco, write_images, write_square_images, write_square_labels

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# The files of one group run in one process. These three share a workspace that is slow to build.
GROUP_BY_FILE = dict.fromkeys(["test_analysis_commands", "test_model_commands", "test_scan_commands"], "commands")
SLOWEST_GROUPS = (
    "test_install",
    "commands",
    "test_ray",
    "test_up",
    "test_dashboard",
    "test_other_device",
    "test_kills",
)


def get_group(item):
    return GROUP_BY_FILE.get(item.path.stem, item.path.stem)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Runs the slowest groups first, so that the two test processes end together."""
    items.sort(key=lambda item: (*SLOWEST_GROUPS, get_group(item)).index(get_group(item)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(get_group(item)))


@pytest.fixture(autouse=True)
def isolate_settings(monkeypatch, request):
    for name in [name for name in os.environ if name.startswith("HITL_") and name != "HITL_CACHE"]:
        monkeypatch.delenv(name)
    if getattr(request.module, "ON_POSTGRES", False):
        monkeypatch.setenv("HITL_STORE__URL", request.getfixturevalue("postgres"))
    monkeypatch.setenv("HITL_LABEL_STUDIO__PORT", "0")
    monkeypatch.setenv("HITL_DASHBOARD__PORT", "0")
    monkeypatch.setenv("HITL_RATERS__FASTEST_SECONDS", "0")  # scripted raters answer at once


@pytest.fixture(scope="session")
def synthetic_label_file(tmp_path_factory):
    """A COCO file of 78 generated images: 52 in the pool and 26 for testing."""
    return generate_dataset(tmp_path_factory.mktemp("specimens"), count=78, seed=1)


@pytest.fixture(scope="session")
def photo_directory(tmp_path_factory):
    """A directory of 20 generated images, with no labels."""
    label_file = generate_dataset(tmp_path_factory.mktemp("photos"), count=20, seed=2)
    label_file.unlink()
    return label_file.parent


@pytest.fixture
def workspace(tmp_path):
    return Workspace.init(tmp_path / "workspace")


@pytest.fixture(scope="session")
def label_studio(tmp_path_factory):
    """A real server, which stands for one that the user runs."""
    with server.run_server(get_shared_cache_directory(), tmp_path_factory.mktemp("label-studio"), port=0) as instance:
        yield instance


@pytest.fixture
def open_synchronizer(label_studio, monkeypatch):
    """Opens a workspace's synchronizer on that server. Keywords are further settings, such as queues__rating."""

    @contextmanager
    def connect(workspace, **changes):
        settings = {"label_studio__url": label_studio.url, "label_studio__token": label_studio.token} | changes
        for name, value in settings.items():
            monkeypatch.setenv(f"HITL_{name.upper()}", str(value))
        workspace.context = Workspace(workspace.context.paths.root).context
        with LabelStudioSynchronizer.open(workspace.context) as synchronizer:
            yield synchronizer

    return connect


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        arguments = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)


@pytest.fixture(scope="session")
def small_encoder(tmp_path_factory):
    """The directory of a SigLIP model with random weights, two layers and a tokenizer of single characters."""
    import torch
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast, SiglipConfig, SiglipModel

    directory, vocabulary = tmp_path_factory.mktemp("small-encoder"), {chr(code): code for code in range(128)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], unk_token="?"))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="\0").save_pretrained(directory)
    tower = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    towers = {"vision_config": tower | {"image_size": 32, "patch_size": 8}, "text_config": tower | {"vocab_size": 128}}
    SiglipModel(SiglipConfig(**towers)).save_pretrained(directory)
    return directory


@pytest.fixture
def small_workspace(tmp_path, small_encoder, monkeypatch):
    """A workspace with no model, whose six labelled images are in `tmp_path / "photos"`. Odd ones have a face."""
    monkeypatch.setenv("HITL_MODEL__ENCODER", str(small_encoder))
    taxonomy = tmp_path / "taxonomy.toml"
    taxonomy.write_text('[[attribute]]\nid = "face"\n[[attribute]]\nid = "hat"\n')
    workspace = Workspace.init(tmp_path / "workspace", taxonomy)
    paths = write_images(tmp_path / "photos", 6)
    images = [{"file_name": str(path), "split": "pool", "neg_category_ids": ["face"]} for path in paths]
    workspace.add(write_coco(tmp_path / "labels.json", ["face"], images, [(str(path), "face") for path in paths[1::2]]))
    return workspace


@pytest.fixture
def trained_workspace(tmp_path, small_encoder, monkeypatch):
    """A workspace with 160 of 200 images labelled, and a first model."""
    monkeypatch.setenv("HITL_MODEL__ENCODER", str(small_encoder))
    write_square_images(tmp_path / "in", 200)
    workspace = Workspace.open_or_init(tmp_path / "workspace", write_square_labels(tmp_path / "in", range(160)))
    workspace.add(tmp_path / "in" / "labels.json", tmp_path / "in")
    assert workspace.train().map > 0.9
    return workspace
