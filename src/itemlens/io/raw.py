"""People's answers before scoring."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from itemlens import limits
from itemlens.engines.answers import SPARSE_BELOW
from itemlens.engines.arrays import Array, Matrix, dense, looked_up, starts
from itemlens.errors import InputError, counted, listing, quoted
from itemlens.io.names import leave_out, typed
from itemlens.io.reading import Reading, is_spreadsheet_error
from itemlens.io.table import Column, as_number
from itemlens.io.words import Blank
from itemlens.parallel import announce

CODES = 128
FIRST_BLANK = min(kind for kind in Blank if kind)
SLIDER_TOP = 100
_ALWAYS_DENSE = 50_000_000
"""Up to this many people x items, a byte for each is no burden."""
_SAMPLED_CELLS = 500_000
_SAMPLED_PEOPLE = 2000


@dataclass(frozen=True, eq=False)
class RawItem:
    name: str
    values: list[str]
    """What codes 1, 2, ... stand for."""
    counts: Array
    """(CODES,) the people with each code, but for plain blanks."""
    first_row: Callable[[str, Array], int]
    """Finds where in the table a value first occurs, given the rows of the people who are kept."""
    labels: Mapping[str, str]
    """The file's labels for values."""

    @cached_property
    def given(self) -> dict[str, int]:
        """The answers that someone gave, with their counts."""
        return {value: count for value, count in zip(self.values, self.counts[1:].tolist(), strict=False) if count}

    def lookup(self, worth: Mapping[str, float]) -> Array:
        """(CODES,) the worth of each code; NaN where it has none."""
        table = np.full(CODES, np.nan)
        table[1 : 1 + len(self.values)] = [worth.get(value, np.nan) for value in self.values]
        return table


@dataclass(frozen=True, eq=False)
class Raw:
    items: list[RawItem]
    codes: Matrix
    """int8 (people, items), dense in column order or sparse by column: an answer's code, or a `Blank`."""

    @property
    def people(self) -> int:
        return self.codes.shape[0]

    @property
    def names(self) -> list[str]:
        return [item.name for item in self.items]

    def entries(self, item: int) -> tuple[Array | slice, Array]:
        """The people who have a code for an item, and a view of those codes."""
        if not sparse.issparse(self.codes):
            return slice(None), self.codes[:, item]
        own = slice(self.codes.indptr[item], self.codes.indptr[item + 1])
        return self.codes.indices[own], self.codes.data[own]

    def total(self, kind: Blank) -> int:
        if kind == Blank.PLAIN:
            return self.people * len(self.items) - sum(int(item.counts.sum()) for item in self.items)
        return sum(int(item.counts[kind]) for item in self.items)

    def has_answer(self) -> Array:
        """(people,)"""
        if any(sum(item.given.values()) == self.people for item in self.items):
            return np.ones(self.people, bool)
        answered = np.zeros(self.people, bool)
        for item in range(len(self.items)):
            people, codes = self.entries(item)
            answered[people] |= (codes > 0) & (codes < FIRST_BLANK)
        return answered

    def take(self, people: Array) -> "Raw":
        """These people, in order; one who is listed twice counts twice."""
        if len(people) == self.people and (np.diff(people) == 1).all():
            return self
        change = np.bincount(people, minlength=self.people) - 1
        changed = np.flatnonzero(change)
        by_item = Raw(self.items, self.codes[changed])
        items = []
        for position, item in enumerate(self.items):
            who, codes = by_item.entries(position)
            counts = item.counts + np.bincount(codes, change[changed][who], CODES).astype(np.int64)
            counts[Blank.PLAIN] = 0
            items.append(replace(item, counts=counts))
        return Raw(items, self.codes[people] if sparse.issparse(self.codes) else self.codes.T.take(people, axis=1).T)

    def select(self, kept: Sequence[int]) -> "Raw":
        codes = self.codes[:, kept] if sparse.issparse(self.codes) else self.codes.T[kept].T
        return Raw([self.items[item] for item in kept], codes)

    def sampled_people(self) -> Array:
        """Enough people to judge the items by, evenly spread through the file."""
        count = min(max(_SAMPLED_CELLS // len(self.items), _SAMPLED_PEOPLE), self.people)
        return np.arange(count) * self.people // count

    def sample(self, worths: Sequence[Mapping[str, float]]) -> Array:
        """(sampled people, items) the worth of each answer, with NaN for none."""
        lookups = np.array([item.lookup(worth) for item, worth in zip(self.items, worths, strict=True)])
        return lookups[np.arange(len(self.items)), dense(self.codes[self.sampled_people()])]


class TooManyValues(Exception):
    """A column is no item as it stands. Carries some of its values."""


def lone_text_columns(items: Sequence[RawItem]) -> list[str]:
    """Among items, the few columns of words that share none with any other: a status, a date or a comment."""
    users = Counter(value for item in items for value in item.given)
    lone = [
        item.name
        for item in items
        if item.given and all(users[value] == 1 and as_number(value) is None for value in item.given)
    ]
    return lone if 2 * len(lone) < len(items) else []


def not_items(reading: Reading, examples: Mapping[str, Sequence[str]], others: Sequence[RawItem] = ()) -> InputError:
    """For the columns with too many different values, each with some of them."""
    place = reading.table.place
    is_scored = reading.settings.key is None and not reading.settings.items
    unwanted = list(dict.fromkeys([*examples, *(lone_text_columns(others) if is_scored else [])]))
    for name, values in examples.items():
        lengths = [len(value) for value in values]
        symbols = set("".join(values))
        is_even = min(np.median(lengths), 1.25 * np.quantile(lengths, 0.25)) >= max(lengths) >= 4
        if is_even and len(symbols - set(" .*-")) <= 7 and not reading.long_items:
            return InputError(
                f"{place}: {quoted(name)} seems to hold a string of {max(lengths)} answers for each person. "
                f"To make an item of each character, add {typed('--split', name)}."
            )
    return InputError(
        f"{place}: {listing(map(quoted, examples))} looks like an ID, a total or a measurement, with too many "
        f"different values for an item (the limit is {limits.CATEGORIES}). Name the items with --items or, to leave "
        f"out {listing(unwanted)}, add {leave_out(unwanted)}."
    )


def _as_whole_ratings(column: Column) -> Column | None:
    """A slider that keeps decimals, rounded. It will be binned in any case."""
    numbers = [as_number(value) for value in column.values]
    on_slider = [number for number in numbers if number is not None and 0 <= number <= SLIDER_TOP]
    if len(on_slider) < len(column.present()) - 10 or max(on_slider) <= SLIDER_TOP / 2:
        return None
    values = [
        str(round(number)) if number is not None and 0 <= number <= SLIDER_TOP else value
        for number, value in zip(numbers, column.values, strict=True)
    ]
    distinct, position = np.unique(values, return_inverse=True)
    codes = position[column.codes]
    return Column(column.name, codes, distinct.tolist(), np.bincount(codes, minlength=len(distinct)))


@dataclass(frozen=True, eq=False)
class Coder:
    """Codes the items of one table. In a bank most hold the same few texts, whose meanings are worked out once."""

    reading: Reading
    real_answers: Callable[[str], set[str]]
    """By item, the values that the user's levels or key say are answers."""
    known: dict[Hashable, list[Blank | None]] = field(default_factory=dict)

    def code(self, column: Column, name: str, first_row: Callable[[str, Array], int]) -> tuple[RawItem, Array]:
        reading = self.reading
        if len(column.present()) > limits.RAW_VALUES:
            column = _as_whole_ratings(column) or column
        present = column.present()
        texts = tuple(text for _, text in present)
        if len(texts) > limits.RAW_VALUES:
            raise TooManyValues(*texts[:1000])
        answers = self.real_answers(name)
        key = texts, frozenset(answers), tuple(filter(reading.has_own_codes, (column.name, name)))
        if key not in self.known:
            self.known[key] = reading.kinds_of_blank(column.name, name, texts, answers)
        code_of: dict[str, int] = {}
        lookup = np.zeros(len(column.values), np.int8)
        for (old, text), kind in zip(present, self.known[key], strict=True):
            lookup[old] = code_of.setdefault(text, len(code_of) + 1) if kind is None else kind
        counts = np.bincount(lookup, column.counts, CODES).astype(np.int64)
        counts[Blank.PLAIN] = 0
        item = RawItem(name, list(code_of), counts, first_row, reading.table.value_labels.get(column.name, {}))
        is_in_order = column.codes.itemsize == 1 and all(lookup[old] == old + 1 for old, _ in present)
        return item, column.codes.view(np.int8) + 1 if is_in_order else looked_up(lookup, column.codes)


def refuse_errors(raw: Raw, reading: Reading) -> None:
    errors = {value for item in raw.items for value in item.given if is_spreadsheet_error(value)}
    if errors:
        item, value = next((item, value) for item in raw.items for value in item.given if value in errors)
        count = sum(item.given.get(error, 0) for error in errors)
        reading.refuse_errors(item.name, errors, item.first_row(value, reading.rows), count, is_item=True)


def refusal(reading: Reading, item: RawItem, value: str, trouble: str, remedies: str) -> InputError:
    label = f" ({item.labels[value]})" if value in item.labels else ""
    place = reading.table.at(item.first_row(value, reading.rows))
    return InputError(
        f"{item.name} has the value {quoted(value)}{label} {counted(item.given[value], 'time')} (first at {place}), "
        f"{trouble}. {remedies}"
    )


def assembled(items: list[RawItem], people: int, columns: list[tuple[Array, Array]]) -> Raw:
    """From each item's people and their codes."""
    rows, codes = (np.concatenate(parts) for parts in zip(*columns, strict=True))
    matrix = sparse.csc_array((codes, rows, starts([len(who) for who, _ in columns])), shape=(people, len(items)))
    cells = people * len(items)
    return Raw(items, matrix if cells > _ALWAYS_DENSE and matrix.nnz < SPARSE_BELOW * cells else matrix.toarray("F"))


def check_size(people: int, items: int) -> None:
    limits.require_at_most(people, limits.PEOPLE, "People", "Analyse a random sample of them.")
    limits.require_at_most(items, limits.ITEMS, "Items", "Check --items, or analyse the bank in parts.")


def first_row_with(reading: Reading, name: str, value: str, rows: Array) -> int:
    return int(rows[reading.table.column(name, rows).where(value.__eq__).argmax()])


def read_wide(coder: Coder, names: Sequence[str]) -> Raw:
    reading = coder.reading
    people = len(reading.rows)
    check_size(people, len(names))
    items: list[RawItem] = []
    columns: list[tuple[Array | None, Array]] = []
    unfit: dict[str, Sequence[str]] = {}
    given = 0
    for column in reading.table.columns(names, reading.rows):
        announce("Reading the answers", len(items), len(names))
        try:
            item, codes = coder.code(column, column.name, partial(first_row_with, reading, column.name))
        except TooManyValues as values:
            unfit[column.name] = values.args
            continue
        items.append(item)
        given += item.counts.sum()
        limits.require_at_most(given, limits.ANSWERS, "Answers", "Analyse a random sample of the people.")
        who = np.flatnonzero(codes).astype(np.int32) if item.counts.sum() < SPARSE_BELOW * people else None
        columns.append((who, codes if who is None else codes[who]))
    if unfit:
        raise not_items(reading, unfit, items)
    if given < SPARSE_BELOW * people * len(names):
        listed = [(np.flatnonzero(codes), codes[codes > 0]) if who is None else (who, codes) for who, codes in columns]
        return assembled(items, people, listed)
    matrix = np.zeros((people, len(names)), np.int8, order="F")
    for position, (who, codes) in enumerate(columns):
        matrix[slice(None) if who is None else who, position] = codes
    return Raw(items, matrix)
