"""Renders the templates. Charts are plain SVG, so a report needs no script."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePath
from typing import Any, Self

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse

from connectors.labelstudio.delivery import build_data_url
from hitl.schemas.dashboard import GalleryKind
from hitl.schemas.verdicts import Verdict
from hitl.storage.tables import utc_now

_GALLERY_TITLES = {
    GalleryKind.FALSE_NEGATIVES: "False negatives",
    GalleryKind.FALSE_POSITIVES: "False positives",
    GalleryKind.MISLOCALIZED_MAPS: "Mislocalized saliency maps",
}


@dataclass(frozen=True)
class Axis:
    """A chart's axis. Calling it maps a value to a position from 0 to 1."""

    ticks: list[float]

    @classmethod
    def from_values(cls, values: Sequence[float], min_step: float, max_value: float = math.inf) -> Self:
        """Returns an axis that spans `values` in up to six steps of 1, 2 or 5 times a power of ten."""
        low, high = min(values), max(values)
        exponents = itertools.count(math.floor(math.log10(min_step)))
        steps = (mantissa * 10.0**exponent for exponent in exponents for mantissa in (1, 2, 5))
        step = next(step for step in steps if step >= min_step and 5 * step >= high - low)
        first_index = math.floor(low / step + 1e-9)
        last_index = math.ceil(high / step - 1e-9)
        if first_index == last_index:
            if (last_index + 1) * step > max_value:
                first_index -= 1
            else:
                last_index += 1
        return cls([round(index * step, 6) for index in range(first_index, last_index + 1)])

    def __call__(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


def format_percent(fraction: float | None, digit_count: int = 1) -> str:
    return "\N{EN DASH}" if fraction is None else f"{100 * fraction:.{digit_count}f}"


def format_duration(seconds: float) -> str:
    for unit_seconds, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 1.5 * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    return f"{seconds:.0f} s"


def format_age(timestamp: datetime) -> str:
    return format_duration((utc_now() - timestamp).total_seconds())


_environment = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, auto_reload=False
)
_environment.globals |= {"Axis": Axis, "Verdict": Verdict, "GALLERY_TITLES": _GALLERY_TITLES}
_environment.filters |= {
    "percent": format_percent,
    "duration": format_duration,
    "age": format_age,
    "data_url": build_data_url,
    "number": "{:,.0f}".format,
    "basename": lambda path: PurePath(path).name,
    "get": dict.get,
    "zip": lambda first, second: list(zip(first, second, strict=True)),
}


def render_html(template: str, /, **values: Any) -> str:
    return _environment.get_template(template).render(values)


def render_page(template: str, status_code: int = 200, /, **values: Any) -> HTMLResponse:
    return HTMLResponse(render_html(template, **values), status_code)


def compile_templates() -> None:
    for name in _environment.list_templates():
        _environment.get_template(name)
