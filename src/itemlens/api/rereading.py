"""Read the data of an analysis again, since a result holds no person's row, and check that they are the same."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from itemlens.data.evidence import Table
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
    scores: Table | None = None
    """People's adjusted scores, if they were asked for."""

    @classmethod
    def of(cls, data: Any, settings: DataSettings, scores: Table | None) -> "Inputs":
        return cls(
            Path(data).expanduser().absolute() if isinstance(data, str | os.PathLike) else data, settings, scores
        )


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


def locate(source: Source, inputs: Inputs | None) -> Any:
    """The frame or the path that was analysed."""
    if inputs:
        return inputs.data
    if source.file is None:
        raise InputError("The analysis was of a data frame, and a result holds nobody's answers. Give them as data=.")
    if not Path(source.file).expanduser().is_file():
        raise InputError(
            f"The analysis was of {quoted(source.file, 200)}, and there is no such file from here. "
            "Say where it is with --data."
        )
    return source.file


def _read_everyone(data: Any, settings: DataSettings, source: Source) -> tuple[Responses, Source] | None:
    """Someone who gave no group is no part of the analysis, but is still owed a score. The source is of the others.

    None if such rows cannot be read as answers, or would change how the others' are scored.
    """
    try:
        everyone = with_polars(read, data, settings, True)
    except InputError:
        return None
    known = [grouping.codes >= 0 for grouping in everyone.groupings]
    analysed = everyone.take(np.any(known, axis=0)) if known else everyone
    if analysed is not everyone:
        analysed = replace(analysed, answers=analysed.answers.compacted())
    now = Source.of(None, analysed)
    return (everyone, now) if now.scored == source.scored else None


def with_ungrouped(analysed: Responses, data: Any, settings: DataSettings, source: Source) -> Responses:
    found = _read_everyone(data, settings, source) if analysed.person_of_row().min() < 0 else None
    return found[0] if found else analysed


def read_again(
    source: Source, inputs: Inputs | None, run: Mapping[str, Any], data: Any, changed: Mapping[str, Any]
) -> tuple[Responses, DataSettings]:
    """`changed` holds the settings that differ from the analysis's, such as where a key is now."""
    settings = _settings(inputs, run, changed)
    remedy = "Scores must rest on the data that the decisions did: give those with --data, or analyse these first."
    if source.file is not None and isinstance(data, str | os.PathLike) and Source.digest_of(data) != source.sha256:
        raise InputError(f"{os.fspath(data)} is not the file that was analysed, or has changed since. {remedy}")
    if found := _read_everyone(data, settings, source):
        responses, now = found
    else:
        responses = with_polars(read, data, settings)
        now = Source.of(None, responses)
    has_other_ids = bool(source.ids) and changed.get("id") is None and now.ids != source.ids
    if has_other_ids or (source.scored and now.scored != source.scored):
        what = "identifiers" if has_other_ids else "scored answers, groups or weights"
        raise InputError(f"The {what} are not those that were analysed: the data or a key has changed. {remedy}")
    return responses, settings
