"""Reads a CSV table of binary votes."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from connectors.errors import ConnectorError
from connectors.io.csv_files import iter_records, parse_bool

COLUMNS = ("task", "worker", "label")


class VoteRecord(NamedTuple):
    task: str
    worker: str
    is_positive: bool


def read_votes(path: Path) -> list[VoteRecord]:
    """Skips rows with no label. Names that differ only in Unicode normal form or whitespace are one name."""
    votes = list(_parse_votes(path))
    if not votes:
        raise ConnectorError(f"{path} has no votes below its header.")
    return votes


def _parse_votes(path: Path) -> Iterator[VoteRecord]:
    task_spellings: dict[str, str] = {}
    worker_spellings: dict[str, str] = {}
    for location, cells in iter_records(path, COLUMNS):
        task, worker, label = (cells[column] for column in COLUMNS)
        if not label:
            continue
        if not (task and worker):
            raise ConnectorError(f"{location}: the {'worker' if task else 'task'} is missing.")
        is_positive = parse_bool(label)
        if is_positive is None or label.lower() == "x":
            raise ConnectorError(f"{location}: the label '{label}' is neither yes nor no. Use 1 or 0.")
        yield VoteRecord(_intern_name(task, task_spellings), _intern_name(worker, worker_spellings), is_positive)


def _intern_name(name: str, spellings: dict[str, str]) -> str:
    """Returns the first spelling of `name`, and records it in `spellings` under its normalized form."""
    normalized_name = " ".join(unicodedata.normalize("NFC", name).split())
    return spellings.setdefault(normalized_name, name)
