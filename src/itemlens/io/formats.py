"""Open a path or a data frame as a `Table`."""

import os
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from itemlens import limits
from itemlens.errors import InputError, counted, quoted
from itemlens.io.names import Names, header_position, tidy
from itemlens.io.table import Table, as_number, spelled
from itemlens.io.text import HEADER_WITHIN, read_text
from itemlens.options import checked_file

_WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"}
_STATISTICAL = {".sav": "read_sav", ".zsav": "read_sav", ".dta": "read_dta", ".sas7bdat": "read_sas7bdat"}
_STATISTICAL |= {".xpt": "read_xport", ".por": "read_por"}
_SMALLER = "Keep only the columns that are needed, or save the data in long form."


def open_table(source: Any, wanted: Sequence[str], sheet: str | None = None, encoding: str | None = None) -> Table:
    """`wanted` are the columns that the user named, which tell the header from a title above it."""
    if isinstance(source, str | os.PathLike):
        table = _from_file(checked_file(source, limits.FILE_BYTES), wanted, sheet, encoding)
    else:
        table = _from_frame(source)
    if not table.length:
        raise InputError(f"{table.place} has a header but no rows. Check that it was saved or exported in full.")
    return table


def _from_file(path: Path, wanted: Sequence[str], sheet: str | None, encoding: str | None) -> Table:
    suffix = path.suffix.lower()
    if suffix in _WORKBOOKS:
        return _from_workbook(path, wanted, sheet)
    if suffix in _STATISTICAL:
        return _from_statistical(path, encoding)
    if suffix in (".parquet", ".pq"):
        return _from_parquet(path)
    return read_text(path, wanted, encoding)


def _unreadable(path: Path, error: BaseException) -> InputError:
    return InputError(f"{path} cannot be read as a {path.suffix} file ({error}). Save it again, or as CSV.")


def _of_columns(
    place: str, names: Iterable[object], length: int, get: Callable[[int], pl.Series], **more: Any
) -> Table:
    return Table(place, [*map(tidy, names)], length, lambda positions, _: [*map(get, positions)], **more)


def _series(values: Any) -> pl.Series:
    """From a list or array that may mix numbers, text and blanks."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iufb":
        return pl.Series(values)
    if set(map(type, values)) <= {float, int}:
        return pl.Series(np.array(values, dtype=float))
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)


def _from_frame(source: Any) -> Table:
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, pl.DataFrame):
        return _of_columns("the data frame", source.columns, source.height, source.to_series)
    import narwhals

    try:
        frame = narwhals.from_native(source, eager_only=True)
    except narwhals.exceptions.DuplicateError:
        names = [*map(tidy, source.columns)]
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"The data frame has more than one column named {quoted(repeated)}. Rename one.") from None
    except TypeError:
        kind = type(source).__name__
        raise InputError(f"The data are a {kind}. Give a file's path, or a pandas or polars data frame.") from None

    # The order of pandas' ordered categories scores words, as value labels do.
    ranked = {
        name: [*map(tidy, source[name].cat.categories)]
        for name, kind in frame.schema.items()
        if kind == narwhals.Enum
        and frame.implementation.is_pandas()
        and source[name].cat.categories.dtype.kind not in "iufb"
    }

    def get(position: int) -> pl.Series:
        column = frame.get_column(frame.columns[position])
        if column.name in ranked:
            return pl.Series(source[column.name].cat.codes.to_numpy()).replace(-1, None)
        values = column.to_numpy()
        return _series(values if values.dtype.kind in "iufb" else np.where(column.is_null().to_numpy(), None, values))

    labels = {tidy(name): {str(rank): label for rank, label in enumerate(own)} for name, own in ranked.items()}
    return _of_columns("the data frame", frame.columns, len(frame), get, value_labels=labels)


def _from_parquet(path: Path) -> Table:
    def guarded(work: Callable[[pl.LazyFrame], Any]) -> Any:
        try:
            return work(pl.scan_parquet(path.resolve(), glob=False))
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise _unreadable(path, error) from None

    names = guarded(lambda frame: frame.collect_schema().names())
    length = guarded(lambda frame: frame.select(pl.len()).collect().item())
    limits.require_at_most(length, limits.ANSWERS, f"Rows in {path.name}", _SMALLER)

    def read(positions: list[int], _: bool) -> list[pl.Series]:
        return guarded(lambda frame: frame.select(pl.nth(positions)).collect().get_columns())

    return Table(path.name, [*map(tidy, names)], length, read)


def _check_unpacked_size(path: Path) -> None:
    remedy = "Save the sheet as CSV, after deleting any stray cells far from the table."
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(entry.file_size for entry in archive.infolist())
        limits.require_at_most(unpacked, limits.UNPACKED_WORKBOOK_BYTES, f"Bytes in {path.name} unpacked", remedy)
        for name in archive.namelist():
            with archive.open(name) as part:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', part.read(4096))
            if corner:
                width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(corner[1])))
                limits.require_at_most(width * int(corner[2]), limits.WORKBOOK_CELLS, f"Cells in {path.name}", remedy)


def _from_workbook(path: Path, wanted: Sequence[str], sheet: str | None) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(path):
            _check_unpacked_size(path)
        with CalamineWorkbook.from_path(path) as workbook:
            titles = workbook.sheet_names
            chosen = titles if sheet is None else [titles[Names(titles, path.name, "sheet").position(sheet, "--sheet")]]
            sheets = {
                title: workbook.get_sheet_by_name(title, load_merged_cells=False).to_python(skip_empty_area=False)
                for title in chosen
            }
    except (CalamineError, zipfile.BadZipFile, OSError) as error:
        raise _unreadable(path, error) from None
    headers = {
        title: header_position([[*map(spelled, row)] for row in rows[:HEADER_WITHIN]], wanted)
        for title, rows in sheets.items()
        if rows
    }
    if not headers:
        raise InputError(f"{path} is empty. Check that it was saved or exported in full.")
    title = max(headers, key=lambda name: (headers[name][0][0], len(sheets[name])))
    found, above = headers[title][0][0], headers[title][1]
    if found and len(rivals := [name for name in headers if headers[name][0][0] == found]) > 1:
        listed = " and ".join(map(quoted, rivals))
        raise InputError(f"In {path.name}, the sheets {listed} hold the named columns. Choose one with --sheet.")
    header, *rows = sheets[title][above:]
    columns = list(zip(*rows, strict=True))
    notes = [f"Read sheet {quoted(title)}."] * (len(titles) > 1)
    notes += [f"{counted(above, 'row')} above the header skipped."] * (above > 0)
    return _of_columns(
        path.name,
        map(spelled, header),
        len(rows),
        lambda at: _series(columns[at]),
        first_row=above + 2,
        notes=tuple(notes),
    )


def _from_statistical(path: Path, encoding: str | None) -> Table:
    import pyreadstat

    reader = _STATISTICAL[path.suffix.lower()]
    # Without user_missing, "omitted" and "not given" would both arrive as blanks.
    options = {} if reader == "read_por" else {"encoding": encoding}
    try:
        columns, meta = getattr(pyreadstat, reader)(
            str(path), output_format="dict", **options, **({} if reader in ("read_por", "read_xport") else _KEEP_CODES)
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OSError) as error:
        raise _unreadable(path, error) from None
    names = list(columns)
    labels = {
        tidy(name): {spelled(code): tidy(label) for code, label in codes.items()}
        for name, codes in meta.variable_value_labels.items()
    }
    declared = {
        tidy(name): _declared(meta.missing_ranges.get(name, []), meta.missing_user_values.get(name, []))
        for name in {*meta.missing_ranges, *meta.missing_user_values}
    }
    length = len(columns[names[0]]) if names else 0
    return _of_columns(
        path.name, names, length, lambda at: _series(columns[names[at]]), value_labels=labels, declared_missing=declared
    )


_KEEP_CODES = {"user_missing": True}


def _declared(ranges: Sequence[Mapping[str, Any]], tags: Sequence[str]) -> Callable[[str], bool]:
    def is_missing(value: str) -> bool:
        number = as_number(value)
        return value in tags or any(
            value == span["lo"]
            if isinstance(span["lo"], str)
            else number is not None and span["lo"] <= number <= span["hi"]
            for span in ranges
        )

    return is_missing
