"""Answer keys: reading them, and telling which answers are the same option."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from itemlens import limits
from itemlens.errors import InputError, counted, listing, quoted
from itemlens.io.formats import open_table
from itemlens.io.header import Request
from itemlens.io.names import Names, folded, leave_out
from itemlens.io.raw import RawItem
from itemlens.io.reading import Reading
from itemlens.io.table import Table, as_number, same_value, spelled
from itemlens.options import as_text, checked_file

ALREADY_SCORED = "scored"
"""In a key, marks an item whose column holds scores and not options."""
FIRST_ROW = "first-row"
_ONE_LINE_BYTES = 100_000


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_table(source: Any) -> bool:
    return _is_path(source) or hasattr(source, "columns")


def _rows_by_item(table: Table, column: str, flag: str) -> dict[str, str]:
    named = [name for name in table.header if name]
    wanted = named if len(named) == 2 and "item" in table.names else ["item", column]
    wanted = sorted(wanted, key=lambda name: folded(name) != "item")
    items, values = table.columns([table.names.one(name, flag) for name in wanted])
    entries: dict[str, str] = {}
    for row, (item_code, value_code) in enumerate(zip(items.codes, values.codes, strict=True)):
        item, value = items.values[item_code], values.values[value_code]
        if item and entries.setdefault(item, value) != value:
            raise InputError(f"{table.at(row)}: {quoted(item)} is listed again with another {column}. Keep one.")
    return entries


def by_item(source: Any, column: str, flag: str) -> dict[str, str]:
    """A mapping from item to text, given as one, as a table with the columns `item` and `column`, or as one row."""
    if not _is_table(source):
        if not hasattr(source, "items"):
            kind = type(source).__name__
            raise InputError(f"{flag} is a {kind}. Give a file, a frame, or a dict from item to {column}.")
        return {spelled(item): spelled(value) for item, value in source.items()}
    table = open_table(source, Request(["item", column]))
    if column in table.names or "item" in table.names:
        return _rows_by_item(table, column, flag)
    names = table.names.find(["*"], flag)
    rows = [row for row in table.cells(names, slice(0, min(table.length, 100))) if any(row)]
    return dict(zip(names, rows[0], strict=True)) if len(rows) == 1 else _rows_by_item(table, column, flag)


def _listed_options(text: str) -> list[str]:
    """DBAD, D B A D, or D,B,A|C,D."""
    if re.search(r"[,;\t]", text):
        return re.split(r" *[,;\t\n] *", text)
    return text.split() if len(text.split()) > 1 else [*text]


def _one_string(source: Any) -> str | None:
    """The text of a key that names no items: a file of one line or of one option a line, or the options themselves."""
    if not _is_path(source):
        return None
    if isinstance(source, str) and re.fullmatch(r"[A-Za-z0-9|, ]{2,}", source) and not os.path.isfile(source):  # noqa: PTH113
        return source.strip()
    file = checked_file(source, limits.FILE_BYTES)
    if file.suffix.lower() not in (".txt", ".csv", ".tsv", ".dat", ".key", "") or file.stat().st_size > _ONE_LINE_BYTES:
        return None
    lines = as_text(file.read_bytes(), None, file)[0].strip().splitlines()
    is_bare = len(lines) == 1 or all(len(line.strip()) == 1 for line in lines)
    return "\n".join(lines) if is_bare else None


@dataclass(frozen=True)
class Key:
    by_name: Mapping[str, str] = field(default_factory=dict)
    in_order: Sequence[str] = ()
    """Where the key names no items."""
    place: str = "the key"

    @classmethod
    def read(cls, source: Any) -> "Key":
        if source is None or (isinstance(source, str) and source == FIRST_ROW):
            return cls()
        if isinstance(source, list | tuple):
            return cls(in_order=[*map(spelled, source)])
        if (text := _one_string(source)) is not None:
            place = Path(source).name if os.path.isfile(source) else f"{quoted(source)} is no file, and as a key"  # noqa: PTH113
            return cls(in_order=[*map(spelled, _listed_options(text))], place=place)
        return cls({item: value for item, value in by_item(source, "key", "--key").items() if value})

    def __bool__(self) -> bool:
        return bool(self.by_name or self.in_order)

    @property
    def options(self) -> set[str]:
        return {same_value(part) for entry in (*self.by_name.values(), *self.in_order) for part in entry.split("|")}

    def for_items(self, items: Sequence[str], are_unnamed: bool, reading: Reading) -> dict[str, str]:
        """Each item's entry. `items` are in the file's order, and `are_unnamed` if the file gave them no names."""
        names = Names(list(self.by_name), "the key", "item")
        absent = [item for item in items if item not in names]
        entries = self.in_order
        if are_unnamed and len(absent) == len(items) == len(self.by_name):
            entries = list(self.by_name.values())
        if entries and len(entries) != len(items):
            raise InputError(
                f"--key: {self.place} has {counted(len(entries), 'option')}, for {counted(len(items), 'item')}. "
                "Give one for each item, in the order of the file, or a table with the columns item and key."
            )
        if entries:
            reading.note(f"The key is matched in order, from {items[0]} to {items[-1]}.")
            return dict(zip(items, entries, strict=True))
        if absent:
            leave = f"; or, to leave {'it' if len(absent) == 1 else 'them'} out, add {leave_out(absent)}"
            raise InputError(
                f"The key has no entry for {listing(map(quoted, absent))}. Give each the right option, or "
                f"{quoted(ALREADY_SCORED)} if it holds scores{leave if len(absent) < min(len(items), 9) else ''}."
            )
        return {item: self.by_name[names.one(item, "--key")] for item in items}


def _letters(text: str) -> str:
    """The option letters of an answer such as "c, b"; nothing if it is anything else."""
    letters = re.sub(r"[\s,;+&/]", "", text).upper()
    return letters if re.fullmatch(r"[A-J]+", letters) and len(set(letters)) == len(letters) else ""


def _is_a_set_of_letters(given: Mapping[str, int], right: Sequence[str]) -> bool:
    """Whether people ticked options, as against putting them in order or writing a word."""
    answers = Counter[str]()
    for value, count in given.items():
        answers[_letters(value)] += count
    people = answers.total()
    if not all(map(_letters, right)) or 2 * answers.pop("", 0) > people:
        return False
    every_letter = set("".join(answers))
    is_ordering = 2 * sum(count for own, count in answers.items() if set(own) == every_letter) > people
    if is_ordering and len(every_letter) > 1 and all(set(_letters(own)) == every_letter for own in right):
        return False
    is_sorted = [all([*own] == sorted(own) for own in listed) for listed in (map(_letters, right), answers)]
    is_spaced = any(_letters(value) != value.upper() for value in given if _letters(value))
    return any(is_sorted) or is_spaced or 20 * sum(count for own, count in answers.items() if len(own) == 1) > people


def _option(text: str, is_set: bool) -> str:
    """One spelling for an option."""
    if letters := _letters(text):
        return "".join(sorted(letters)) if is_set else letters
    if as_number(text) is None:
        return text.upper()
    number = Decimal(text.replace("\N{MINUS SIGN}", "-").replace(",", "."))
    digits = f"{number:f}" if abs(number.adjusted()) < 100 else str(number)
    return digits.rstrip("0").removesuffix(".") if "." in digits and "E" not in digits else digits


@dataclass(frozen=True)
class Keyed:
    options: dict[str, str]
    """The option that each raw value is."""
    right: set[str]
    is_set: bool
    """Whether people tick letters, as against ordering them or writing something."""

    @classmethod
    def of(cls, item: RawItem, entry: str) -> "Keyed":
        listed = [part.strip() for part in entry.split("|")]
        # The key may give the label of a value, as in 1 = "A".
        is_by_label = not any(same_value(own) in map(same_value, item.given) for own in listed)
        shown = {value: item.labels.get(value, value) if is_by_label else value for value in item.given}
        is_set = _is_a_set_of_letters({shown[value]: count for value, count in item.given.items()}, listed)
        options = {value: _option(text, is_set) for value, text in shown.items()}
        right = {_option(own, is_set) for own in listed}
        if options and (unchosen := right - set(options.values())):
            raise InputError(
                f"The key for {item.name} is {quoted(min(unchosen))}, which nobody chose. "
                f"Found: {listing(map(quoted, sorted(set(options.values()))), 16)}. "
                f"Correct the key or, to leave the item out, add {leave_out([item.name])}."
            )
        return cls(options, right, is_set)

    @property
    def scores(self) -> dict[str, float]:
        return {value: float(option in self.right) for value, option in self.options.items()}

    @property
    def ignores_order(self) -> bool:
        return any(
            _letters(value) not in ("", option) and option in self.right for value, option in self.options.items()
        )


def marks_that_are_no_option(keyed: Mapping[str, Keyed]) -> dict[str, set[str]]:
    """By item, the values such as * or 9 that stand among the options A to D or 1 to 4, and are none of them."""
    chosen = {name for name, own in keyed.items() if own.is_set or all(len(option) == 1 for option in own.right)}
    options = {letter for name in chosen for option in keyed[name].right for letter in option}
    seen = {option for name in chosen for option in keyed[name].options.values()}
    # An option that is never right follows or precedes one that is. Options count from 1.
    while beside := {chr(ord(option) + step) for option in options for step in (-1, 1)} & (seen - options - {"0"}):
        options |= beside

    def is_mark(name: str, option: str) -> bool:
        is_outside = name in chosen and len(options) > 1 and not set(option) <= options
        return option not in keyed[name].right and (is_outside or not any(map(str.isalnum, option)))

    marks = {
        name: {value for value, option in own.options.items() if is_mark(name, option)} for name, own in keyed.items()
    }
    return {name: own for name, own in marks.items() if own}


def score_by_key(items: Sequence[RawItem], entries: Mapping[str, str], reading: Reading) -> dict[str, Keyed]:
    keyed = {
        item.name: Keyed.of(item, entries[item.name]) for item in items if folded(entries[item.name]) != ALREADY_SCORED
    }
    if unordered := [name for name, own in keyed.items() if own.ignores_order]:
        reading.note(f"Read as sets of option letters, in any order: {listing(unordered)}.")
    return keyed
