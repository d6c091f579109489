"""`explain`, `weaknesses`, `simulate` and `profiles`, with the real encoder."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from connectors.formats import read_dataset
from hitl import Workspace
from hitl.schemas.verdicts import Verdict
from saliency.heatmap import find_peak
from tests.helpers import run_cli
from tests.hitl.cli.cli_helpers import find_test_image, run_json


@pytest.mark.parametrize(("requested_name", "attribute"), [("a105_face_all", "face"), ("email", "email")])
def test_explain_peaks_inside_ground_truth_box(
    trained_directory, synthetic_label_file, tmp_path, requested_name, attribute
):
    images = [image for image in read_dataset(synthetic_label_file).images if attribute in image.present]
    paths = [image.path for image in images]
    results = run_json(trained_directory, "explain", *paths, "--attribute", requested_name, "--out", tmp_path / "maps")
    assert len(results) >= 2
    for image, result in zip(images, results, strict=True):
        size = Image.open(image.path).size
        assert Image.open(result["overlay"]).size == size
        x, y = np.multiply(find_peak(np.load(result["map"])), size)
        ((left, top, width, height),) = image.present[attribute]
        assert left < x < left + width
        assert top < y < top + height


def test_explain_maps_attributes_above_saliency_threshold(
    trained_directory, synthetic_label_file, tmp_path, monkeypatch
):
    arguments = ["explain", find_test_image(synthetic_label_file, "face").path, "--out", tmp_path]
    assert {result["attribute"] for result in run_json(trained_directory, *arguments)} == {"face", "person"}
    monkeypatch.setenv("HITL_SALIENCY__THRESHOLD", "0")
    assert len(run_json(trained_directory, *arguments)) == 18


def test_weaknesses_has_verdicts_and_ratings_from_boxes(trained_directory):
    (status,) = run_json(trained_directory, "status")
    verdicts = {row["attribute"]: row["verdict"] for row in status["weaknesses"]["verdicts"]}
    assert verdicts == {name: attribute["verdict"] for name, attribute in status["attributes"].items()}
    assert verdicts["face"] == Verdict.TOO_FEW_POSITIVES
    assert verdicts["name"] != Verdict.TOO_FEW_POSITIVES
    (report,) = run_json(trained_directory, "weaknesses", "Name")
    assert report["ratings"][0]["source"] == "boxes"
    assert Path(report["verdicts"][0]["examples"][0]).is_file()
    assert "Too few examples: " in run_cli("weaknesses", "-w", trained_directory).stdout


def test_simulate_returns_curve_per_policy_and_changes_nothing(trained_directory, synthetic_label_file):
    expected_status = run_json(trained_directory, "status")
    hitl_curve, random_curve = run_json(
        trained_directory, "simulate", synthetic_label_file, "--images", 12, "--seeds", 1
    )
    for curve, policy in ((hitl_curve, "hitl"), (random_curve, "random")):
        assert curve["way"] == policy
        assert [point["images"] for point in curve["points"]] == [0, 4, 8, 12]
        assert curve["points"][-1]["f1"] == 1
    assert hitl_curve["points"][-1]["actions"] < random_curve["points"][-1]["actions"]
    assert run_json(trained_directory, "status") == expected_status


def test_simulate_with_noisy_raters_is_deterministic(trained_directory, synthetic_label_file):
    options = {"ways": ["thesis"], "crowd": "reference", "images": [20], "seeds": 1}
    (first_curve,) = Workspace(trained_directory).simulate(synthetic_label_file, **options)
    (second_curve,) = Workspace(trained_directory).simulate(synthetic_label_file, **options)
    assert first_curve == second_curve
    assert first_curve.points[-1].answers == 60
    assert first_curve.points[-1].f1 < 1


def test_risk_follows_profile_and_is_evaluated(trained_directory, synthetic_label_file):
    workspace = Workspace(trained_directory)
    receipt_path = find_test_image(synthetic_label_file, "receipt").path
    for profile, rating in (("low", 1), ("high", 5)):
        workspace.profiles.save(profile, dict.fromkeys(workspace.context.taxonomy.ids, 1) | {"receipt": rating})
    for method in ("AP-PR", "pr_cnn"):
        (low,) = run_json(trained_directory, "scan", receipt_path, "--profile", "low", "--risk", method)
        (high,) = run_json(trained_directory, "scan", receipt_path, "--profile", "high", "--risk", method)
        assert low["risk"] < 1.5
        assert high["risk"] > 4
        assert high["reasons"][0]["attribute"] == "receipt"

    l1_errors = {row["method"]: row["l1"] for row in run_json(trained_directory, "profiles", "evaluate", "high")}
    assert set(l1_errors) == {"ap_pr", "pr_cnn"}
    assert max(l1_errors.values()) < 0.5
    filter_metrics = workspace.profiles.filter(2.5, "high")
    assert filter_metrics.sensitive_missed.out_of + filter_metrics.harmless_flagged.out_of == 26
    assert filter_metrics.sensitive_missed.share == 0
    assert filter_metrics.sensitive_missed.interval[0] == 0


def test_profiles_study_compares_model_with_people_on_attributes_with_images(trained_directory, tmp_path):
    (tmp_path / "stated.tsv").write_text("a37_receipt\t5\t3\na55_religion\t4\t4")
    (tmp_path / "seen.tsv").write_text("a55_religion\t1\t2\na37_receipt\t3\t3")
    (study,) = run_json(trained_directory, "profiles", "study", tmp_path / "stated.tsv", tmp_path / "seen.tsv")
    receipt, religion = study["judgements"]
    assert receipt["stated"] == 4
    assert receipt["from_images"] == 3
    assert receipt["ap_pr"] == pytest.approx(4, abs=0.3)
    assert religion["ap_pr"] is None
    rows = [(judge["judge"], judge["attributes"], judge["l1"]) for judge in study["judges"][:2]]
    assert rows == [("people", 2, 1.75), ("people", 1, 1)]
