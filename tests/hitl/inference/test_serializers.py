"""The stored keys of model specs, prompt sets, training metadata and test metrics."""

import json
from dataclasses import replace

from hitl.inference.evaluation import deserialize_metrics, serialize_metrics
from hitl.inference.model_spec import ModelSpec
from hitl.inference.prompt_set import serialize_prompt_set
from hitl.inference.training_metadata import TrainingMetadata
from hitl.taxonomy import Taxonomy

STORED_SPEC = {
    "recipe": "cnn",
    "encoder": "resnet18",
    "seed": 3,
    "side": 128,
    "tuned": "encoder.safetensors",
    "tuning": {"epochs": 2},
    "fingerprint": "fingerprint",
    "content_hash": "hash",
}


def test_model_spec_round_trips_with_released_keys():
    spec = ModelSpec.from_stored(STORED_SPEC)
    assert spec == ModelSpec("cnn", "resnet18", 3, 128, "encoder.safetensors", {"epochs": 2}, "fingerprint", "hash")
    assert spec.to_stored() == STORED_SPEC


def test_model_spec_stores_plugin_encoder_component():
    spec = replace(ModelSpec.from_stored(STORED_SPEC), encoder_component="custom")
    assert spec.to_stored() == STORED_SPEC | {"encoder_component": "custom"}
    assert ModelSpec.from_stored(spec.to_stored()) == spec


def test_serialize_prompt_set_returns_json_lists():
    attribute = {"id": "mail", "prompts": ["a letter"], "unlike": ["a book"], "leaning": 1, "clues": ["email"]}
    taxonomy = Taxonomy.model_validate({"attribute": [attribute]})
    assert serialize_prompt_set(taxonomy) == [["mail", ["a letter"], ["a book"], 1.0, ["email"]]]


def test_training_metadata_has_released_keys():
    names = ["images", "labels", "held_out", "calibration", "tuned_on", "fixed_thresholds"]
    assert list(TrainingMetadata.create_empty(2).to_stored()) == [f"training.{name}" for name in names]


def test_metrics_round_trip_with_released_keys():
    shared = {"precision": 0.2, "recall": 0.3, "calibration_error": 0.4}
    attribute = {"ap": 0.5, "interval": [0.1, 0.9], "split_interval": None} | shared
    stored = {"map": 0.5, "jaccard": None, "attributes": {"face": attribute}} | shared
    metrics = deserialize_metrics(stored)
    assert metrics.attributes["face"].interval == (0.1, 0.9)
    assert json.loads(json.dumps(serialize_metrics(metrics))) == stored
