"""What a worker does: calls of the Python API, in the folder that holds the uploads."""

from importlib import import_module
from typing import Any

import numpy as np
import polars as pl

import itemlens
from itemlens.app.columns import describe_columns, suggest_roles
from itemlens.app.outline import Outline, Reading, Values
from itemlens.io.names import Names
from itemlens.io.read import open_data
from itemlens.methods import REGISTRY
from itemlens.parallel import announce
from itemlens.report.page import compile_templates
from itemlens.report.terminal import cell
from itemlens.settings import DataSettings

_LISTS_OF_COLUMNS = ("items", "reverse", "anchor", "replicate_weights")


def warm_up() -> None:
    """While the user chooses a file, load what the first report will need."""
    for module in ("itemlens.api", "matplotlib.backends.backend_svg", "xlsxwriter"):
        import_module(module)
    compile_templates()


def outline(file: str, layout: dict[str, Any]) -> Outline:
    announce("Reading the data")
    table, _ = open_data(file, DataSettings.from_mapping(layout, "check"))
    columns = describe_columns(table)
    methods = {name: method.title for name, method in REGISTRY.items()}
    return Outline(table.length, columns, table.notes, *suggest_roles(columns, table.length), methods)


def _shortened(settings: dict[str, Any], columns: list[str]) -> dict[str, Any]:
    """Ticked columns as ranges, so that the command is one that a person could type."""
    names = Names(columns, "the file")
    known = set(columns)
    shortened = dict(settings)
    for name in _LISTS_OF_COLUMNS:
        entries = settings.get(name, [])
        if ticked := [entry for entry in entries if entry in known]:
            shortened[name] = [*names.specs(ticked), *(entry for entry in entries if entry not in known)]
    return shortened


def check(file: str, settings: dict[str, Any], columns: list[str]) -> Reading:
    checked = itemlens.check(file, progress=False, **_shortened(settings, columns))
    table = checked.table
    return Reading(checked.overview, checked.notes, table.columns, [(*map(cell, row),) for row in table.rows()])


def analyze(file: str, settings: dict[str, Any], columns: list[str], out: str) -> str:
    """Returns the command that repeats it."""
    result = itemlens.analyze(file, progress=False, **_shortened(settings, columns))
    result.save(out)
    return result.run["command"]


def rescore(analysis: str, decisions: str, settings: dict[str, Any], out: str) -> None:
    announce("Scoring people again")
    result = itemlens.load(analysis)
    assert isinstance(result, itemlens.Result)
    result.rescore(decisions, **settings).save(out)


def example(name: str, file: str) -> Values:
    """Write a simulated file, and give the settings that it needs besides those that its columns suggest."""
    if name == "test":
        test = itemlens.simulate(people=3000, items=20, gap=0.5, dif_items=3, dif=0.8)
        language = pl.col("group").replace({"reference": "native", "focal": "learner"})
        test.data.with_columns(language=language).drop("group").write_csv(file)
        return {"cut_score": ["10"], "reference": ["language=native"], "title": ["Fairness review of a simulated test"]}
    scale = itemlens.simulate(people=800, items=10, model="graded", gap=0.2, dif_items=1, dif=1.0)
    scale.data.select(
        pl.col("^item.*$") + 1,
        sex=pl.col("group").replace({"reference": "male", "focal": "female"}),
        age=np.random.default_rng(1).integers(18, 80, scale.data.height),
    ).write_csv(file)
    return {"title": ["DIF in a simulated symptom scale"]}
