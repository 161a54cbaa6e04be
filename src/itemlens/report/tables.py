"""Tables as data frames, CSV files and workbooks. Users' text stays text in each."""

import datetime
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import polars as pl

from itemlens.analysis.decisions import COLUMNS, Row
from itemlens.data.evidence import Table

_TEXT = "item variable reference focal scale method decision higher_for size pattern effect_scale note group id".split()  # noqa: SIM905
_FORMULA = r"^'*[=+\-@\t\r]"
_PLAIN_NUMBER = r"^[+\-]?\d+(\.\d+)?$"
_SHEET_ROWS = 1_048_575
"""Excel's limit, less the heading."""
_SHEET_NAME_LETTERS = 31


def _series(name: str, column: Any) -> pl.Series:
    if isinstance(column, np.ndarray) and column.dtype.kind in "fiub":
        return pl.Series(name, column, nan_to_null=True)
    values = list(column)
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, np.generic) for kind in kinds):
        return _series(name, [value.item() if isinstance(value, np.generic) else value for value in values])
    if str in kinds or (not kinds and name in _TEXT):
        texts = (
            [None if isinstance(v, float) and not math.isfinite(v) else v for v in values] if float in kinds else values
        )
        return pl.Series(name, texts, pl.String, strict=False)
    if float in kinds or not kinds:
        numbers = np.array(values, float)
        return pl.Series(name, np.where(np.isinf(numbers), np.nan, numbers), nan_to_null=True)
    return pl.Series(name, values, strict=False)


def frame(table: Table) -> pl.DataFrame:
    return pl.DataFrame([_series(name, column) for name, column in table.items()])


def items_table(rows: Sequence[Row]) -> Table:
    return {name: list(map(attrgetter(name), rows)) for name in COLUMNS}


def csv_bytes(table: Table) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_csv` takes off."""
    data = frame(table)
    text = pl.col(pl.String)
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_PLAIN_NUMBER)
    guarded = data.with_columns(pl.when(is_formula).then("'" + text).otherwise(text).name.keep())
    return guarded.write_csv().encode()


def read_csv(content: bytes) -> pl.DataFrame:
    header = pl.read_csv(content, infer_schema=False, n_rows=0).columns
    data = pl.read_csv(
        content, infer_schema_length=None, schema_overrides={name: pl.String for name in header if name in _TEXT}
    )
    empty = [name for name in header if name not in _TEXT and data[name].null_count() == data.height]
    data = data.with_columns(pl.col(empty).cast(pl.Float64))
    return data.with_columns(pl.col(pl.String).str.replace(f"^'({_FORMULA[1:]})", "${1}"))


def _sheets(tables: Mapping[str, Table]) -> Iterator[tuple[str, pl.DataFrame]]:
    """A table that is too long for one sheet goes on in the next: items, items (2), and so on."""
    for name, table in tables.items():
        data = frame(table)
        for number, start in enumerate(range(0, max(data.height, 1), _SHEET_ROWS), 1):
            suffix = f" ({number})" if number > 1 else ""
            yield name[: _SHEET_NAME_LETTERS - len(suffix)] + suffix, data.slice(start, _SHEET_ROWS)


def _write_column(sheet: Any, position: int, column: pl.Series, styles: Mapping[str, Any]) -> None:
    width = 8
    style = None
    write = sheet.write_number
    if column.dtype == pl.String:
        width = int(column.str.len_chars().fill_null(0).to_numpy().max(initial=0))
        write = sheet.write_string
    elif column.dtype == pl.Boolean:
        write = sheet.write_boolean
    elif column.dtype.is_float():
        style = styles["p-value" if column.name in ("p", "q") or column.name.endswith("_p") else "decimal"]
    sheet.set_column(position, position, min(max(len(column.name) + 2, width) + 2, 100), style)
    sheet.write_string(0, position, column.name, styles["heading"])
    for row, value in enumerate(column.to_list(), 1):
        if value is not None:
            write(row, position, value)


def workbook_bytes(tables: Mapping[str, Table]) -> bytes:
    import xlsxwriter

    buffer = io.BytesIO()
    literal = {"strings_to_formulas": False, "strings_to_urls": False, "strings_to_numbers": False, "in_memory": True}
    with xlsxwriter.Workbook(buffer, literal) as book:
        book.set_properties({"created": datetime.datetime(2000, 1, 1)})  # so that equal results are equal files
        styles = {
            "heading": book.add_format({"bold": True, "bottom": 1}),
            "decimal": book.add_format({"num_format": "0.000"}),
            "p-value": book.add_format({"num_format": "[<0.001]0.0E+00;0.000"}),
        }
        for title, data in _sheets(tables):
            sheet = book.add_worksheet(title)
            for position, column in enumerate(data.get_columns()):
                _write_column(sheet, position, column, styles)
            sheet.freeze_panes(1, 1)
            sheet.autofilter(0, 0, data.height, max(data.width - 1, 0))
    return buffer.getvalue()


def csv_files(tables: Mapping[str, Table]) -> dict[str, bytes]:
    return {f"{name}.csv": csv_bytes(table) for name, table in tables.items()}


def table_files(tables: Mapping[str, Table], notes: Sequence[str]) -> dict[str, bytes]:
    """A CSV file for each table, and a workbook of them all with the notes."""
    return csv_files(tables) | {"results.xlsx": workbook_bytes({**tables, "notes": {"note": notes}})}
