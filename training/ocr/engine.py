"""Reads the lines of text in an image. The text stays in memory, and only until the recognizers have analyzed it."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from training.common.entities import Box, TextLine
from training.common.types import Pixels

OCR_MAX_SIDE = 2000  # pixels; at this size an A4 page has 170 dots per inch

# RapidOCR cannot resize a strip beyond these limits.
_MIN_STRIP_SIDE = 8
_MAX_ASPECT_RATIO = 60


class OcrEngine:
    """RapidOCR, whose models ship in its package and are loaded on first use."""

    def read_lines(self, image: Pixels) -> list[TextLine]:
        """Returns the lines from top to bottom.

        A tall image, such as a long screenshot, is read in overlapping strips so that it is not downscaled too far.
        """
        height, width = image.shape[:2]
        strip_height = max(OCR_MAX_SIDE, 2 * width)
        if height <= strip_height:
            return list(self._read_strip(image, 0, height))
        lines: list[TextLine] = []
        for top in range(0, height - strip_height // 10, strip_height * 9 // 10):
            lines += self._read_strip(image[top : top + strip_height], top, height)
        return lines

    def _read_strip(self, strip: Pixels, top: int, image_height: int) -> Iterator[TextLine]:
        shorter_side, longer_side = sorted(strip.shape[:2])
        if shorter_side < _MIN_STRIP_SIDE or longer_side > _MAX_ASPECT_RATIO * shorter_side:
            return

        def normalize_polygon(corners: Any) -> Box:
            xs, ys = (np.add(corners, [0, top]) / [strip.shape[1], image_height]).clip(0, 1).T
            return float(xs.min()), float(ys.min()), float(xs.max()), float(ys.max())

        bgr_pixels = np.ascontiguousarray(strip[..., ::-1])
        result = self._rapid_ocr(bgr_pixels)
        for line_index, text in enumerate(getattr(result, "txts", None) or ()):
            words = []
            offset = 0
            for word, _, corners in result.word_results[line_index]:
                start = text.find(word, offset)
                if corners is not None and start >= 0:
                    offset = start + len(word)
                    words.append((start, offset, normalize_polygon(corners)))
            yield TextLine(text, words or [(0, len(text), normalize_polygon(result.boxes[line_index]))])

    @cached_property
    def _rapid_ocr(self) -> Any:
        # onnxruntime reads this on import. Its `disable_telemetry_events` takes effect too late to stop the reporting.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import torch
        from rapidocr import RapidOCR

        return RapidOCR(
            params={
                "Global.log_level": "critical",
                "Global.max_side_len": OCR_MAX_SIDE,
                "Global.return_word_box": True,
                "Det.limit_side_len": 480,  # smaller images are upscaled to this size
                "Rec.rec_batch_num": 1,  # a batch is padded to its longest line, which wastes CPU time
                "EngineConfig.onnxruntime.intra_op_num_threads": torch.get_num_threads(),
                "EngineConfig.onnxruntime.enable_cpu_mem_arena": True,
            }
        )
