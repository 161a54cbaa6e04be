"""A study file as a list of conditions, each with the analyses to run on its data."""

import itertools
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from itemlens import limits
from itemlens.analysis.choosing import parse_methods
from itemlens.errors import InputError, listing, quoted, suggestion
from itemlens.options import Options, key_name, option, read_toml
from itemlens.settings import FILE_KEYS, Settings, seed_option
from itemlens.simulation import scenario_from
from itemlens.simulation.designs import Scenario, Split
from itemlens.study.splits import file_hash, split_from

_MOST_CELLS = 10_000
_MOST_REPLICATES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class _Header(Options):
    title: str = option("Simulation study", "")
    description: str = option("", "")
    replicates: int = option(100, "", 1, _MOST_REPLICATES)
    seed: int = seed_option()
    model_fit: bool = option(False, "Record the fit and reliability of the one-group model.")
    summarise_by: tuple[str, ...] = option((), "The conditions that the report's plots keep apart.")
    analysis: Any = None
    grid: Any = None


@dataclass(frozen=True, kw_only=True)
class Step(Options):
    """One analysis of each data set."""

    label: str = option("", "Added to the methods' names in the summary.")
    most_replicates: int = option(_MOST_REPLICATES, "For a slow method.", 1, _MOST_REPLICATES)
    score_difference: bool = option(False, "Also record whether the total-score interval covers the truth.")
    settings: Any = None


@dataclass(frozen=True)
class Cell:
    name: str
    scenario: Scenario | Split
    steps: tuple[Step, ...]
    replicates: int

    @property
    def conditions(self) -> dict[str, Any]:
        conditions = {"name": self.name, "design": self.scenario.design, **asdict(self.scenario)}
        if isinstance(self.scenario, Split):
            reading = "; ".join(
                f"{key}={value}" for key, value in self.scenario.reading.items() if key not in FILE_KEYS
            )
            conditions |= {"file": Path(self.scenario.file).name, "reading": reading}
        return conditions

    def identity(self) -> dict[str, Any]:
        """A file counts by its content, so that a study can move with it, and cannot go on with another."""
        scenario = self.scenario.changed()
        if isinstance(self.scenario, Split):
            scenario |= {"file": file_hash(self.scenario), "reading": self.conditions["reading"]}
        return {"design": self.scenario.design, "scenario": scenario, "steps": [step.changed() for step in self.steps]}


@dataclass(frozen=True)
class Plan:
    header: _Header
    cells: tuple[Cell, ...]

    def identity(self) -> Any:
        """What the stored replicates depend on. Titles and numbers of replicates are free to change."""
        cells = [cell.identity() for cell in self.cells]
        return json.loads(
            json.dumps({"seed": self.header.seed, "model_fit": self.header.model_fit, "cells": cells}, default=str)
        )


def built_in() -> dict[str, Path]:
    folder = Path(str(resources.files("itemlens.study") / "builtin"))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def _tables(value: Any, place: str) -> list[dict[str, Any]]:
    tables = value if isinstance(value, list) else [] if value is None else [value]
    if not all(isinstance(table, Mapping) for table in tables):
        raise InputError(f"{place} must be a table. Begin it with its name in double square brackets.")
    return [{key_name(key): entry for key, entry in table.items()} for table in tables]


def _steps(value: Any, place: str) -> tuple[Step, ...]:
    steps = []
    names: set[tuple[str, str]] = set()
    for table in _tables(value, place):
        own = {key: table.pop(key) for key in ("label", "most_replicates", "score_difference") if key in table}
        steps.append(Step.from_mapping(own | {"settings": table}, place))
        specs = Settings.from_mapping(table, place).method
        try:
            methods = {(method.name, steps[-1].label) for method in parse_methods(specs or ["latent", "mh"])}
        except InputError as error:
            raise InputError(f"{place}, key method: {error}") from None
        if repeated := names & methods:
            raise InputError(f"{place} runs {min(repeated)[0]} twice. Give one of the analyses a label.")
        names |= methods
    return tuple(steps)


def _cells(
    block: dict[str, Any], header: _Header, steps: tuple[Step, ...], place: str, replicates: int | None, folder: Path
) -> list[Cell]:
    name = str(block.pop("name", ""))
    own_steps = _steps(block.pop("analysis", None), f"{place}, [[grid.analysis]]")
    own = _Header.from_mapping({"replicates": block.pop("replicates", header.replicates)}, place).replicates
    axes = {key: value if isinstance(value, list) else [value] for key, value in block.items()}
    count = 1
    for key, values in axes.items():
        if not values:
            raise InputError(f"{place}: {key} is an empty list. Give it at least one value.")
        limits.require_at_most(
            count := count * len(values), _MOST_CELLS, f"{place}: conditions", "Vary fewer things at once."
        )
    scenarios: list[Scenario | Split] = []
    for combination in itertools.product(*axes.values()):
        chosen = dict(zip(axes, combination, strict=True))
        is_split = key_name(chosen.get("design")) == Split.design
        scenarios.append(split_from(chosen, place, folder) if is_split else scenario_from(chosen, place))
    return [Cell(name, scenario, own_steps or steps, replicates or own) for scenario in scenarios]


def read_plan(study: str | Path | Mapping[str, Any], replicates: int | None = None, seed: int | None = None) -> Plan:
    """From a built-in study's name, a TOML file, or a mapping laid out like one."""
    if isinstance(study, Mapping):
        values = dict(study)
        place = "the study"
        folder = Path.cwd()
    else:
        path = built_in().get(str(study).lower(), Path(study))
        if not path.suffix and not path.exists():
            raise InputError(
                f"There is no study {quoted(study)}. {suggestion(str(study), built_in())} Or give a .toml file."
            )
        values = read_toml(path)
        place = path.name
        folder = path.absolute().parent
    _Header.from_mapping({"replicates": replicates, "seed": seed}, "The study's options")
    header = _Header.from_mapping(values | ({} if seed is None else {"seed": seed}), place)
    steps = _steps(header.analysis, f"{place}, [[analysis]]") or (Step(settings={}),)
    if not (blocks := _tables(header.grid, f"{place}: grid")):
        raise InputError(
            f"{place} has no [[grid]]. Add one, with the conditions to simulate, such as people = [500, 2000]."
        )
    cells = [
        cell
        for number, block in enumerate(blocks, 1)
        for cell in _cells(block, header, steps, f"{place}, [[grid]] {number}", replicates, folder)
    ]
    limits.require_at_most(len(cells), _MOST_CELLS, f"{place}: conditions", "Split the study.")
    limits.require_at_most(
        sum(cell.replicates for cell in cells), 10 * _MOST_REPLICATES, f"{place}: data sets", "Split the study."
    )
    known = {key for cell in cells for key in cell.conditions}
    if unknown := [key for key in header.summarise_by if key not in known]:
        raise InputError(f"{place}: summarise_by names {listing(unknown)}. {suggestion(unknown[0], sorted(known))}")
    return Plan(header, tuple(cells))
