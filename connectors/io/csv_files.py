"""Lenient reading of hand-edited or spreadsheet CSV, and writing with protection against formula injection."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from connectors.errors import ConnectorError

_DELIMITERS = "\t;|,"
_DELIMITER_SAMPLE_LINES = 50
_QUOTED_TEXT = re.compile(r'"[^"]*"')
_FORMULA_PREFIX = re.compile(r"\s*[=+@-]|[\t\r]")
_SIGNED_INTEGER = re.compile(r"[+-]\d+")
_TRUE_WORDS = {"yes", "y", "true", "x", "present"}
_FALSE_WORDS = {"no", "n", "false", "absent"}

csv.field_size_limit(10_000_000)  # one cell may contain all of an image's boxes


def iter_rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yields each row's location ("PATH, line N") and its stripped cells."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        reader = csv.reader(lines, delimiter=_detect_delimiter(lines), skipinitialspace=True, strict=True)
        for row in reader:
            yield f"{path}, line {reader.line_num}", [cell.strip() for cell in row]
    except UnicodeDecodeError:
        raise ConnectorError(f'{path} is not in UTF-8. Save it as "CSV UTF-8".') from None
    except csv.Error as error:
        raise ConnectorError(f"{path} is not valid CSV: {error}.") from None


def iter_records(
    path: Path, columns: Sequence[str], synonyms: Mapping[str, str] = {}
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields each row's location and its cells by normalized column name. Repeated headers are skipped.

    Args:
        columns: The required columns. The header is the first row that has all of them.
        synonyms: The canonical column name for each alternative one.
    """

    def parse_header(cells: list[str]) -> list[str]:
        return [synonyms.get(name, name) for name in map(normalize_column_name, cells)]

    rows = iter_rows(path)
    candidate_headers = (parse_header(cells) for _, cells in rows)
    header = next((names for names in candidate_headers if set(columns).issubset(names)), None)
    if not header:
        raise ConnectorError(f"{path} needs a header that names the columns {', '.join(columns)}.")
    if duplicate_names := [name for name in header if name and header.count(name) > 1]:
        raise ConnectorError(f"{path} has two columns named {duplicate_names[0]}. Rename one.")
    for location, cells in rows:
        if any(cells[len(header) :]):
            raise ConnectorError(
                f"{location}: there are more cells than the header has. Quote cells that contain the delimiter."
            )
        # Comparing the first cell first avoids normalizing every cell of the file.
        is_header = parse_header(cells[:1]) == header[:1] and parse_header(cells) == header
        if not is_header:
            yield location, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))


def normalize_column_name(name: str) -> str:
    return "_".join(name.lower().split())


def parse_bool(cell: str) -> bool | None:
    """Returns None unless `cell` is 1, 0 or a word such as "yes" or "absent"."""
    word = cell.lower()
    number = parse_number(cell)
    if word in _TRUE_WORDS or number == 1:
        return True
    if word in _FALSE_WORDS or number == 0:
        return False
    return None


def parse_number(cell: str) -> float | None:
    """Accepts a decimal point or a decimal comma. Returns None if `cell` is not a number."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def format_csv(header: Sequence[str] | None, rows: Iterable[Iterable[object]]) -> str:
    """Returns CSV text. A cell that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    if header:
        writer.writerow(map(_escape_formula, header))
    writer.writerows(map(_escape_formula, row) for row in rows)
    return buffer.getvalue()


def unescape_formula(cell: str) -> str:
    """Removes the apostrophe that `format_csv` adds."""
    return cell[1:] if cell.startswith("'") and _FORMULA_PREFIX.match(cell, 1) else cell


def _escape_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and _FORMULA_PREFIX.match(cell) and not _SIGNED_INTEGER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def _detect_delimiter(lines: list[str]) -> str:
    """Returns the delimiter that occurs, outside quotes, in most of the first lines."""
    unquoted_lines = [_QUOTED_TEXT.sub("", line) for line in lines[:_DELIMITER_SAMPLE_LINES]]
    return max(_DELIMITERS, key=lambda delimiter: sum(delimiter in line for line in unquoted_lines))
