"""A drawing surface that records the bounding box of each attribute that is drawn on it."""

from functools import cache
from math import cos, sin
from pathlib import Path
from random import Random

import matplotlib
from PIL import Image, ImageDraw, ImageFont

type Corners = tuple[float, float, float, float]  # left, top, right and bottom, in pixels

CORNER_RADIUS = 12
LINE_SPACING = 1.45


class DocumentCanvas:
    """A page or a card that is filled from the top down.

    Attributes:
        labeled_boxes: The attribute id and the box of everything labeled so far.
        cursor_y: The top of the next line, in pixels.
    """

    def __init__(
        self, size: tuple[int, int], background_color: str, text_color: str = "black", attribute: str | None = None
    ) -> None:
        """`attribute` labels the whole document."""
        self.image = Image.new("RGBA", size)
        self.draw = ImageDraw.Draw(self.image)
        self.draw.rounded_rectangle((0, 0, *size), CORNER_RADIUS, background_color)
        self.labeled_boxes: list[tuple[str, Corners]] = [(attribute, (0, 0, *size))] if attribute else []
        self.cursor_y = 18.0
        self._text_color = text_color

    def write_line(
        self, text: str, attribute: str | None = None, font_size: int = 18, font: str = "Sans", x: int = 20
    ) -> None:
        """Writes a line in a DejaVu `font`, and labels it if `attribute` is set."""
        position = (x, self.cursor_y)
        loaded_font = _load_font(font, font_size)
        self.draw.text(position, text, self._text_color, loaded_font)
        if attribute:
            self.labeled_boxes.append((attribute, self.draw.textbbox(position, text, loaded_font)))
        self.cursor_y += LINE_SPACING * font_size

    def draw_signature(self, rng: Random) -> None:
        """Draws a looping curve whose amplitude varies."""
        loop_frequency = rng.uniform(0.25, 0.45)
        amplitude_frequency = rng.uniform(0.04, 0.1)
        points = []
        for step in range(rng.randint(90, 150)):
            amplitude = 9 + 13 * sin(amplitude_frequency * step) ** 2
            x = 40 + 1.1 * step + 11 * cos(loop_frequency * step)
            y = self.cursor_y + 28 + amplitude * sin(loop_frequency * step + 1)
            points.append((x, y))
        self.draw.line(points, "navy", 2, "curve")
        right = max(x for x, _ in points) + 2
        self.labeled_boxes.append(("signature", (28, self.cursor_y + 4, right, self.cursor_y + 52)))
        self.cursor_y += 62


@cache
def _load_font(name: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"DejaVu{name}.ttf"), size)
