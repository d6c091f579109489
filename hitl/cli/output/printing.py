"""Printing primitives. Results go to standard output; notes and logs go to standard error."""

import json
import logging
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import singledispatch
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from hitl.core.progress import console
from hitl.schemas.results import ImageError

PIPED_TABLE_WIDTH = 200


class ConsoleLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = f"{time.strftime('%H:%M:%S')} {escape_unprintable(record.getMessage())}"
        console.print(text, style="yellow" if record.levelno > logging.INFO else "dim")


def escape_unprintable(text: str) -> str:
    """A file name may contain line breaks or terminal escape sequences."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def print_line(text: str = "") -> None:
    print(escape_unprintable(text), flush=True)


def print_note(text: str) -> None:
    """Prints to standard error, so that piped results stay parseable."""
    console.print(text)


def print_json(fields: Mapping[str, Any]) -> None:
    print_line(json.dumps(fields))


def print_result(result: Any, as_json: bool) -> None:
    """Prints a result dataclass: its fields as one JSON line, or its registered text form."""
    if as_json:
        print_json(asdict(result))
    else:
        print_text(result)


def echo_results[T](results: Iterable[T], as_json: bool) -> Iterator[T]:
    """Prints and yields each result as it arrives."""
    for result in results:
        print_result(result, as_json)
        yield result


def print_results(results: Iterable[Any], as_json: bool) -> None:
    for result in results:
        print_result(result, as_json)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    value_columns = [Column(heading, justify="right") for heading in headings[1:]]
    table = Table(headings[0], *value_columns, box=box.SIMPLE_HEAD, collapse_padding=True)
    for row in rows:
        table.add_row(*map(escape_unprintable, row))
    width = None if sys.stdout.isatty() else PIPED_TABLE_WIDTH
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)


@singledispatch
def print_text(result: object) -> None:
    """Prints a result for human readers. The modules of this package register an implementation for each type."""
    raise NotImplementedError(f"No text form is registered for {type(result).__name__}.")


@print_text.register
def _print_image_error(result: ImageError) -> None:
    print_line(f"{result.path}  ERROR: {result.error}")
