"""Files whose fields stand at fixed places on the line, as scanners write them."""

import itertools
import re

import polars as pl

from itemlens import limits
from itemlens.errors import InputError, counted, quoted
from itemlens.io.header import Request
from itemlens.io.names import split_commas, typed
from itemlens.io.table import Table, of_columns

_FIELD = re.compile(r"(.+?)\s*=\s*([0-9]{1,6})(?:\s*-\s*([0-9]{1,6}))?(?:\s*/\s*([0-9]{1,6}))?")
_EXAMPLE = "as in --layout 'id=1-5,g=6,q=8-17/1'"
_LINES_SEEN = 200
_MOST_SYMBOLS = 8
"""In one place of a line of answers: the options, and marks for an omission."""
_FEWEST_ANSWERS = 5


def _fields(layout: str) -> list[tuple[str, int, int]]:
    """Each column's name, start (from 0) and width. A name that is used twice goes on counting."""
    fields = []
    numbered: dict[str, int] = {}
    for part in split_commas([layout]):
        if not (found := _FIELD.fullmatch(part)):
            raise InputError(f"--layout has {quoted(part)}. Give each field a name and its places, {_EXAMPLE}.")
        name = found[1]
        first = int(found[2])
        span = int(found[3] or first) - first + 1
        width = int(found[4] or span)
        if first < 1 or span < 1 or width < 1 or span % width:
            raise InputError(
                f"--layout has {quoted(part)}. Places count upwards from 1, and a width must divide them, {_EXAMPLE}."
            )
        limits.require_at_most(span // width, limits.ITEMS, f"Items in {part}", "Check --layout.")
        for start in range(first - 1, first - 1 + span, width):
            numbered[name] = numbered.get(name, 0) + 1
            fields.append((f"{name}{numbered[name]}" if found[4] else name, start, width))
    if not fields:
        raise InputError(f"--layout names no field. Give each a name and its places, {_EXAMPLE}.")
    return fields


def repeated_fields(layout: str | None) -> list[str]:
    """The columns that a layout makes with a width, as q=8-17/1 does. They are the items unless others are named."""
    repeated = [part for part in split_commas([layout or ""]) if "/" in part.rpartition("=")[2]]
    return [name for name, _, _ in _fields(",".join(repeated))] if repeated else []


def read_fixed_width(data: bytes, place: str, request: Request) -> Table:
    fields = _fields(request.layout or "")
    lines = pl.Series(data.decode().removesuffix("\n").split("\n")[request.skip_rows :], dtype=pl.String)
    longest = int(lines.str.len_chars().to_numpy().max(initial=0))
    for name, start, _ in fields:
        if start >= longest > 0:
            raise InputError(
                f"--layout puts {name} at {start + 1}, but the longest line of {place} has "
                f"{counted(longest, 'character')}. Correct --layout."
            )

    def get(position: int, rows: slice) -> pl.Series:
        _, start, width = fields[position]
        return lines[rows].str.slice(start, width).str.strip_chars()

    names = [name for name, _, _ in fields]
    return of_columns(place, names, len(lines), get, first_row=request.skip_rows + 1, row_noun="line")


def _runs(marks: list[object]) -> list[tuple[object, int, int]]:
    """Each stretch of equal marks, with its first and last place from 1."""
    runs = []
    for mark, members in itertools.groupby(enumerate(marks, 1), key=lambda member: member[1]):
        places = [place for place, _ in members]
        runs.append((mark, places[0], places[-1]))
    return runs


def refuse_if_fixed_width(data: bytes, place: str, request: Request) -> None:
    """Ask for a layout if the lines hold a stretch of answers with nothing between them."""
    lines = data.split(b"\n", request.skip_rows + _LINES_SEEN)[request.skip_rows : -1]
    texts = [line.decode() for line in lines if line.strip()]
    if len(texts) < 10 or request.no_header:
        return
    symbols = [set(column) - {" "} for column in itertools.zip_longest(*texts, fillvalue=" ")]
    is_answer = [1 < len(own) <= _MOST_SYMBOLS and not own & set(",;\t|") for own in symbols]
    stretches = [(first, last) for mark, first, last in _runs([*is_answer]) if mark]
    first, last = max(stretches, key=lambda stretch: stretch[1] - stretch[0], default=(0, 0))
    others = [not first <= at <= last and bool(own) for at, own in enumerate(symbols, 1)]
    fields = [(start, end) for mark, start, end in _runs([*others]) if mark]
    # A header has symbols that no other line has in those places.
    usual = {" "}.union(*(text[first - 1 : last] for text in texts[1:]))
    if last - first + 1 < max(_FEWEST_ANSWERS, len(fields)) or not set(texts[0][first - 1 : last]) <= usual:
        return
    parts = [f"field{number}={start}-{end}" for number, (start, end) in enumerate(fields, 1)]
    layout = typed("--layout", ",".join([*parts, f"q={first}-{last}/1"]))
    raise InputError(
        f"{place} has no header, and its answers seem to stand side by side at places {first} to {last} of each line. "
        f"Say where each field is: for that reading, add {layout}."
    )
