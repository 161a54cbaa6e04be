"""The report of three or more groups says what the tables say."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from helpers import analyzed, simulated, small

import itemlens
from itemlens.data.group_blocks import Departures
from itemlens.report.group_figures import map_figures
from itemlens.report.groups import Cell, DepartureMap
from itemlens.report.style import svg

SAMPLE = simulated(people=3000, items=12, groups=5, gap=1.0, dif_items=1, dif=1.5, factors=2)
LABEL = "<b>$x$"


@cache
def result():
    return analyzed(SAMPLE, SAMPLE.data.with_columns(pl.col("group").replace("focal2", LABEL)))


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_the_map_marks_the_departures_of_every_scale():
    figure = result().plot_overview()
    names = texts(figure)
    items, groups = names[:12], names[12:17]
    assert groups == [LABEL, "focal1", "focal3", "focal4", "reference"]
    marked = {
        (items[int(row)], groups[int(column)]): line.get_marker()
        for line in figure.axes[0].lines
        if line.get_marker() in ("+", "_", "x")
        for column, row in line.get_xydata()
    }
    departing = result().tables["departures"].filter(pl.col("size") != "negligible")
    assert marked == {(row["item"], row["group"]): "+" if row["effect"] > 0 else "_" for row in departing.to_dicts()}
    assert marked
    assert set(result().tables["groups"]["scale"]) <= set(names)


def test_the_means_are_drawn_from_the_highest_down():
    table = result().tables["groups"]
    scale = table["scale"][-1]
    own = table.filter(scale=scale).sort("mean", descending=True)
    *_, ignoring, means = result().plot_means(scale=scale).axes[0].lines
    assert list(means.get_xdata()) == own["mean"].to_list()
    assert list(ignoring.get_xdata()) == own["mean_ignoring_dif"].to_list()
    with pytest.raises(itemlens.InputError, match="three or more groups"):
        analyzed(small()).plot_means()


def test_the_page_opens_with_the_map_and_survives_saving(tmp_path):
    result().save(tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    places = [page.index(f'<section id="{name}">') for name in ("departures", "decision", "means", "invariance")]
    assert places == sorted(places)
    assert LABEL not in page
    loaded = itemlens.load(tmp_path / "out")
    assert repr(loaded) == repr(result())
    assert "DIF ignored" in repr(loaded)
    assert texts(loaded.plot_overview()) == texts(result().plot_overview())


def test_eighty_groups_by_two_hundred_items():
    rng = np.random.default_rng(0)
    effect = np.where(rng.random((80, 200)) < 0.05, np.nan, rng.normal(0, 0.6, (80, 200)))
    flagged = np.abs(effect) > 0.8
    block = Departures(
        tuple(f"country {number}" for number in range(80)),
        tuple(f"item{number}" for number in range(200)),
        ("delta",) * 200,
        np.ones(200),
        *(effect, effect * np.nan, effect * 0, effect * 0, effect * 0),
        size=flagged * np.digitize(np.abs(effect), [1, 1.5]),
        flagged=flagged,
        anchor=~flagged,
    )
    narrator = SimpleNamespace(has_scales=False, variable=SimpleNamespace(name="country"))
    departures = DepartureMap(narrator, (block,))
    assert departures.groups == list(block.groups)
    assert (departures.cells == Cell.UNTESTED).sum() == np.isnan(effect).sum()
    figures = list(map_figures(departures))
    shown = [[name for name in texts(figure) if name.startswith("item")] for figure in figures]
    assert sorted(name for names in shown for name in names) == sorted(block.items)
    assert block.items[departures.departs.sum(axis=0).argmax()] in shown[0]
    assert len(svg(figures[0])) < 250_000
