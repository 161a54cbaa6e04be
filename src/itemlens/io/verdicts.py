"""A review committee's decisions: the file that the report saves, or any table with the same columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from itemlens.errors import InputError, listing, quoted
from itemlens.io.formats import open_table
from itemlens.io.header import Request
from itemlens.io.names import Names, folded
from itemlens.io.table import Table

DECISIONS = ("keep", "revise", "remove", "split")
_FORMULA_GUARD = re.compile(r"^'(?='*[=+\-@])")
"""The apostrophe that our own CSV files put before text that a spreadsheet would run."""
_DATA_MARK = re.compile(r" ([0-9a-f]{12})$")


@dataclass(frozen=True)
class Verdict:
    item: str
    variable: str
    """Empty where it does not matter and was not given."""
    decision: str


def _cells(table: Table, name: str) -> list[str]:
    column = table.column(table.names.one(name, "--decisions"))
    return [_FORMULA_GUARD.sub("", column.values[code]) for code in column.codes]


def _optional_cells(table: Table, name: str) -> list[str]:
    return _cells(table, name) if name in table.names else [""] * table.length


def _variable(text: str, decision: str, variables: Names, place: str) -> str:
    if text:
        return variables.one(text, place)
    if len(variables.names) == 1:
        return variables.names[0]
    if decision == "split":
        raise InputError(f"{place}: split by what? In a column named variable, give one of {listing(variables.names)}.")
    return ""


def read_verdicts(source: Any, items: Sequence[str], variables: Sequence[str], sha256: str) -> list[Verdict]:
    """From a path, a frame, or a dict of decisions by item. Rows with no decision are ignored.

    `sha256` is that of the analysed data. The report marks each decision with the data on which it was made.
    """
    if isinstance(source, Mapping):
        if not source:
            return []
        source = pl.DataFrame({"item": [*map(str, source)], "decision": [*map(str, source.values())]})
    table = open_table(source, Request(["item", "decision"]))
    item_names = Names(items, "the analysis", "item")
    variable_names = Names(variables, "the analysis", "grouping variable")
    variable_cells = _optional_cells(table, "variable")
    marks = _optional_cells(table, "data")
    verdicts: dict[tuple[str, str], Verdict] = {}
    rows = zip(_cells(table, "item"), variable_cells, _cells(table, "decision"), strict=True)
    for row, (item, variable, text) in enumerate(rows):
        decision = folded(text)
        if not decision:
            continue
        place = table.at(row)
        if decision not in DECISIONS:
            raise InputError(f"{place}: the decision is {quoted(text)}. Choose from {listing(DECISIONS)}.")
        if (mark := _DATA_MARK.search(marks[row])) and not sha256.startswith(mark[1]):
            raise InputError(
                f"{place}: this decision was made on other data, {quoted(marks[row])}. If it still holds, load the "
                "file into this analysis's report and save it again, or delete its column named data."
            )
        verdict = Verdict(item_names.one(item, place), _variable(variable, decision, variable_names, place), decision)
        earlier = verdicts.setdefault((verdict.item, verdict.variable), verdict)
        if earlier != verdict:
            raise InputError(
                f"{place}: the decision on {verdict.item} is {decision}, but an earlier row says {earlier.decision}. "
                "Keep one of them."
            )
    return list(verdicts.values())
