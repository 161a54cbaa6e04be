"""Read the data of an analysis again, since a result holds no person's row, and check that they are the same."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from itemlens.data.responses import Responses
from itemlens.errors import InputError, quoted
from itemlens.forks import with_polars
from itemlens.io.read import read
from itemlens.report.provenance import Source
from itemlens.settings import DataSettings

_WERE_FRAMES = ("(DataFrame)", "(LazyFrame)", "(Table)")
"""How run.json records a table that was no file."""


@dataclass(frozen=True, eq=False)
class Inputs:
    """What `analyze` was given. It is never pickled or saved."""

    data: Any
    settings: DataSettings

    @classmethod
    def of(cls, data: Any, settings: DataSettings) -> "Inputs":
        return cls(Path(data).expanduser().absolute() if isinstance(data, str | os.PathLike) else data, settings)


def _settings(inputs: Inputs | None, run: Mapping[str, Any], changed: Mapping[str, Any]) -> DataSettings:
    recorded = vars(inputs.settings) if inputs else run.get("settings")
    if not isinstance(recorded, Mapping):
        raise InputError("run.json has lost its settings. Run the analysis again.")
    values = {field.name: recorded.get(field.name) for field in fields(DataSettings)}
    values |= {name: value for name, value in changed.items() if value is not None and name in values}
    for name, value in values.items():
        if isinstance(value, str) and value in _WERE_FRAMES:
            raise InputError(f"The analysis had a data frame as its {name}, and that is not saved. Give it as {name}=.")
    return DataSettings.from_mapping(values, "rescore")


def _recorded_file(source: Source) -> str:
    if source.file is None:
        raise InputError("The analysis was of a data frame, and a result holds nobody's answers. Give them as data=.")
    if not Path(source.file).expanduser().is_file():
        raise InputError(
            f"The analysis was of {quoted(source.file, 200)}, and there is no such file from here. "
            "Say where it is with --data."
        )
    return source.file


def read_again(
    source: Source, inputs: Inputs | None, run: Mapping[str, Any], data: Any, changed: Mapping[str, Any]
) -> tuple[Responses, DataSettings]:
    """`data` and `changed` say where the tables are now."""
    if data is None:
        data = inputs.data if inputs else _recorded_file(source)
    settings = _settings(inputs, run, changed)
    remedy = "Scores must rest on the data that the decisions did: give those with --data, or analyse these first."
    if source.file is not None and isinstance(data, str | os.PathLike) and Source.digest_of(data) != source.sha256:
        raise InputError(f"{os.fspath(data)} is not the file that was analysed, or has changed since. {remedy}")
    responses = with_polars(read, data, settings)
    now = Source.of(None, responses)
    has_other_ids = bool(source.ids) and changed.get("id") is None and now.ids != source.ids
    if has_other_ids or (source.scored and now.scored != source.scored):
        what = "identifiers" if has_other_ids else "scored answers, groups or weights"
        raise InputError(f"The {what} are not those that were analysed: the data or a key has changed. {remedy}")
    return responses, settings
