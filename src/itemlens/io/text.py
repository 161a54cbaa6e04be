"""Delimited text files, as spreadsheets and statistics programs save them."""

import csv
import io
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from itemlens.errors import InputError, counted
from itemlens.io.names import header_position, tidy
from itemlens.io.table import Table, text_type
from itemlens.options import as_text

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
HEADER_WITHIN = 30
"""How many rows are searched for the header."""


def read_text(path: Path, wanted: Sequence[str], encoding: str | None) -> Table:
    data = as_text(path.read_bytes(), encoding, path).encode(errors="replace")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not data.strip():
        raise InputError(f"{path} is empty. Check that it was saved or exported in full.")
    try:
        return _table(data, path.name, wanted)
    except csv.Error as error:
        raise InputError(f"{path.name} is not a readable table ({error}). Look for an unclosed quote.") from None


def _reader(data: bytes, separator: str) -> Any:
    return csv.reader(map(bytes.decode, io.BytesIO(data)), delimiter=separator, skipinitialspace=separator != "\t")


def _table(data: bytes, place: str, wanted: Sequence[str]) -> Table:
    # The header is the row that holds the columns the user named, and the separator is the one that shows them.
    candidates = []
    for separator in SEPARATORS:
        try:
            reader = _reader(data, separator)
            rows = [(row, reader.line_num) for row in itertools.islice(reader, HEADER_WITHIN)]
        except csv.Error:
            continue  # with the wrong separator, a wide table's row is one overlong field
        (found, width), position = header_position([row for row, _ in rows], wanted)
        merit = (found * (width > 1), width > 1 and separator != " ", width)
        candidates.append((merit, separator, position, *rows[position]))
    if not candidates:
        raise csv.Error("a field is too long")
    _, separator, above, header, header_line = max(candidates, key=lambda candidate: candidate[0])

    stream = io.BytesIO(data)
    for _ in range(header_line):
        stream.readline()
    body = data[stream.tell() :]
    length = body.count(b"\n") + (not body.endswith(b"\n"))
    if not _is_plain(body, separator, len(header)):
        body, length = _regular(body, separator, header, place, header_line)
    names = [f"column {position}" for position in range(len(header))]

    def read(positions: list[int], repetitive: bool) -> list[pl.Series]:
        schema = dict.fromkeys(names, pl.String()) | {names[at]: text_type() for at in positions if repetitive}
        try:
            frame = pl.scan_csv(body, has_header=False, separator=separator, schema=schema)
            return frame.select([names[position] for position in positions]).collect().get_columns()
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{place} is not a readable table: {str(error).splitlines()[0]}") from None

    notes = [f"{counted(above, 'row')} above the header skipped."] * (above > 0)
    length *= bool(body.strip())
    return Table(
        place,
        [*map(tidy, header)],
        length,
        read,
        header_line + 1,
        "line",
        notes=tuple(notes),
        decimal_comma=separator == ";",
    )


def _is_plain(body: bytes, separator: str, width: int) -> bool:
    """Whether every line plainly has the header's width. This takes a twentieth of the time of parsing."""
    mark = separator.encode()
    if mark + b' "' in body or width == 1:
        return False
    return all(line.count(mark) == width - 1 and not line.count(b'"') % 2 for line in io.BytesIO(body))


def _regular(body: bytes, separator: str, header: list[str], place: str, header_line: int) -> tuple[bytes, int]:
    """The rows rewritten at the header's width. Polars would pad a short row, and so shift its answers, unseen."""
    width = len(header)
    named = max((position + 1 for position, name in enumerate(header) if name.strip()), default=0)
    rewritten, reader, length = io.StringIO(), _reader(body, separator), 0
    writer = csv.writer(rewritten, delimiter=separator, lineterminator="\n")
    for row in reader:
        if len(row) != width:
            if "".join(row[width:]).strip() or (len(row) < named and "".join(row).strip()):
                raise InputError(
                    f"{place}, line {header_line + reader.line_num} has {counted(len(row), 'field')}, but the header "
                    f"on line {header_line} has {width} (separated by {SEPARATORS[separator]}). Mend or remove it."
                )
            row = (row + [""] * width)[:width]
        writer.writerow(row)
        length += 1
    return rewritten.getvalue().encode(), length
