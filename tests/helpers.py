import runpy
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl

import itemlens
from itemlens import cli

ORACLES = Path(__file__).parent / "oracles"
FAST = {
    "forest": "forest:trees=100",
    "forest-published": "forest-published:trees=60",
    "separable-forest": "separable-forest:trees=200",
    "separable-bart": "separable-bart:chains=2,draws=600,burn_in=100,trees=20",
}
"""Smaller settings of the slow methods."""


@cache
def simulated(seed=1, **scenario):
    return itemlens.simulate(seed=seed, **scenario)


@cache
def benchmark(name):
    """The functions of a script in benchmarks/, such as its generators of data."""
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / f"{name}.py")))


def small():
    """600 people and 8 binary items, of which one is unfair."""
    return simulated(people=600, items=8, dif_items=1, dif=1.5, gap=0.3)


def unfair_items(sample):
    return sample.truth.filter("unfair")["item"].to_list()


def analyzed(sample, data=None, **settings):
    return itemlens.analyze(sample.data if data is None else data, **sample.settings | settings)


def rows_of(result, method=None, **wanted):
    table = result.table
    return table.filter(method=method or table["method"][0], **wanted)


def row_of(result, item, method=None, **wanted):
    return rows_of(result, method, item=item, **wanted).row(0, named=True)


def close(actual, expected, atol=0.0, rtol=0.0):
    actual, expected = (
        np.asarray(own.to_numpy() if hasattr(own, "to_numpy") else own, float) for own in (actual, expected)
    )
    np.testing.assert_allclose(actual, expected, atol=atol, rtol=rtol)


def same_results(first, second, atol=1e-9):
    """Equal decisions and numbers, whatever the items and groups are called."""
    assert first.table["decision"].to_list() == second.table["decision"].to_list()
    numbers = pl.col("effect", "se", "statistic", "p", "n_reference", "n_focal")
    close(first.table.select(numbers), second.table.select(numbers), atol=atol, rtol=atol)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def command(capsys, *arguments):
    """The exit status, and what was printed with line breaks undone."""
    status = cli.run([*map(str, arguments)])
    printed = capsys.readouterr()
    return status, " ".join((printed.out + printed.err).split())


def process(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "itemlens", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )
