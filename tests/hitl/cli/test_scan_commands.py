"""`scan`, `redact` and `serve`, with the real encoder."""

import csv
import json
import shutil
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import ExifTags, Image
from sklearn.datasets import load_sample_image

from connectors.formats import read_dataset
from hitl import Workspace
from hitl.storage import tables
from hitl.web.server import MAX_UPLOAD_BYTES
from tests.helpers import list_rows, run_cli
from tests.hitl.cli.cli_helpers import find_test_image, run_json


def compute_black_fraction(path, box):
    x, y, width, height = map(round, box)
    pixels = np.asarray(Image.open(path).convert("L"))
    return (pixels[y : y + height, x : x + width] < 12).mean()


def test_scan_detects_and_localizes_receipt(trained_directory, synthetic_label_file):
    receipt = find_test_image(synthetic_label_file, "receipt")
    (result,) = run_json(trained_directory, "scan", receipt.path)
    assert "receipt" in result["found"]
    assert "face" not in result["found"]
    x, y, width, height = next(region["box"] for region in result["regions"] if region["attribute"] == "receipt")
    left, top, true_width, true_height = receipt.present["receipt"][0]
    assert left < x + width / 2 < left + true_width
    assert top < y + height / 2 < top + true_height


def test_scan_scores_match_alone_batched_and_cached(trained_directory, synthetic_label_file, photo_directory, tmp_path):
    stored_path = synthetic_label_file.with_name("000.jpg")
    new_path = tmp_path / "copy.jpg"
    new_path.write_bytes(stored_path.read_bytes() + b"\0")
    expected_files = sorted(trained_directory.rglob("*.safetensors"))
    (cached,) = run_json(trained_directory, "scan", stored_path)
    (alone,) = run_json(trained_directory, "scan", new_path)
    batch = run_json(trained_directory, "scan", photo_directory / "000.jpg", new_path, photo_directory / "001.jpg")
    assert cached["scores"] == pytest.approx(alone["scores"], abs=0.01)
    assert batch[1]["scores"] == pytest.approx(alone["scores"], abs=0.01)
    assert sorted(trained_directory.rglob("*.safetensors")) == expected_files


def test_scan_reports_unreadable_image_and_continues(trained_directory, synthetic_label_file, tmp_path):
    (tmp_path / "bad.jpg").write_text("text")
    paths = [tmp_path / "bad.jpg", synthetic_label_file.with_name("000.jpg")]
    error, result = run_json(trained_directory, "scan", *paths, exit_code=1)
    assert set(error) == {"path", "error"}
    assert "scores" in result


def test_scan_loads_no_text_tower(trained_directory, photo_directory, monkeypatch):
    monkeypatch.setattr("training.encoders.siglip.SiglipEncoder.load_text_embedder", None)
    assert run_json(trained_directory, "scan", photo_directory / "012.jpg")[0]["found"]


def test_scan_localizes_text_without_labels_and_stores_none(workspace, synthetic_label_file):
    letter = find_test_image(synthetic_label_file, "email")
    images = read_dataset(synthetic_label_file).images
    receipt = next(image for image in images if "receipt" in image.present and "email" in image.absent)
    workspace.add(letter.path, receipt.path)
    letter_result, receipt_result = workspace.scan(letter.path, receipt.path)
    assert "email" in letter_result.found
    assert "email" not in receipt_result.found
    assert letter_result.personal_data is None
    boxes = [region.box for region in letter_result.regions if region.attribute == "email"]
    assert boxes == [pytest.approx(letter.present["email"][0], abs=12)]
    assert not any(b"example.com" in path.read_bytes() for path in workspace.context.paths.root.rglob("*.*"))


def test_add_skips_ocr_on_image_without_text(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr("training.ocr.engine.OcrEngine.read_lines", lambda *_: pytest.fail("OCR was run"))
    Image.fromarray(load_sample_image("flower.jpg")).save(tmp_path / "flower.jpg")
    assert workspace.add(tmp_path / "flower.jpg").added == 1


def test_scan_without_workspace_exits_3_above_risk_threshold(synthetic_label_file, tmp_path):
    shutil.copy(find_test_image(synthetic_label_file, "face").path, tmp_path / "=face.jpg")
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (52.0, 1.0, 2.0)}
    Image.fromarray(load_sample_image("flower.jpg")).save(tmp_path / "flower.jpg", exif=exif)
    result = run_cli("scan", ".", "--csv", "--fail-above", 3, cwd=tmp_path)
    face, flower = csv.DictReader(result.stdout.splitlines())
    assert result.returncode == 3
    assert float(face["risk"]) > 3
    assert face["identifiable"] == "True"
    assert flower["risk"] == "3.00"
    assert flower["found"] == ""
    assert flower["metadata"] == "EXIF GPS"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["=face.jpg", "flower.jpg"]


def test_redact_without_workspace_covers_regions_and_overwrites_nothing(synthetic_label_file, tmp_path):
    face = find_test_image(synthetic_label_file, "face")
    letter = find_test_image(synthetic_label_file, "email")
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "A. Specimen"
    exif[ExifTags.Base.Orientation] = 6
    directory = tmp_path / "photos"
    directory.mkdir()
    Image.open(face.path).rotate(90, expand=True).save(directory / "face.jpg", exif=exif, comment="A. Specimen")
    Image.open(letter.path).save(directory / "letter.png")
    (directory / "unreadable.jpg").write_text("text")
    original_contents = {path: path.read_bytes() for path in directory.iterdir()}

    result = run_cli(
        "redact", "photos", "--out", "photos", "--attribute", "face", "--attribute", "email", "--json", cwd=tmp_path
    )
    face_result, letter_result, error = map(json.loads, result.stdout.splitlines())
    assert result.returncode == 1
    assert "error" in error
    assert list(tmp_path.iterdir()) == [directory]
    assert all(path.read_bytes() == content for path, content in original_contents.items())
    assert compute_black_fraction(letter_result["output"], letter.present["email"][0]) > 0.9

    face_copy = Path(face_result["output"])
    assert compute_black_fraction(face_copy, face.present["face"][0]) > 0.9
    assert compute_black_fraction(face_copy, (0, 0, 720, 600)) < 0.5
    assert Image.open(face_copy).size == (720, 600)
    assert face_result["metadata"] == ["EXIF Artist"]
    assert b"Specimen" not in face_copy.read_bytes()
    assert b"Exif" not in face_copy.read_bytes()
    reasons = {finding["attribute"]: finding["why"] for finding in face_result["remaining"]}
    assert reasons["person"] == "it was not among those to cover"


def test_exported_model_matches_workspace_and_is_served_behind_token(trained_directory, synthetic_label_file, tmp_path):
    model_directory = tmp_path / "model"
    run_json(trained_directory, "export", "--format", "model", "--out", model_directory)
    receipt_path = find_test_image(synthetic_label_file, "receipt").path
    (expected,) = run_json(trained_directory, "scan", receipt_path)
    (actual,) = run_json("hitl-workspace", "scan", receipt_path, "--model", model_directory)
    assert actual["found"] == expected["found"]
    assert actual["scores"] == pytest.approx(expected["scores"], abs=0.01)
    model_card = model_directory / "README.md"
    measured_section, _, remainder = model_card.read_text().partition("Unmeasured")
    assert "`name`" in measured_section
    assert "`face`" in remainder
    assert "`specimens.json`: 52 images" in remainder

    with (
        Workspace.temporary(model_directory) as workspace,
        workspace.serve() as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=120) as client,
    ):
        assert client.get("/health").status_code == 200
        assert client.post("/scan", content=b"").status_code == 401
        client.headers["Authorization"] = f"Bearer {server.secret}"
        assert client.post("/scan", files={"file": receipt_path.read_bytes()}).json()["found"] == expected["found"]
        assert "not an image" in client.post("/scan", content=b"text").json()["detail"]
        assert "no stored profile" in client.post("/scan", params={"profile": str(model_card)}).json()["detail"]
        assert client.post("/scan", content=bytes(MAX_UPLOAD_BYTES + 1)).status_code == 413
        response = client.post("/redact", params={"attribute": "date_time"}, content=receipt_path.read_bytes())
        assert "receipt" in json.loads(response.headers["X-Hitl-Remaining"])
        assert response.headers["Content-Type"] == "image/jpeg"
        assert list_rows(workspace, tables.Image) == []
