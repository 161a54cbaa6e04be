"""What the user says about items: a table of them, and named sets of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from itemlens.data.responses import Testlet
from itemlens.errors import InputError, counted, listing, quoted
from itemlens.io.formats import open_table
from itemlens.io.names import Names, folded

_ROLES = ("key", "text", "factor", "testlet", "reverse", "levels")


@dataclass(frozen=True)
class ItemInfo:
    columns: dict[str, dict[str, str]]
    """By column and then by item, without blank cells."""
    items: tuple[str, ...] = ()

    @classmethod
    def read(cls, source: Any) -> "ItemInfo":
        if source is None:
            return cls({})
        table = open_table(source, ["item"])
        item_column = table.names.one("item", "--item-info")
        names = [name for name in table.names.find(["*"], "--item-info") if name != item_column]
        items, *cells = ([own.values[code] for code in own.codes] for own in table.columns([item_column, *names]))
        for row, item in enumerate(items):
            if item and items.index(item) < row:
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
        listed: dict[str, list[str]] = {}
        for item, name in info.column("testlet").items():
            listed.setdefault(name, []).append(item)
        return tuple(Testlet(name, tuple(own)) for name, own in listed.items() if len(own) > 1)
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
