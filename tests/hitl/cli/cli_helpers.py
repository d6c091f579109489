import json

from typer.testing import CliRunner

from connectors.formats import read_dataset
from hitl.cli.app import app


def run_json(workspace_directory, *arguments, exit_code=0):
    """Runs a command in this process with --json, and returns its parsed output lines."""
    command = [*map(str, arguments), "-w", str(workspace_directory), "--json"]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == exit_code
    return [json.loads(line) for line in result.stdout.splitlines()]


def find_test_image(label_file, attribute):
    """Returns the first image of the test split that has `attribute`."""
    images = read_dataset(label_file).images
    return next(image for image in images if attribute in image.present and image.split == "test")
