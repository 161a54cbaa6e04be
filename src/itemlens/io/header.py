"""Which row of a file names its columns, if any does."""

from collections.abc import Sequence
from dataclasses import dataclass

from itemlens.errors import InputError, counted
from itemlens.io.names import header_position, tidy
from itemlens.io.table import spelled

HEADER_WITHIN = 30
"""How many rows are searched for the header."""


@dataclass(frozen=True)
class Request:
    """What the user said about a file."""

    wanted: Sequence[str] = ()
    """The columns that they named, which tell the header from a title above it."""
    sheet: str | None = None
    encoding: str | None = None
    no_header: bool = False
    skip_rows: int = 0
    layout: str | None = None


@dataclass(frozen=True)
class Header:
    names: list[str]
    position: int
    """Among the rows, from 0."""
    data_start: int
    found: int
    """How many of the wanted columns it holds."""
    width: int
    """Its different cells."""
    notes: tuple[str, ...]
    is_absent: bool = False


def _is_like_the_rest(row: Sequence[str], rest: Sequence[Sequence[str]]) -> bool:
    """Names occur once, in their row and in their column. Answers do neither."""
    cells = [(position, spelled(cell)) for position, cell in enumerate(row) if cell.strip()]
    recurring = sum(any(at < len(other) and spelled(other[at]) == cell for other in rest) for at, cell in cells)
    return len({cell for _, cell in cells}) < len(cells) and 2 * recurring > len(cells)


def find_header(rows: Sequence[Sequence[str]], request: Request, place: str) -> Header:
    """`rows` are the first of the file: those to be skipped, and up to HEADER_WITHIN more."""
    skipped = request.skip_rows
    if len(rows) <= skipped:
        raise InputError(f"--skip-rows is {skipped:,}, and {place} has {counted(len(rows), 'row')}. Skip fewer.")
    (found, width), position = header_position(rows[skipped:], request.wanted)
    position += skipped
    if skipped and not request.no_header:
        # Rows of labels under the header are what people often mean to skip.
        (found_above, width_above), above = header_position(rows[:skipped], request.wanted)
        if found_above > found:
            note = f"{counted(skipped - 1, 'row')} beside the header skipped."
            return Header([*map(tidy, rows[above])], above, skipped, found_above, width_above, (note,))
    # The first of the widest rows, since a row of answers has few different cells.
    lengths = [sum(bool(cell.strip()) for cell in row) for row in rows[skipped:]]
    first = skipped + next(at for at, length in enumerate(lengths) if 2 * length > max(lengths) or not max(lengths))
    if request.no_header or (not found and _is_like_the_rest(rows[first], rows[first + 1 :])):
        first = skipped if request.no_header else first
        notes = [f"{counted(first, 'row')} above the data skipped."] if first else []
        if not request.no_header:
            notes.append("The file has no header, so its columns are named by position.")
        columns = max(max((at + 1 for at, cell in enumerate(row) if cell.strip()), default=1) for row in rows[first:])
        names = [str(position + 1) for position in range(columns)]
        return Header(names, first, first, 0, columns, tuple(notes), is_absent=True)
    notes = [f"{counted(position, 'row')} above the header skipped."] if position else []
    return Header([*map(tidy, rows[position])], position, position + 1, found, width, tuple(notes))
