"""The demo, from a wheel that is built from the checkout and installed outside it."""

import json
import os
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin


def test_demo_from_a_built_wheel_improves_the_model(tmp_path):
    def run(*command, **options):
        return subprocess.run(command, check=True, capture_output=True, text=True, cwd=tmp_path, **options)

    run(find_uv_bin(), "build", "--wheel", "--out-dir", ".", "--python", sys.executable, Path(__file__).parents[1])
    wheel = next(tmp_path.glob("*.whl"))
    run(find_uv_bin(), "pip", "install", "--no-deps", "--target", "site", "--python", sys.executable, wheel)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert str(tmp_path) in run(sys.executable, "-c", "import hitl; print(hitl.__file__)", env=environment).stdout

    version = run(tmp_path / "site" / "bin" / "hitl", "--version", env=environment).stdout
    assert version == f"hitl {wheel.name.split('-')[1]}\n"

    demo = run(tmp_path / "site" / "bin" / "hitl", "demo", "--rounds", "2", "--json", env=environment)
    rounds = [json.loads(line) for line in demo.stdout.splitlines()]
    assert "images and raters are simulated" in demo.stderr
    assert "leaked" not in demo.stderr
    assert [finished["model"] for finished in rounds] == [1, 2, 3]
    assert rounds[-1]["map"] > rounds[0]["map"]
