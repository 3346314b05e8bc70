"""The rules that Great Expectations decides: those on the values of a sheet's cells."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations import expectations as gxe
from great_expectations.data_context.types.base import ProgressBarsConfig

from mrdf.data.case import Case


def blank(cases: Sequence[Case], cells: list[str]) -> list[Case]:
    return _failing(cases, gxe.ExpectColumnValuesToNotBeNull(column="cell"), cell=cells)


def matching(cases: Sequence[Case], cells: list[str], regex: str) -> list[Case]:
    return _failing(cases, gxe.ExpectColumnValuesToNotMatchRegex(column="cell", regex=regex), cell=cells)


def not_among(cases: Sequence[Case], cells: list[str], allowed: list[str]) -> list[Case]:
    return _failing(cases, gxe.ExpectColumnValuesToBeInSet(column="cell", value_set=allowed), cell=cells)


def longer_than(cases: Sequence[Case], cells: list[str], limit: int) -> list[Case]:
    return _failing(cases, gxe.ExpectColumnValueLengthsToBeBetween(column="cell", max_value=limit), cell=cells)


def repeated(cases: Sequence[Case], cells: list[str]) -> list[Case]:
    return _failing(cases, gxe.ExpectColumnValuesToBeUnique(column="cell"), cell=cells)


def repeated_pairs(cases: Sequence[Case], first: list[str], second: list[str]) -> list[Case]:
    pairs = ["first", "second"]
    expectation = gxe.ExpectCompoundColumnsToBeUnique(column_list=pairs, ignore_row_if="any_value_is_missing")
    return _failing(cases, expectation, first=first, second=second)


def _failing(cases: Sequence[Case], expectation: gxe.Expectation, **columns: list[str]) -> list[Case]:
    """An empty cell is null, and only `blank` fails it."""
    if not cases:
        return []
    frame = pd.DataFrame({name: [cell or None for cell in cells] for name, cells in columns.items()}, dtype=object)
    outcome = _batches().get_batch({"dataframe": frame}).validate(expectation, result_format="COMPLETE")
    if outcome.success:
        return []
    if "unexpected_index_list" not in outcome.result:
        raise RuntimeError(f"{type(expectation).__name__} could not run: {outcome.exception_info}")
    return [cases[index] for index in outcome.result["unexpected_index_list"]]


@cache
def _batches() -> Any:
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    return (
        context.data_sources.add_pandas("sheet")
        .add_dataframe_asset("cells")
        .add_batch_definition_whole_dataframe("all")
    )
