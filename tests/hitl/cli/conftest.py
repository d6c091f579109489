import shutil

import pytest

from tests.hitl.cli.cli_helpers import run_json


@pytest.fixture(scope="session")
def template_directory(tmp_path_factory, synthetic_label_file):
    directory = tmp_path_factory.mktemp("template") / "workspace"
    run_json(directory, "init", "--taxonomy", synthetic_label_file)
    assert run_json(directory, "add", synthetic_label_file)[0]["added"] == 78
    assert run_json(directory, "train")[0]["promoted"]
    return directory


@pytest.fixture
def trained_directory(template_directory, tmp_path):
    """The directory of a workspace with the real encoder, trained on `synthetic_label_file`."""
    return shutil.copytree(template_directory, tmp_path / "copy")
