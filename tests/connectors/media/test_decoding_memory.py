import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from connectors.media import images
from connectors.media.metadata import find_personal_fields
from connectors.media.semaphore import WeightedSemaphore
from tests.connectors.image_files import decode_image, encode_image
from tests.helpers import make_image

PEAK_MEMORY_SCRIPT = """
import re, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from connectors.media import images, semaphore

def get_peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

path, pixel_count, thread_count = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
images._pixel_budget = semaphore.WeightedSemaphore(pixel_count)
baseline = get_peak_bytes()
with ThreadPoolExecutor(thread_count) as threads:
    list(threads.map(lambda _: images.read_image(path, hash_pixels=True).width, range(thread_count)))
print((get_peak_bytes() - baseline) / pixel_count)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("thread_count", [1, 4])
def test_peak_memory_is_one_decoded_image_and_its_result(tmp_path, thread_count):
    Image.new("RGBA", (5000, 5000), (9, 9, 9, 128)).save(path := tmp_path / "a.png", compress_level=1)
    command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, path, str(5000 * 5000), str(thread_count)]
    bytes_per_pixel = float(subprocess.check_output(command))
    assert bytes_per_pixel < 14  # less than two decodes, each with 4 for RGBA and 3 for the result


def test_read_image_reduces_huge_image_only_with_min_side(monkeypatch):
    monkeypatch.setattr(images, "MAX_REDUCED_PIXELS", 200_000)
    image = make_image(0, (1001, 1000))
    content = encode_image(image, "BMP")
    decoded = decode_image(content, min_side=100)
    assert (decoded.width, decoded.height) == (1001, 1000)
    assert np.array_equal(decoded.pixels, image.reduce(3))
    assert decode_image(content, min_side=500).pixels.shape == (500, 501, 3)
    assert decode_image(content).pixels.shape == (1000, 1001, 3)


@pytest.mark.parametrize(("error_type", "reason"), [(MemoryError, "not enough memory"), (KeyError, "damaged")])
def test_any_decoder_exception_becomes_unreadable_image(monkeypatch, error_type, reason):
    def raise_error(image):
        raise error_type

    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load", raise_error)
    with pytest.raises(images.UnreadableImageError, match=reason):
        decode_image(encode_image(make_image(0), "PNG"))


def test_find_personal_fields_does_not_decode_png(monkeypatch):
    upload = images.InMemoryImage("image", encode_image(make_image(0), "PNG"))
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load", None)
    assert find_personal_fields(upload) == {}


def test_semaphore_admits_concurrent_reservations_within_capacity():
    semaphore, barrier = WeightedSemaphore(10), threading.Barrier(2, timeout=60)

    def reserve(amount):
        with semaphore.reserve(amount):
            return barrier.wait()

    with ThreadPoolExecutor(2) as threads:
        assert sorted(threads.map(reserve, [4, 6])) == [0, 1]
