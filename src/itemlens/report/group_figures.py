"""Figures of three or more groups: the map of departures from the consensus, and the means."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path

from itemlens.engines.arrays import Array
from itemlens.parallel import slices
from itemlens.report.figures import draw_intervals, legend_above, rows_canvas
from itemlens.report.groups import Cell, DepartureMap, Ranking
from itemlens.report.style import BLUE, FAINT, GREY, INK, ORANGE, WIDTH, Plot, label_inches, short, styled

ITEMS_A_MAP = 60
_WIDEST = 11.0
"""Inches: a page on its side."""
_ROW_INCHES = 0.17
_COLUMN_INCHES = 0.2
_LEGEND_INCHES = 0.75
# A sign repeats what the colour says, for print in grey and for readers who see no difference in it.
_LOOKS = {
    Cell.MUCH_HIGHER: (BLUE, "+", "white", "higher: large"),
    Cell.HIGHER: ("#7dbbe0", "+", INK, "higher: moderate"),
    Cell.SLIGHTLY_HIGHER: ("#d5e8f5", "", INK, "higher: negligible"),
    Cell.MUCH_LOWER: (ORANGE, "_", "white", "lower: large"),
    Cell.LOWER: ("#f2ad78", "_", INK, "lower: moderate"),
    Cell.SLIGHTLY_LOWER: ("#fbe5d3", "", INK, "lower: negligible"),
    Cell.CROSSING: ("#cc79a7", "x", INK, "no one direction"),
    Cell.AGREES: ("#eceef1", "", INK, "none found"),
    Cell.UNTESTED: ("white", "", INK, "not tested"),
}


def _rectangles(is_filled: Array) -> Path:
    """One path for a (rows, columns) mask, with each run along a row as one rectangle, to keep a large map small."""
    edges = np.diff(is_filled.astype(int), prepend=0, append=0)
    row, start = np.nonzero(edges > 0)
    stop = np.nonzero(edges < 0)[1]
    corners = np.array([(start, row), (stop, row), (stop, row + 1), (start, row + 1)]) - 0.5
    return Path.make_compound_path_from_polys(corners.transpose(2, 0, 1))


def _name_scales(axes: Axes, scales: list[str]) -> None:
    first = 0
    for name, members in groupby(scales):
        count = len(list(members))
        if first:
            axes.axhline(first - 0.5, color=INK, linewidth=0.8)
        place = axes.get_yaxis_transform()
        label = short(name, max(2 * count, 4))
        axes.text(1.01, first + (count - 1) / 2, label, transform=place, rotation=270, va="center", color=GREY)
        first += count


@styled()
def _map(departures: DepartureMap, chosen: Array) -> Plot:
    cells = departures.cells[:, chosen].T
    rows, columns = cells.shape
    items = [short(departures.items[item], 26) for item in chosen]
    groups = [short(group, 16) for group in departures.groups]
    left = label_inches(items)
    width = float(np.clip(left + _COLUMN_INCHES * columns + 0.3, WIDTH, _WIDEST))
    column_inches = (width - left - 0.3) / columns
    is_upright = label_inches(groups) - 0.1 > column_inches
    top = _LEGEND_INCHES + (label_inches(groups) + 0.15 if is_upright else 0.45)
    height = top + _ROW_INCHES * rows + 0.1
    figure = Plot((width, height))
    axes = figure.add_axes((left / width, 0.1 / height, column_inches * columns / width, _ROW_INCHES * rows / height))
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5), xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color=FAINT)

    # Plain text draws several times as fast as ticks.
    for row, item in enumerate(items):
        axes.text(-0.5 - 0.05 / column_inches, row, item, ha="right", va="center", fontsize=8.5)
    size = min(8.5, 66 * column_inches)
    for column, group in enumerate(groups):
        axes.text(column, -0.8, group, rotation=90 if is_upright else 0, ha="center", va="bottom", fontsize=size)
    name = short(departures.narrator.variable.name, 40)
    axes.text(
        0.5,
        1 + (top - _LEGEND_INCHES - 0.15) / (_ROW_INCHES * rows),
        name,
        transform=axes.transAxes,
        ha="center",
        color=GREY,
    )

    handles: list[Any] = []
    labels = []
    for cell, (fill, sign, ink, label) in _LOOKS.items():
        if not (is_cell := cells == cell).any():
            continue
        axes.add_artist(PathPatch(_rectangles(is_cell), facecolor=fill, linewidth=0))
        mark = {"marker": sign, "color": ink, "linestyle": "", "markersize": min(5, 40 * column_inches)}
        if sign:
            axes.plot(*np.nonzero(is_cell)[::-1], **mark)
        handles.append((Patch(facecolor=fill, edgecolor=FAINT), Line2D([], [], **mark)))
        labels.append(label)
    axes.hlines(np.arange(1, rows) - 0.5, -0.5, columns - 0.5, color="white", linewidth=0.8)
    axes.vlines(np.arange(1, columns) - 0.5, -0.5, rows - 0.5, color="white", linewidth=0.8)
    if departures.narrator.has_scales:
        _name_scales(axes, [departures.scale_of[item] for item in chosen])
    figure.legend(handles, labels, loc="upper center", ncols=3, handlelength=1.6, borderaxespad=0.1)
    return figure


def map_figures(departures: DepartureMap, most: int = ITEMS_A_MAP) -> Iterator[Plot]:
    """Where the items need several maps, those with the most departures come first. Each keeps the test's order."""
    order = np.argsort(-departures.departs.sum(axis=0), kind="stable")
    maps = -(-len(order) // most)
    for part in slices(len(order), -(-len(order) // maps)):
        yield _map(departures, np.sort(order[part]))


@styled()
def means_figure(ranking: Ranking) -> Plot:
    rows = ranking.rows
    figure, axes = rows_canvas([row.group for row in rows], top=0.45, bottom=0.55, right=0.85)
    places = np.arange(len(rows))
    axes.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
    ignoring = axes.plot([row.ignoring_dif for row in rows], places, "D", color=ORANGE, markersize=5, fillstyle="none")
    limits = np.array([(row.mean, row.low, row.high) for row in rows])
    placed = draw_intervals(axes, places, limits, {"color": INK, "marker": "o"})
    legend_above(axes, [placed, *ignoring], ["mean, with 95% interval", "with DIF ignored"])
    beside = axes.get_yaxis_transform()
    axes.text(1.03, 1, "Rank", transform=axes.transAxes, va="bottom", color=GREY)
    for place, row in enumerate(rows):
        axes.text(1.03, place, row.ranks, transform=beside, va="center")
    scale = short(ranking.prefix, 22)
    axes.set_xlabel(f"{scale}Standard deviations from the average group")
    return figure
