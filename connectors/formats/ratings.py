"""CSV tables of privacy ratings, with one row per attribute and one column per person or profile."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from connectors.errors import ConnectorError
from connectors.io.csv_files import format_csv, iter_rows, parse_number
from connectors.io.files import write_atomically

_ATTRIBUTE_COLUMN_NAMES = ("attribute", "attributes", "attribute_id")

type _Row = tuple[str, list[str]]  # location and cells


@dataclass(frozen=True)
class RatingTable:
    """`values` has the shape (attributes, columns), with ratings from 1 to 5 and NaN for an empty cell."""

    attribute_names: list[str]
    column_names: list[str]
    values: NDArray[np.float64]


def read_ratings(path: Path) -> RatingTable:
    """Reads the numeric columns, and numbers the unnamed ones. Without a header, the attribute column is the first."""
    rows = [(location, cells) for location, cells in iter_rows(path) if any(cells[1:])]
    header, attribute_index, body = _split_header(rows)
    numeric_indices = {index for _, cells in body for index, cell in enumerate(cells) if parse_number(cell) is not None}
    rating_indices = sorted(numeric_indices - {attribute_index})
    if not rating_indices:
        raise ConnectorError(f"{path} has no ratings. Each row needs an attribute, and then a number from 1 to 5.")
    ratings_by_name: dict[str, list[float]] = {}
    for location, cells in body:
        name = _get_cell(cells, attribute_index)
        ratings = [_parse_rating(location, _get_cell(cells, index)) for index in rating_indices]
        if not name:
            raise ConnectorError(f"{location}: the attribute is missing.")
        if name.casefold() in map(str.casefold, ratings_by_name):
            raise ConnectorError(f"{location}: the attribute is rated twice.")
        if not np.isnan(ratings).all():
            ratings_by_name[name] = ratings
    column_names = [_get_cell(header, index) or str(number) for number, index in enumerate(rating_indices, 1)]
    return RatingTable(list(ratings_by_name), column_names, np.array(list(ratings_by_name.values())))


def write_ratings(path: Path, table: RatingTable) -> None:
    rows = ([name, *ratings] for name, ratings in zip(table.attribute_names, table.values.tolist(), strict=True))
    write_atomically(path, format_csv(["attribute", *table.column_names], rows).encode())


def _split_header(rows: list[_Row]) -> tuple[list[str], int, list[_Row]]:
    """Returns the header (empty if there is none), the attribute column's index, and the data rows."""
    for row_index, (_, header) in enumerate(rows):
        for column_index, cell in enumerate(header):
            if cell.lower() in _ATTRIBUTE_COLUMN_NAMES:
                body = [(location, cells) for location, cells in rows[row_index + 1 :] if cells != header]
                return header, column_index, body
    return [], 0, rows


def _get_cell(cells: list[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def _parse_rating(location: str, cell: str) -> float:
    if not cell:
        return np.nan
    rating = parse_number(cell)
    if rating is None or not 1 <= rating <= 5:
        raise ConnectorError(f"{location}: '{cell}' is not a rating from 1 to 5. A header needs a column 'attribute'.")
    return rating
