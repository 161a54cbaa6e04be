"""A table as it was saved, whatever its format, and the meaning of the text in its cells."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import cast

import numpy as np
import polars as pl

from itemlens.engines.arrays import Array, label_counts, looked_up
from itemlens.errors import InputError, quoted
from itemlens.io.names import Names, folded, tidy

BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "#null!", ".", "<na>"})
_CELLS_AT_ONCE = 20_000_000
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)


@lru_cache(1024)
def as_number(text: str) -> float | None:
    text = text.replace("\N{MINUS SIGN}", "-")
    if _NUMBER.fullmatch(text) and math.isfinite(number := float(text.replace(",", "."))):
        return number
    return None


def spelled(value: object) -> str:
    """One spelling for a cell, so that 1, 1.0 and "1,0" are the same value. "01" stays as it is."""
    text = "" if value is None else tidy(value)
    number = as_number(text)
    if number is not None and number.is_integer() and abs(number) < 1e15 and re.search(r"[.,+\N{MINUS SIGN}]", text):
        return str(int(number))
    return text


@lru_cache(1024)
def same_value(text: str) -> str:
    """A form in which two spellings of one code are equal."""
    number = as_number(spelled(text))
    return folded(text) if number is None else repr(number + 0.0)


@dataclass(frozen=True, eq=False)
class Column:
    """A column as its distinct values and each row's position among them."""

    name: str
    codes: Array
    values: list[str]
    counts: Array
    respaced: tuple[int, ...] = ()
    """The values that had stray spaces."""

    @classmethod
    def of(cls, name: str, series: pl.Series) -> "Column":
        kind = series.dtype
        if kind.is_numeric() and series.null_count() < len(series):
            numbers = (series.cast(pl.Float64) if kind.is_decimal() else series).to_numpy()
            if column := cls._of_few_whole_numbers(name, numbers):
                return column
        if kind != pl.Categorical:
            series = (series if kind == pl.String else series.cast(pl.String)).cast(text_type())
        physical, dictionary = series.to_physical(), cast(pl.Categorical, series.dtype).categories
        blank = cast(int, physical.max() or 0) + 1
        codes = (physical.fill_null(blank) if physical.has_nulls() else physical).to_numpy()
        codes = codes.astype(np.min_scalar_type(blank), copy=False)
        counts, values, respaced = label_counts(codes, blank + 1), [""] * (blank + 1), []
        for position in np.flatnonzero(counts[:blank]).tolist():
            value = cast(str, dictionary[position])
            values[position] = spelled(value)
            respaced += [position] * (value != value.strip())
        return cls(name, codes, values, counts, tuple(respaced))

    @classmethod
    def _of_few_whole_numbers(cls, name: str, numbers: Array) -> "Column | None":
        is_float = numbers.dtype.kind == "f"
        least, greatest = (np.fmin, np.fmax) if is_float else (np.minimum, np.maximum)
        low, high = float(least.reduce(numbers)), float(greatest.reduce(numbers))
        if not (high - low < 250 and abs(low) < 1e6 and low.is_integer()):
            return None
        values = [*map(str, range(int(low), int(high) + 1))]
        if is_float:
            filled = np.fmin(numbers, high + 1) - low
            if not np.array_equal(codes := filled.astype(np.uint8), filled):
                return None
            values.append("")
        else:
            codes = numbers.view(np.uint8) if numbers.itemsize == 1 else numbers.astype(np.uint8)
            if low:  # whole numbers wrap round, which the subtraction undoes
                codes = codes - np.uint8(int(low) % 256)
        return cls(name, codes, values, label_counts(codes, len(values)))

    def take(self, rows: Array | None) -> "Column":
        if rows is None or len(rows) == len(self.codes):
            return self
        codes = self.codes[rows]
        return Column(self.name, codes, self.values, label_counts(codes, len(self.values)), self.respaced)

    def present(self) -> list[tuple[int, str]]:
        return [(code, self.values[code]) for code in self.counts.nonzero()[0].tolist()]

    def where(self, test: Callable[[str], bool]) -> Array:
        """(rows,) true where the value passes the test."""
        passes = np.zeros(len(self.values), bool)
        for code, value in self.present():
            passes[code] = test(value)
        return looked_up(passes, self.codes)


def text_type() -> pl.Categorical:
    """A categorical type with its own dictionary, so that its codes stay small."""
    return pl.Categorical(pl.Categories.random())


@dataclass(frozen=True, eq=False)
class Table:
    place: str
    header: list[str]
    length: int
    read: Callable[[list[int], bool], list[pl.Series]]
    """The columns at some positions; the flag says that they hold few distinct values."""
    first_row: int = 1
    row_noun: str = "row"
    value_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    declared_missing: Mapping[str, Callable[[str], bool]] = field(default_factory=dict)
    """By column, the codes that the file itself marks as missing."""
    notes: tuple[str, ...] = ()
    decimal_comma: bool = False

    @cached_property
    def names(self) -> Names:
        return Names(self.header, self.place)

    def at(self, row: int) -> str:
        return f"{self.place}, {self.row_noun} {row + self.first_row}"

    def _series(self, names: Sequence[str], repetitive: bool) -> Iterator[tuple[str, pl.Series]]:
        step = max(_CELLS_AT_ONCE // max(self.length, 1), 1)
        positions = {name: position for position, name in enumerate(self.header)}
        for start in range(0, len(names), step):
            batch = names[start : start + step]
            for name, series in zip(batch, self.read([positions[name] for name in batch], repetitive), strict=True):
                if (kind := series.dtype).is_nested() or isinstance(kind, pl.Object | pl.Binary):
                    raise InputError(f"{self.place}: column {quoted(name)} holds {kind}. Use numbers or text.")
                yield name, series

    def columns(self, names: Sequence[str], rows: Array | None = None) -> Iterator[Column]:
        for name, series in self._series(names, True):
            yield Column.of(name, series).take(rows)

    def column(self, name: str, rows: Array | None = None) -> Column:
        return next(self.columns([name], rows))

    def numbers(self, names: Sequence[str], rows: Array | None = None) -> Iterator[tuple[str, Array, Array]]:
        """Each column's name, its numbers (NaN where blank or not a number), and the rows that are not numbers."""
        for name, whole in self._series(names, False):
            series = whole if rows is None or len(rows) == len(whole) else whole.gather(rows)
            if series.dtype.is_numeric() or series.dtype == pl.Boolean:
                numbers = series.cast(pl.Float64).to_numpy()
                yield name, np.where(np.isinf(numbers), np.nan, numbers), np.flatnonzero(np.isinf(numbers))
                continue
            text = series.cast(pl.String).fill_null("").str.strip_chars().str.replace("\N{MINUS SIGN}", "-")
            # 1,234 is a thousand in one country and about one in another; only the rest of the column can tell.
            commas = text.filter(text.str.contains(",", literal=True))
            is_decimal = self.decimal_comma or not commas.str.contains(r"^[+-]?[1-9]\d{0,2},\d{3}$").all()
            parsed = (text.str.replace(",", ".") if is_decimal else text).cast(pl.Float64, strict=False).to_numpy()
            unread = np.flatnonzero(~np.isfinite(parsed))
            is_blank = text.gather(unread).str.to_lowercase().is_in(list(BLANKS)).to_numpy()
            yield name, np.where(np.isinf(parsed), np.nan, parsed), unread[~is_blank]

    def cell(self, name: str, row: int) -> str:
        return tidy(next(self._series([name], False))[1][int(row)])
