"""Find columns and items by name, glob or range, forgiving letter case and stray spaces."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

import numpy as np

from itemlens.engines.arrays import Array
from itemlens.errors import InputError, quoted, suggestion

_REMEMBERED = 8192
_INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\u200b\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)


@lru_cache(_REMEMBERED, typed=True)
def tidy(text: object) -> str:
    """Text on one line, without the invisible characters that could steer a terminal or break a workbook."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", str(text))).split())


@lru_cache(_REMEMBERED, typed=True)
def folded(text: object) -> str:
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def split_commas(entries: Iterable[str]) -> list[str]:
    return [part.strip() for entry in entries for part in entry.split(",") if part.strip()]


class Names:
    def __init__(self, names: Sequence[str], place: str, noun: str = "column") -> None:
        self.names, self.place, self.noun = list(names), place, noun
        self._folded: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            if name:
                self._folded.setdefault(folded(name), []).append(position)

    def _named(self, name: str) -> list[int]:
        alike = self._folded.get(folded(name), [])
        if len(alike) < 2:
            return alike
        return [position for position in alike if self.names[position] == tidy(name)] or alike

    def __contains__(self, name: str) -> bool:
        return bool(self._named(name))

    def matching(self, spec: str) -> list[int]:
        """The positions that one name, range or glob stands for; none if it fits nothing."""
        if exact := self._named(spec):
            return exact
        first, _, last = spec.partition(":")
        if (begins := self._named(first)) and (ends := self._named(last)):
            low, high = sorted([begins[0], ends[-1]])
            return [position for position in range(low, high + 1) if self.names[position]]
        if not set(spec) & set("*?["):
            return []
        cased = [position for position, name in enumerate(self.names) if name and fnmatchcase(name, spec.strip())]
        return cased or sorted(
            position for key, found in self._folded.items() if fnmatchcase(key, folded(spec)) for position in found
        )

    def parts(self, specs: Iterable[str]) -> list[str]:
        return [part for spec in specs for part in ([spec] if spec in self else split_commas([spec]))]

    def find(self, specs: Iterable[str], flag: str) -> list[str]:
        """The names that the specs stand for, in the order asked for, each once."""
        found: dict[int, str] = {}
        for spec in self.parts(specs):
            if len(positions := self._named(spec)) == 1:
                found[positions[0]] = self.names[positions[0]]
                continue
            if not (positions := self.matching(spec)):
                unknown = next((end for end in spec.split(":") if end not in self), spec)
                raise self._absent(unknown if ":" in spec else spec, flag)
            found |= {position: self._unique(position) for position in positions}
        return list(found.values())

    def one(self, name: str, flag: str) -> str:
        name = str(name)
        positions = self._named(name)
        if not positions:
            raise self._absent(name, flag)
        if len({self.names[position] for position in positions}) > 1:
            spellings = " and ".join(quoted(self.names[position]) for position in positions)
            raise InputError(f"{flag}: {quoted(name)} could be {spellings}. Write it exactly.")
        return self._unique(positions[0])

    def position(self, name: str, flag: str) -> int:
        return self.names.index(self.one(name, flag))

    def mask(self, specs: Iterable[str], flag: str) -> Array:
        found = set(self.find(specs, flag))
        return np.array([name in found for name in self.names], dtype=bool)

    def _unique(self, position: int) -> str:
        name = self.names[position]
        if len(same := self._named(name)) > 1:
            where = " and ".join(str(place + 1) for place in same)
            raise InputError(f"{self.place} has {len(same)} {self.noun}s named {quoted(name)} ({where}). Rename one.")
        return name

    def _absent(self, name: str, flag: str) -> InputError:
        hint = suggestion(name, [known for known in self.names if known])
        return InputError(f"{flag}: {self.place} has no {self.noun} {quoted(name)}. {hint}")


def header_position(rows: Sequence[Sequence[object]], wanted: Sequence[str]) -> tuple[tuple[int, int], int]:
    """The first of the rows that holds most of the wanted columns, after a measure of how well it does.

    Where nothing is wanted or found, that is the first row with about as many different cells as any.
    """

    def merit(row: Sequence[object]) -> tuple[int, int]:
        cells = [tidy(cell) for cell in row]
        names = Names(cells, "")
        specs = [part for spec in names.parts(wanted) if spec != "*" for part in {spec, *spec.split("*")} if part]
        found = {cells[position] for spec in specs for position in names.matching(spec)}
        return len(found), len({cell for cell in cells if cell})

    merits = [merit(row) for row in rows]
    best = max(merits)
    if best[0] == 0:
        return best, next(place for place, (_, width) in enumerate(merits) if width > 0.7 * best[1] or not best[1])
    return best, merits.index(best)
