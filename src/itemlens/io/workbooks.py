"""Excel and ODS files."""

import io
import re
import zipfile
from typing import Any
from xml.etree import ElementTree

from itemlens import limits
from itemlens.errors import InputError, quoted
from itemlens.io.header import HEADER_WITHIN, Request, find_header
from itemlens.io.names import Names
from itemlens.io.table import BLANKS, Table, of_columns, spelled

NEVER_CALCULATED = "#FORMULA"
"""Stands for a formula that was saved without its result."""
_SMALLER = "Save the sheet as CSV, after deleting any stray cells far from the table."
_BARE_FORMULA = re.compile(rb'<c r="([A-Z]+)([0-9]+)"((?: \w+="\w*")*)><f[^<]*(?:</f>|/>)(?:<v ?/>|<v></v>)?</c>')


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _check_unpacked_size(archive: zipfile.ZipFile, place: str) -> None:
    unpacked = sum(entry.file_size for entry in archive.infolist())
    limits.require_at_most(unpacked, limits.UNPACKED_WORKBOOK_BYTES, f"Bytes in {place} unpacked", _SMALLER)
    for name in archive.namelist():
        with archive.open(name) as part:
            corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', part.read(4096))
        if corner:
            cells = _column_number(corner[1]) * int(corner[2])
            limits.require_at_most(cells, limits.WORKBOOK_CELLS, f"Cells in {place}", _SMALLER)


def _uncalculated(archive: zipfile.ZipFile, title: str) -> list[tuple[int, int]]:
    """The row and column of each formula without a result, which the reader cannot tell from an empty cell."""
    if "xl/workbook.xml" not in archive.namelist():
        return []
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).findall(".//{*}sheet")
    links = {
        value for sheet in sheets if sheet.get("name") == title for key, value in sheet.items() if key.endswith("}id")
    }
    parts = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = [part.get("Target", "") for part in parts if part.get("Id") in links]
    content = b"".join(archive.read(own[1:] if own.startswith("/") else f"xl/{own}") for own in targets)
    found = _BARE_FORMULA.findall(content) if b"<f" in content else []
    # A formula whose result is empty text says so.
    return [(int(row) - 1, _column_number(letters) - 1) for letters, row, kind in found if b't="str"' not in kind]


def _sheets(content: bytes, place: str, request: Request) -> tuple[dict[str, list[list[Any]]], int]:
    """The rows of the sheet that was asked for, or of each visible one; and how many sheets there are."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
        titles = workbook.sheet_names
        chosen = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        ]
        if request.sheet is not None:
            chosen = [titles[Names(titles, place, "sheet").position(request.sheet, "--sheet")]]
        sheets = {title: workbook.get_sheet_by_name(title, load_merged_cells=False) for title in chosen}
        rows = {title: own.to_python(skip_empty_area=False, preserve_errors=True) for title, own in sheets.items()}
    return {title: own for title, own in rows.items() if own}, len(titles)


def read_workbook(content: bytes, place: str, request: Request) -> Table:
    from python_calamine import CellError

    archive = zipfile.ZipFile(io.BytesIO(content)) if zipfile.is_zipfile(io.BytesIO(content)) else None
    if archive:
        _check_unpacked_size(archive, place)
    sheets, count = _sheets(content, place, request)
    if not sheets:
        raise InputError(f"{place} is empty. Check that it was saved or exported in full.")
    tops = {title: rows[: request.skip_rows + HEADER_WITHIN] for title, rows in sheets.items()}
    long_enough = {title: rows for title, rows in tops.items() if len(rows) > request.skip_rows} or tops
    headers = {
        title: find_header([[*map(spelled, row)] for row in rows], request, place)
        for title, rows in long_enough.items()
    }
    title = max(headers, key=lambda name: (headers[name].found, len(sheets[name])))
    header = headers[title]
    rows = sheets[title]
    if header.found and len(rivals := [name for name in headers if headers[name].found == header.found]) > 1:
        listed = " and ".join(map(quoted, rivals))
        raise InputError(f"In {place}, the sheets {listed} hold the named columns. Choose one with --sheet.")
    for row, column in _uncalculated(archive, title) if archive else []:
        if row < len(rows) and column < len(rows[row]):
            rows[row][column] = NEVER_CALCULATED
    body = rows[header.data_start :]

    def get(position: int, stretch: slice) -> list[Any]:
        cells = (row[position] for row in body[stretch])
        return [cell.value if isinstance(cell, CellError) else cell for cell in cells]

    notes = ((f"Read sheet {quoted(title)}.",) if count > 1 else ()) + header.notes
    # In a workbook, #N/A is what a failed look-up leaves.
    blanks = BLANKS - {"#n/a"}
    return of_columns(place, header.names, len(body), get, first_row=header.data_start + 1, notes=notes, blanks=blanks)
