"""An exported model's manifest."""

import json

import pytest

from hitl import HitlError
from hitl.export.model_bundle import BundleManifest
from hitl.inference.model_spec import ModelSpec

SPEC = ModelSpec("patch", "encoder")


def test_manifest_round_trips_and_omits_empty_recognizers(tmp_path):
    manifest = BundleManifest(["face"], SPEC)
    (tmp_path / "model.json").write_bytes(manifest.to_json())
    assert json.loads(manifest.to_json()) == {"attributes": ["face"], "method": SPEC.to_stored()}
    assert BundleManifest.from_file(tmp_path / "model.json") == manifest


@pytest.mark.parametrize(
    ("spec_changes", "recognizers"),
    [
        ({"recipe": "own"}, []),
        ({"recipe": "plugin.py:Recipe"}, []),
        ({"fingerprint": "1"}, []),
        ({"tuned": "../other.safetensors"}, []),
        ({"encoder_component": "plugin.py:Encoder"}, []),
        ({}, ["plugin.py:Recognizer"]),
    ],
)
def test_manifest_that_names_code_or_other_files_is_rejected(tmp_path, spec_changes, recognizers):
    stored = {"attributes": ["face"], "method": SPEC.to_stored() | spec_changes, "recognizers": recognizers}
    (tmp_path / "model.json").write_text(json.dumps(stored))
    with pytest.raises(HitlError, match="names code or other files"):
        BundleManifest.from_file(tmp_path / "model.json")
