"""What every `RegionDetector` must satisfy."""

import numpy as np
import pytest
import torch

from connectors.formats import read_dataset
from connectors.media.images import read_image
from hitl.config import ModelSettings
from hitl.inference.components import DETECTORS
from training.detectors.base import DetectionQuery
from training.encoders.siglip import SiglipEncoder

QUERIES = [
    DetectionQuery(("a face",), "face", is_expected=True),
    DetectionQuery(("a license plate",), "plate"),
    DetectionQuery(("a signature",), "signature", is_expected=True),
    DetectionQuery(("a person",), is_expected=True),
]


@pytest.fixture(scope="module", params=DETECTORS.built_ins)
def detector(request, small_encoder, tmp_path_factory):
    encoder = SiglipEncoder(str(small_encoder), torch.device("cpu"), tmp_path_factory.mktemp("text-cache"))
    return DETECTORS.load(request.param, ModelSettings().finder, encoder)


@pytest.fixture(scope="module")
def face_record(synthetic_label_file):
    return next(record for record in read_dataset(synthetic_label_file).images if record.present.get("face"))


@pytest.fixture(scope="module")
def detections_by_image(detector, face_record):
    """For an image with a face, and for a single pixel."""
    return detector.detect([read_image(face_record.path).pixels, np.zeros((1, 1, 3), np.uint8)], QUERIES)


def test_detect_returns_one_list_per_image_and_query(detections_by_image):
    assert [len(detections_by_query) for detections_by_query in detections_by_image] == [len(QUERIES), len(QUERIES)]


def test_detect_returns_normalized_boxes_and_scores(detections_by_image):
    detections = [detection for by_query in detections_by_image for group in by_query for detection in group]
    assert detections
    for detection in detections:
        left, top, right, bottom = detection.box
        assert 0 <= left <= right <= 1
        assert 0 <= top <= bottom <= 1
        assert 0 <= detection.score <= 1


def test_detect_locates_a_face(detections_by_image, face_record):
    image = read_image(face_record.path)
    x, y, width, height = face_record.present["face"][0]
    center_x, center_y = (x + width / 2) / image.width, (y + height / 2) / image.height
    boxes = [detection.box for detection in detections_by_image[0][0]]
    assert any(left < center_x < right and top < center_y < bottom for left, top, right, bottom in boxes)


def test_detect_accepts_no_images(detector):
    assert detector.detect([], QUERIES) == []
