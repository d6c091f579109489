"""Runs a query strategy, and validates what it returns."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from hitl.algorithms.query_strategies.base import PoolState, QueryResult, QueryStrategy
from hitl.core.errors import HitlError


class _InvalidResultError(Exception):
    """Its message describes a value that a strategy returned."""


def run_query(strategy: QueryStrategy, pool_state: PoolState, count: int) -> list[QueryResult]:
    """Returns at most `count` results, one per duplicate group, each with at least one column.

    Raises:
        HitlError: The strategy selected an unqueryable row or column, or returned a value of the wrong type.
    """
    if count <= 0 or not pool_state.queryable_mask.any():
        return []
    selections = strategy.query(_make_state_read_only(pool_state), count)
    try:
        return _collect_results(selections, pool_state, count)
    except _InvalidResultError as error:
        raise HitlError(f"The query strategy {type(strategy).__name__} returned {error}.") from None


def _collect_results(selections: object, pool_state: PoolState, count: int) -> list[QueryResult]:
    if not isinstance(selections, Iterable):
        raise _InvalidResultError(f"{type(selections).__name__}; expected an iterable of row indices or QueryResult")
    result_by_group: dict[str, QueryResult] = {}
    for selection in selections:
        result = selection if isinstance(selection, QueryResult) else QueryResult(selection)
        row = _validate_row(result.row, pool_state)
        group = pool_state.duplicate_groups[row]
        if group in result_by_group:
            continue
        if not isinstance(result.reason, str):
            raise _InvalidResultError(f"reason={result.reason!r} for row {row}; expected a string")
        columns = _validate_columns(result.columns, row, pool_state) or pool_state.select_columns(row)
        result_by_group[group] = QueryResult(row, columns, result.reason)
        if len(result_by_group) == count:
            break
    return list(result_by_group.values())


def _validate_row(value: object, pool_state: PoolState) -> int:
    row = _validate_index("row", value, len(pool_state.scores))
    if not pool_state.queryable_mask[row].any():
        raise _InvalidResultError(f"row {row}, which is not in pool_state.queryable_rows")
    return row


def _validate_columns(values: object, row: int, pool_state: PoolState) -> list[int]:
    if not isinstance(values, Iterable):
        raise _InvalidResultError(f"columns={values} for row {row}; expected a sequence of column indices")
    columns = [_validate_index("column", value, pool_state.scores.shape[1]) for value in values]
    for column in columns:
        if not pool_state.queryable_mask[row, column]:
            raise _InvalidResultError(f"column {column} for row {row}, where pool_state.queryable_mask is False")
    if len(set(columns)) < len(columns) or len(columns) > pool_state.max_attribute_count:
        limit = pool_state.max_attribute_count
        raise _InvalidResultError(f"columns={columns} for row {row}; expected at most {limit} distinct columns")
    return columns


def _validate_index(axis_name: str, value: object, size: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise _InvalidResultError(f"a {axis_name} of type {type(value).__name__}; expected an integer index")
    index = int(value)
    if not 0 <= index < size:
        raise _InvalidResultError(f"{axis_name} {index}; expected an index in [0, {size})")
    return index


def _make_state_read_only(pool_state: PoolState) -> PoolState:
    """A strategy that wrote to the arrays would corrupt later queries, and the mask that validates its result."""
    return replace(
        pool_state,
        scores=_make_read_only_view(pool_state.scores),
        labels=_make_read_only_view(pool_state.labels),
        queryable_mask=_make_read_only_view(pool_state.queryable_mask),
        queried_mask=_make_read_only_view(pool_state.queried_mask),
        duplicate_groups=_make_read_only_view(pool_state.duplicate_groups),
        attribute_weights=_make_read_only_view(pool_state.attribute_weights),
    )


def _make_read_only_view[T: np.generic](array: NDArray[T]) -> NDArray[T]:
    view = array.view()
    view.flags.writeable = False
    return view
