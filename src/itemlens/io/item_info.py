"""What the user says about items: a table of them, and named sets of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from itemlens import limits
from itemlens.data.responses import Testlet
from itemlens.engines.arrays import Array
from itemlens.errors import InputError, counted, listing, quoted
from itemlens.io.formats import open_table
from itemlens.io.header import Request
from itemlens.io.names import Names, folded, leave_out

_ROLES = ("key", "text", "factor", "testlet", "reverse", "levels")
_YES = {"1", "true", "t", "yes", "y", "x", "r", "reverse", "reversed", "-1", "-"}
_NO = {"0", "false", "f", "no", "n", "+"}


@dataclass(frozen=True)
class ItemInfo:
    columns: dict[str, dict[str, str]]
    """By column and then by item, without blank cells."""
    items: tuple[str, ...] = ()

    @classmethod
    def read(cls, source: Any) -> "ItemInfo":
        if source is None:
            return cls({})
        table = open_table(source, Request(["item"]))
        item_column = table.names.one("item", "--item-info")
        names = [name for name in table.names.find(["*"], "--item-info") if name != item_column]
        items, *cells = ([own.values[code] for code in own.codes] for own in table.columns([item_column, *names]))
        first_row: dict[str, int] = {}
        for row, item in enumerate(items):
            if item and first_row.setdefault(item, row) < row:
                raise InputError(f"{table.at(row)}: {quoted(item)} is listed again. Keep one row for each item.")
        columns = {
            folded(name) if folded(name) in _ROLES else name: {
                item: value for item, value in zip(items, values, strict=True) if item and value
            }
            for name, values in zip(names, cells, strict=True)
        }
        return cls(columns, tuple(filter(None, items)))

    def about(self, items: Sequence[str]) -> "ItemInfo":
        """Only these items, under the data's spelling of their names. The table may describe a whole bank."""
        listed = Names(self.items, "--item-info", "item")
        spellings = {item: listed.one(item, "--item-info") for item in items if item in listed}
        if self.columns and not spellings:
            raise InputError(
                f"--item-info names none of the items. It has {listing(self.items, 4)}; "
                f"the test has {listing(items, 4)}."
            )
        columns = {
            name: {item: values[spelling] for item, spelling in spellings.items() if spelling in values}
            for name, values in self.columns.items()
        }
        return ItemInfo(columns, tuple(spellings))

    def column(self, name: str) -> dict[str, str]:
        return self.columns.get(name, {})

    @property
    def reversed_items(self) -> list[str]:
        marks = {item: folded(mark) for item, mark in self.column("reverse").items()}
        for item, mark in marks.items():
            if mark not in _YES | _NO:
                raise InputError(f"--item-info: reverse is {quoted(mark)} for {item}. Write yes or no.")
        # Beside -1, as in a scoring key, 1 is an item that keeps its direction.
        yes = _YES - {"1"} if "-1" in marks.values() else _YES
        return [item for item, mark in marks.items() if mark in yes]

    def sets(self, column: str) -> dict[str, list[str]]:
        """The items that share each value. An item may have several factors, as in G;A."""
        sets: dict[str, list[str]] = {}
        for item, value in self.column(column).items():
            for name in re.split(r"\s*[,;|]\s*", value) if column == "factor" else [value]:
                sets.setdefault(name, []).append(item)
        return sets

    @property
    def features(self) -> dict[str, dict[str, str]]:
        return {name: values for name, values in self.columns.items() if name not in _ROLES}


def named_sets(items: Sequence[str], entries: Sequence[str], flag: str) -> dict[str, list[str]]:
    """Entries of the form NAME=ITEMS, with each set in the test's order."""
    names = Names(items, "the test", "item")
    sets: dict[str, set[str]] = {}
    for entry in entries:
        name, _, spec = (part.strip() for part in entry.partition("="))
        if not name or not spec:
            raise InputError(f"{flag} {quoted(entry)} lacks a name or items. Write it as NAME=ITEMS, like 'A=A1:A5'.")
        sets.setdefault(name, set()).update(names.find([spec], flag))
    return {name: [item for item in items if item in own] for name, own in sets.items()}


def read_testlets(items: Sequence[str], entries: Sequence[str], info: ItemInfo) -> tuple[Testlet, ...]:
    """Those of the flag or, without it, of the item table, where a passage with one item is no testlet."""
    if not entries:
        return tuple(Testlet(name, tuple(own)) for name, own in info.sets("testlet").items() if len(own) > 1)
    sets = named_sets(items, entries, "--testlets")
    testlet_of: dict[str, str] = {}
    for name, own in sets.items():
        if len(own) < 2:
            raise InputError(f"The testlet {quoted(name)} has {counted(len(own), 'item')}. It needs at least 2.")
        for item in own:
            if testlet_of.setdefault(item, name) != name:
                raise InputError(
                    f"{item} is in the testlets {quoted(testlet_of[item])} and {quoted(name)}. Keep it in one."
                )
    return tuple(Testlet(name, tuple(own)) for name, own in sets.items())


def read_factors(items: Sequence[str], entries: Sequence[str], info: ItemInfo) -> tuple[Array, tuple[str, ...]]:
    """(items, factors) true where the item measures the factor, and the factors' names."""
    factors = named_sets(items, entries, "--factors") if entries else info.sets("factor")
    if not factors:
        return np.ones((len(items), 1), bool), ("ability",)
    limits.require_at_most(len(factors), limits.FACTORS, "Factors", "Analyse the scales in separate runs.")
    loads = np.column_stack([np.isin(items, own) for own in factors.values()])
    if unloaded := [item for item, row in zip(items, loads, strict=True) if not row.any()]:
        raise InputError(
            f"No factor holds {listing(unloaded)}. Give them one or, to leave them out, add {leave_out(unloaded)}."
        )
    for position, (name, own) in enumerate(factors.items()):
        if len(own) < 2:
            raise InputError(f"The factor {quoted(name)} has {counted(len(own), 'item')}. It needs at least 2.")
        if (loads[:, :position] == loads[:, [position]]).all(axis=0).any():
            raise InputError(f"The factor {quoted(name)} has the same items as another, so they cannot be told apart.")
    return loads, tuple(factors)
