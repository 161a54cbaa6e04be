"""People's answers before scoring, from a wide table or a long one."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy import sparse

from itemlens import limits
from itemlens.engines.answers import SPARSE_BELOW
from itemlens.engines.arrays import Array, Matrix, looked_up, starts
from itemlens.errors import InputError, counted, quoted
from itemlens.io.names import Names, folded, split_commas
from itemlens.io.people import Reading
from itemlens.io.sampling import complete_labels
from itemlens.io.table import BLANKS, Column
from itemlens.parallel import announce

_ALWAYS_DENSE = 50_000_000
"""Up to this many people x items, a byte for each is no burden."""


@dataclass(frozen=True, eq=False)
class RawItem:
    name: str
    values: list[str | None]
    """What codes 1, 2, ... stand for; None for a code that means no answer."""
    counts: list[int]
    first_row: Callable[[str], int]
    """Finds where in the table a value first occurs."""


@dataclass(frozen=True, eq=False)
class Raw:
    items: list[RawItem]
    codes: Matrix
    """int8 (people, items), dense in column order or sparse by column; 0 for a blank."""


def too_many_values(place: str, name: str, count: int) -> InputError:
    return InputError(
        f"{place}: {quoted(name)} has {count:,} different values, so it looks like an ID or a measurement, not an item "
        f"(the limit is {limits.CATEGORIES} categories). Leave it out of --items."
    )


def _meanings(reading: Reading, column: str, texts: tuple[str, ...]) -> tuple[list[str | None], list[int]]:
    """The different values that a column's texts stand for, and each text's code: its value's place from 1, or 0."""
    levels = set(map(folded, split_commas(reading.settings.levels)))
    labels = reading.table.value_labels.get(column, {})
    code_of: dict[str | None, int] = {}
    codes = []
    for text in texts:
        if folded(text) in BLANKS - levels:
            codes.append(0)
            continue
        value = None if reading.is_missing_code(column, text, is_item=True) else text
        if value is not None and folded(labels.get(value, "")) in levels:
            value = labels[value]
        codes.append(code_of.setdefault(value, len(code_of) + 1))
    return list(code_of), codes


@dataclass(frozen=True, eq=False)
class _Coder:
    """Codes the items of one table. Most hold the same few texts, whose meanings are then worked out once."""

    reading: Reading
    known: dict[Hashable, tuple[list[str | None], list[int]]] = field(default_factory=dict)

    def code(self, column: Column, name: str, first_row: Callable[[str], int]) -> tuple[RawItem, Array]:
        present, texts = zip(*column.present(), strict=True) if len(column.codes) else ((), ())
        if len(present) > limits.RAW_VALUES:
            raise too_many_values(self.reading.table.place, name, len(present))
        key = texts, self.reading.has_own_codes(column.name) and column.name
        if key not in self.known:
            self.known[key] = _meanings(self.reading, column.name, texts)
        values, codes = self.known[key]
        lookup, counts, people = np.zeros(len(column.values), np.int8), [0] * (1 + len(values)), column.counts.tolist()
        for old, new in zip(present, codes, strict=True):
            lookup[old] = new
            counts[new] += people[old]
        is_in_order = column.codes.itemsize == 1 and all(
            new == old + 1 for old, new in zip(present, codes, strict=True)
        )
        coded = column.codes.view(np.int8) + 1 if is_in_order else looked_up(lookup, column.codes)
        return RawItem(name, values, counts[1:], first_row), coded


def _first_row(reading: Reading, name: str, rows: Array, value: str) -> int:
    def stands_for_it(text: str) -> bool:
        return _meanings(reading, name, (text,))[0] == [value]

    return int(rows[reading.table.column(name, rows).where(stands_for_it).argmax()])


def _assembled(items: list[RawItem], people: int, columns: list[tuple[Array, Array]]) -> Raw:
    """From each item's people and their codes."""
    rows, codes = (np.concatenate(parts) for parts in zip(*columns, strict=True))
    matrix = sparse.csc_array((codes, rows, starts([len(who) for who, _ in columns])), shape=(people, len(items)))
    cells = people * len(items)
    return Raw(items, matrix if cells > _ALWAYS_DENSE and matrix.nnz < SPARSE_BELOW * cells else matrix.toarray("F"))


def _check_size(people: int, items: int) -> None:
    limits.require_at_most(people, limits.PEOPLE, "People", "Analyse a random sample of them.")
    limits.require_at_most(items, limits.ITEMS, "Items", "Check --items, or analyse the bank in parts.")


def read_wide(reading: Reading, names: Sequence[str]) -> Raw:
    people = len(reading.rows)
    _check_size(people, len(names))
    items: list[RawItem] = []
    columns, given, coder = [], 0, _Coder(reading)
    for column in reading.table.columns(names, reading.rows):
        announce("Reading the answers", len(items), len(names))
        item, codes = coder.code(column, column.name, partial(_first_row, reading, column.name, reading.rows))
        items.append(item)
        given += sum(item.counts)
        limits.require_at_most(given, limits.ANSWERS, "Answers", "Analyse a random sample of the people.")
        who = np.flatnonzero(codes).astype(np.int32) if sum(item.counts) < SPARSE_BELOW * people else None
        columns.append((who, codes if who is None else codes[who]))
    if given < SPARSE_BELOW * people * len(names):
        listed = [(np.flatnonzero(codes), codes[codes > 0]) if who is None else (who, codes) for who, codes in columns]
        return _assembled(items, people, listed)
    matrix = np.zeros((people, len(names)), np.int8, order="F")
    for position, (who, codes) in enumerate(columns):
        matrix[slice(None) if who is None else who, position] = codes
    return Raw(items, matrix)


def long_columns(reading: Reading) -> list[str]:
    names = reading.table.names
    parts = names.parts(reading.settings.long)
    if len(parts) != 3:
        raise InputError(f"--long names {counted(len(parts), 'column')}. Give three: person, item and response.")
    return [names.one(part, "--long") for part in parts]


@dataclass(frozen=True, eq=False)
class LongTable:
    """A table of one answer a row, indexed by person and item."""

    reading: Reading
    person: Array
    """(answers,) numbered in order of first appearance."""
    first: Array
    """(people,) the position of each person's first answer."""
    item: Array
    item_names: list[str]

    @classmethod
    def index(cls, reading: Reading, person_columns: Sequence[str]) -> "LongTable":
        table, columns = reading.table, long_columns(reading)
        filled = np.zeros(table.length, bool)
        for column in table.columns(columns):
            filled |= column.where(bool)
        answers = Reading(table, reading.settings, np.flatnonzero(filled), reading.notes)
        if not filled.all():
            reading.note(f"{counted((~filled).sum(), 'empty row')} skipped.")
        if not filled.any():
            raise InputError(f"{table.place} has a header but no rows. Check that it was saved or exported in full.")
        person, first, people = _in_order_of_appearance(*_identifiers(answers, columns[0]))
        item, _, item_names = _in_order_of_appearance(*complete_labels(answers, columns[1], "--long"))
        _check_size(len(first), len(item_names))
        pairs = person.astype(np.int64) * len(item_names) + item
        ordered = np.sort(pairs)
        if len(twice := ordered[1:][ordered[1:] == ordered[:-1]]):
            one, other = np.flatnonzero(pairs == twice[0])[:2]
            raise InputError(
                f"{answers.at(other)}: person {quoted(people[person[one]])} answers {quoted(item_names[item[one]])} "
                f"again, after {table.row_noun} {answers.rows[one] + table.first_row} "
                f"({counted(len(twice), 'repeat')} in all). Keep one answer for each person and item."
            )
        for column in table.columns(person_columns, answers.rows):
            value = np.unique([*map(folded, column.values)], return_inverse=True)[1].astype(np.int32)[column.codes]
            if len(differing := np.flatnonzero(value != value[first][person])):
                row = differing[0]
                now, before = (column.values[column.codes[at]] for at in (row, first[person[row]]))
                raise InputError(
                    f"{answers.at(row)}: {column.name} is {quoted(now)} for person {quoted(people[person[row]])}, but "
                    f"was {quoted(before)}. It must be the same in all of a person's rows."
                )
        return cls(answers, person, first, item, item_names)

    @property
    def person_rows(self) -> Array:
        return self.reading.rows[self.first]

    def read(self, kept_rows: Array) -> Raw:
        """The answers of the people whose first rows are given."""
        table, specs = self.reading.table, self.reading.settings.items
        names = Names(self.item_names, table.place, "item")
        position = np.full(len(self.first), -1, np.int32)
        position[np.searchsorted(self.person_rows, kept_rows)] = np.arange(len(kept_rows))
        kept = np.flatnonzero(position[self.person] >= 0)
        by_item = np.split(
            kept[np.argsort(self.item[kept].astype(np.int16), kind="stable")],
            np.cumsum(np.bincount(self.item[kept], minlength=len(self.item_names)))[:-1],
        )
        response, coder = table.column(long_columns(self.reading)[2], self.reading.rows), _Coder(self.reading)
        items, columns, where = [], [], dict(zip(self.item_names, by_item, strict=True))
        for name in names.find(specs, "--items") if specs else self.item_names:
            answers = where[name]
            first_row = partial(_first_row, self.reading, response.name, self.reading.rows[answers])
            item, codes = coder.code(response.take(answers), name, first_row)
            items.append(item)
            columns.append((position[self.person[answers]][codes > 0], codes[codes > 0]))
        return _assembled(items, len(kept_rows), columns)


def _identifiers(answers: Reading, name: str) -> tuple[Array, list[str]]:
    """Unlike group labels, identifiers that differ in case are different people."""
    column = answers.table.column(name, answers.rows)
    if len(blank := np.flatnonzero(column.where(lambda value: not value))):
        raise InputError(f"{answers.at(blank[0])}: {name} is blank. Every answer needs its person; fill it in.")
    labels, codes = np.unique(column.values, return_inverse=True)
    return codes[column.codes], labels.tolist()


def _in_order_of_appearance(codes: Array, labels: list[str]) -> tuple[Array, Array, list[str]]:
    first = np.full(len(labels), len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    order = np.argsort(first)[: (first < len(codes)).sum()]
    rank = np.zeros(len(labels), np.int32)
    rank[order] = np.arange(len(order))
    return rank[codes], first[order], [labels[code] for code in order]
