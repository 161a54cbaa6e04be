"""Open a result folder again."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from itemlens.errors import InputError
from itemlens.output import RECORD, AnyPath, read_record
from itemlens.report.tables import read_csv


@dataclass(frozen=True, eq=False)
class Saved:
    tables: dict[str, pl.DataFrame]
    """By file name, without .csv."""
    run: dict[str, Any]
    """The contents of run.json."""


def load(folder: AnyPath) -> Saved:
    """The tables and settings that `analyze` or `fit` saved, in this release or any earlier one."""
    path = Path(folder).expanduser()
    if (record := read_record(path)) is None:
        raise InputError(f"{path} has no {RECORD} from itemlens. Give the folder that --out or save() wrote.")
    tables = {}
    for file in (path / Path(name).name for name in record["files"] if name.endswith(".csv")):
        try:
            tables[file.stem] = read_csv(file.read_bytes())
        except (OSError, pl.exceptions.PolarsError) as error:
            raise InputError(
                f"{file} is missing or damaged ({error}). To write it again, run: {record['command']}"
            ) from None
    return Saved(tables, record)
