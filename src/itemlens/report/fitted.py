"""Figures and the page of a fitted item response model."""

from typing import Any

import numpy as np

from itemlens.analysis.fitting import Calibration
from itemlens.engines.arrays import Array
from itemlens.parallel import slices
from itemlens.report.figures import legend_above
from itemlens.report.page import render
from itemlens.report.provenance import Source, command
from itemlens.report.style import BLUE, ORANGE, WIDTH, Plot, canvas, look, short, styled
from itemlens.report.tables import frame

_ABILITY = np.linspace(-4, 4, 41)
_PANELS = 20
_MOST_DRAWN = 200


def _along(calibration: Calibration, direction: Array) -> Array:
    return _ABILITY[:, None] * direction / np.linalg.norm(direction) / calibration.unit


def _item_curves(calibration: Calibration, item: int) -> tuple[Array, Array]:
    """(categories, points) probabilities in the reference group, and the item's information."""
    items = calibration.fit.model.items
    local = calibration.fit.point.local[0]
    ability = _along(calibration, 1.0 * items.loads[item])
    chances = items.probabilities(local, ability)[calibration.responses.answers.cells_of(item)]
    steepness = ((items.slopes(local)[item] / calibration.unit) ** 2).sum()
    return chances, steepness * items.predictor_information(local, ability)[item]


@styled()
def item_figure(calibration: Calibration, item: int) -> Plot:
    responses = calibration.responses
    chances, information = _item_curves(calibration, item)
    figure, axes = canvas(3.2, top=0.6, right=0.65)
    values = responses.worth[responses.answers.cells_of(item)]
    handles = [axes.plot(_ABILITY, own, **look(k) | {"marker": ""})[0] for k, own in enumerate(chances)]
    twin = axes.twinx()
    shaded = twin.fill_between(_ABILITY, information, color="#888888", alpha=0.18, linewidth=0)
    twin.set(ylabel="Information", ylim=(0, None))
    legend_above(axes, [*handles, shaded], [*(f"{value:g}" for value in values), "information"], 6)
    axes.set(xlabel="Ability", ylabel="Chance of each score", ylim=(0, 1.02))
    figure.suptitle(short(responses.items[item], 60), x=0.115, ha="left", fontweight="bold")
    return figure


@styled()
def panel_figure(calibration: Calibration, items: range) -> Plot:
    """Small curves of several items, drawn on one pair of axes because that is many times faster."""
    rows = -(-len(items) // 4)
    figure = Plot((WIDTH, 1.15 * rows))
    axes: Any = figure.add_axes((0, 0, 1, 1), xlim=(-0.05, 4), ylim=(-rows, 0))
    axes.set_axis_off()
    for place, item in enumerate(items):
        left = place % 4
        bottom = -(place // 4) - 0.92
        chances = _item_curves(calibration, item)[0]
        axes.plot(left + np.array([0, 0, 0.88]), bottom + np.array([0.7, 0, 0]), color="#999999", linewidth=0.7)
        for k, own in enumerate(chances[1:] if len(chances) == 2 else chances):
            axes.plot(left + 0.11 * (_ABILITY + 4), bottom + 0.7 * own, **look(k) | {"marker": ""}, linewidth=1.1)
        axes.text(left, bottom + 0.75, short(calibration.responses.items[item], 16), fontsize=8)
    return figure


@styled()
def information_figure(calibration: Calibration) -> Plot:
    """The information in an average person's answers about each factor, with the others at their means."""
    responses = calibration.responses
    items = calibration.fit.model.items
    local = calibration.fit.point.local[0]
    answered = responses.answers.by_item(responses.answers.cell_counts) / responses.people
    figure, axes = canvas(3.0, top=0.35, right=0.65)
    handles = []
    for k, direction in enumerate(np.eye(items.targets)):
        by_item = items.predictor_information(local, _along(calibration, direction))
        information = (answered * (items.slopes(local)[:, k] / calibration.unit[k]) ** 2) @ by_item
        handles += axes.plot(_ABILITY, information, **look(k) | {"marker": ""})
    labels = [short(name, 14) for name in responses.factors]
    if items.targets == 1:
        twin = axes.twinx()
        labels = ["information", "standard error"]
        handles += twin.plot(_ABILITY, 1 / np.sqrt(information + 1e-9), color=ORANGE, linestyle="--")
        twin.set(ylabel="Standard error", ylim=(0, 1.5))
        handles[0].set_color(BLUE)
    legend_above(axes, handles, labels, 4)
    axes.set(xlabel="Ability", ylabel="Test information", ylim=(0, None))
    return figure


def fit_page(calibration: Calibration, source: Source) -> bytes:
    drawn = range(min(len(calibration.responses.items), _MOST_DRAWN))
    return render(
        "fit.html",
        title="Item response model",
        source=source,
        calibration=calibration,
        tables={name: frame(table) for name, table in calibration.tables().items() if name != "scores"},
        information=information_figure(calibration),
        panels=(panel_figure(calibration, drawn[part]) for part in slices(len(drawn), _PANELS)),
        items_drawn=len(drawn),
        command=command("fit", source, calibration.settings),
    )
