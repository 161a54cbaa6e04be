"""Figures of a DIF analysis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from itemlens.analysis.curves import ItemCurves
from itemlens.analysis.decisions import INCONCLUSIVE, PASS, REVIEW, Row
from itemlens.analysis.overview import ScoreDistribution
from itemlens.data.blocks import EffectCurve, Importance
from itemlens.engines.arrays import Array
from itemlens.report.style import (
    GREY,
    INK,
    ORANGE,
    Plot,
    canvas,
    label_inches,
    look,
    look_of,
    short,
    styled,
    without_shared_opening,
    wrapped,
)
from itemlens.report.wording import Narrator, capital, favoured, size_of

_ROW_INCHES = 0.19
_LONGEST_ON_ONE_LINE = 26
# Colours stand for groups, so decisions do without them.
_DECISIONS: dict[str, dict[str, Any]] = {
    REVIEW: {"color": INK, "marker": "D", "markerfacecolor": INK},
    INCONCLUSIVE: {"color": GREY, "marker": "o", "markerfacecolor": "white"},
    PASS: {"color": "#9aa3af", "marker": "o", "markerfacecolor": "#9aa3af"},
}


def legend_above(axes: Any, handles: Sequence[Any], labels: Sequence[str], columns: int = 3) -> None:
    axes.legend(
        handles,
        labels,
        loc="lower left",
        bbox_to_anchor=(-0.02, 1),
        ncols=columns,
        handlelength=2.4,
        columnspacing=1.2,
        borderaxespad=0.2,
    )


def _legend_room(count: int, columns: int = 3) -> float:
    return 0.15 + 0.2 * -(-count // columns)


def axis_titles(curves: ItemCurves, narrator: Narrator) -> tuple[str, str]:
    """Along, and up."""
    along = {
        "model": f"{capital(narrator.measure)} (standard deviations from the mean)",
        "score": "Matching score (standard deviations from the mean)",
        "given ability": capital(narrator.measure),
    }
    lowest, highest = curves.score_range
    if highest - lowest != 1:
        return along[curves.basis], "Mean item score"
    return along[curves.basis], "Endorsing" if narrator.is_trait else "Right answers"


@styled()
def item_figure(curves: ItemCurves, narrator: Narrator, titled: bool = False) -> Plot:
    labels = [short(narrator.name(label), 20) for label in curves.labels]
    top = _legend_room(len(labels)) + (0.25 if titled else 0)
    figure, axes = canvas(2.65 + top, top=top)
    lowest, highest = curves.score_range
    handles = []
    for series, points in enumerate(curves.observed):
        style = look_of(curves.labels[series], narrator.variable.groups.labels)
        axes.fill_between(
            curves.ability, curves.low[series], curves.high[series], color=style["color"], alpha=0.16, linewidth=0
        )
        axes.plot(curves.ability, curves.expected[series], **style | {"marker": ""})
        axes.plot(*points, **style | {"linestyle": ""}, markersize=4.5, markeredgecolor="white", markeredgewidth=0.5)
        handles.append(Line2D([], [], **style, markersize=4.5))
    legend_above(axes, handles, labels)
    margin = 0.03 * (highest - lowest)
    axes.set_ylim(lowest - margin, highest + margin)
    if highest - lowest == 1:
        axes.set_yticks(lowest + np.linspace(0, 1, 5), [f"{share}%" for share in range(0, 101, 25)])
    along, up = axis_titles(curves, narrator)
    axes.set(xlabel=along, ylabel=up)
    if titled:
        figure.suptitle(short(curves.item, 60), x=0.115, y=0.98, ha="left", fontweight="bold")
    return figure


def rows_canvas(names: Sequence[str], top: float = 0.35, bottom: float = 0.6, right: float = 0.2) -> tuple[Plot, Any]:
    """Axes with a labelled row for each name, the first at the top."""
    if max(map(len, names), default=0) > _LONGEST_ON_ONE_LINE:  # such names are questions, and get two lines
        labels = [wrapped(short(name, 60), 36) for name in without_shared_opening(names)]
        row_inches = 1.7 * _ROW_INCHES
    else:
        labels = [short(name, _LONGEST_ON_ONE_LINE) for name in names]
        row_inches = _ROW_INCHES
    left = label_inches([line for label in labels for line in label.splitlines()])
    figure, axes = canvas(top + bottom + row_inches * max(len(names), 3), left, top, bottom, right)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    for position, label in enumerate(labels):  # text is several times faster to draw than ticks
        axes.text(-0.012, position, label, transform=axes.get_yaxis_transform(), ha="right", va="center", fontsize=8.5)
    return figure, axes


def draw_intervals(axes: Any, positions: Array, values: Array, style: dict[str, Any]) -> Line2D:
    """`values` is (rows, 3): the estimate and its limits."""
    axes.hlines(positions, values[:, 1], values[:, 2], color=style["color"], linewidth=1.2)
    return axes.plot(values[:, 0], positions, linestyle="", markersize=4.5, **style)[0]


@styled()
def interval_figure(rows: Sequence[Row], narrator: Narrator, reach: float | None = None) -> Plot:
    """Rows of one comparison whose effects are on one scale.

    A size depends on the effect's error and pattern too, so it is written beside the row, and not shaded on the axis.
    """
    figure, axes = rows_canvas([row.item for row in rows], bottom=0.7, right=0.75)
    reach = reach or reach_of(rows)
    beside = axes.get_yaxis_transform()
    for position, row in enumerate(rows):
        if size := size_of(row):
            weight = "bold" if row.decision == REVIEW else "normal"
            axes.text(1.015, position, size, transform=beside, va="center", fontsize=8, fontweight=weight)
    axes.hlines(range(len(rows)), -reach, reach, color="#eef0f3", zorder=0)
    axes.axvline(0, color=INK, linewidth=0.8)
    values = np.clip(
        np.array([(row.effect, row.ci_low, row.ci_high) for row in rows], float), -0.985 * reach, 0.985 * reach
    )
    decisions = np.array([row.decision for row in rows])
    shown = [decision for decision in _DECISIONS if decision in decisions]
    handles = [
        draw_intervals(axes, np.flatnonzero(decisions == own), values[decisions == own], _DECISIONS[own])
        for own in shown
    ]
    legend_above(axes, handles, [*map(narrator.decision, shown)])
    axes.set_xlim(-reach, reach)
    axes.locator_params(axis="x", nbins=7)
    reference = short(narrator.name(rows[0].reference), 16)
    focal = short(narrator.name(rows[0].focal), 16)
    axes.set_xlabel(f"← higher for {reference}   |   higher for {focal} →\n{capital(rows[0].effect_scale or '')}")
    return figure


def reach_of(rows: Sequence[Row]) -> float:
    """How far the axis runs. One extreme item is drawn at the edge, so that it does not squash the rest."""
    large = float(np.median([row.scale.large for row in rows if row.scale]))
    return float(
        np.clip(1.05 * max(max(abs(row.ci_low or 0), abs(row.ci_high or 0)) for row in rows), 1.4 * large, 5 * large)
    )


def _kind_of_mark(row: Row) -> str:
    if row.decision != REVIEW:
        return row.decision
    if favoured(row) is None:
        return "mixed"
    return "higher" if row.higher_for == row.focal else "lower"


@styled()
def map_figure(rows: Sequence[Row], narrator: Narrator) -> Plot:
    """Items by groups.

    Rows of the test across groups get a last column, so that every item under review has a mark.
    """
    items = list(dict.fromkeys(row.item for row in rows))
    focals = list(dict.fromkeys(row.focal for row in sorted(rows, key=lambda row: row.is_omnibus)))
    labels = [short(narrator.name(label), 16) for label in focals]
    upright = len(focals) > 4 or max(map(len, labels)) > 10
    figure, axes = rows_canvas(items, top=0.75, bottom=label_inches(labels) + 0.1 if upright else 0.35)
    axes.set_xlim(-0.6, len(focals) - 0.4)
    axes.set_xticks(range(len(focals)), labels, rotation=90 if upright else 0, fontsize=min(9, 260 / len(focals)))
    axes.hlines(range(len(items)), -0.6, len(focals) - 0.4, color="#eef0f3", zorder=0)
    against = short(narrator.name(rows[0].reference), 14)
    review = narrator.decision(REVIEW)
    marks = {
        "higher": ("^", INK, f"{review}: higher than {against}"),
        "lower": ("v", INK, f"{review}: lower than {against}"),
        "mixed": ("D", INK, f"{review}: no one direction"),
        INCONCLUSIVE: ("_", GREY, INCONCLUSIVE),
        PASS: (".", GREY, narrator.decision(PASS)),
    }
    marks = {kind: mark for kind, mark in marks.items() if any(_kind_of_mark(row) == kind for row in rows)}
    largest = min(70.0, (300 / len(focals)) ** 2)
    handles = []
    for kind, (marker, colour, _) in marks.items():
        own = [row for row in rows if _kind_of_mark(row) == kind]
        sizes = [largest * (0.25 if row.decision != REVIEW else 1 if row.size == "large" else 0.4) for row in own]
        columns = [focals.index(row.focal) for row in own]
        fill = "white" if kind == "lower" else colour
        axes.scatter(
            columns, [items.index(row.item) for row in own], sizes, marker=marker, color=colour, facecolor=fill
        )
        handles.append(Line2D([], [], marker=marker, color=colour, markerfacecolor=fill, linestyle=""))
    figure.legend(handles, [label for _, _, label in marks.values()], loc="upper center", ncols=2, handlelength=1)
    return figure


@styled()
def importance_figure(importance: Importance, flagged: set[str], most: int = 45) -> Plot:
    """The paper's plot: each predictor's importance with its limits, against the random variable's or zero."""
    kinds = np.asarray(importance.kinds)
    names = np.asarray(importance.predictors, dtype=object)
    values = np.column_stack([importance.values, importance.low, importance.high])
    order = np.argsort(-values[:, 0], kind="stable")
    order = order[(np.arange(len(order)) < most) | (kinds[order] != "item")]
    figure, axes = rows_canvas(names[order].tolist(), bottom=0.5)
    is_flagged = np.isin(names, list(flagged)) & (kinds == "item")
    series = {
        "differs": (is_flagged, _DECISIONS[REVIEW]),
        "no difference found": (~is_flagged & (kinds == "item"), _DECISIONS[PASS]),
        "not an item": (kinds != "item", _DECISIONS[INCONCLUSIVE] | {"marker": "s"}),
    }
    shown = {name: (own[order], style) for name, (own, style) in series.items() if own.any()}
    legend_above(
        axes,
        [draw_intervals(axes, np.flatnonzero(own), values[order][own], style) for own, style in shown.values()],
        list(shown),
    )
    axes.axvline(values[kinds == "random", 2][0] if "random" in kinds else 0, color=INK, linewidth=0.8, linestyle="--")
    axes.locator_params(axis="x", nbins=6)
    axes.set_xlabel(capital(importance.measure))
    return figure


@styled()
def effect_figure(curve: EffectCurve, row: Row, narrator: Narrator) -> Plot:
    figure, axes = canvas(2.7, left=0.75, top=0.35)
    axes.axhline(0, color=INK, linewidth=0.8)
    axes.fill_between(curve.ability, curve.low, curve.high, color=ORANGE, alpha=0.18, linewidth=0)
    axes.plot(curve.ability, curve.effect, color=ORANGE)
    axes.set_title(
        f"{short(row.item, 18)}: {short(narrator.name(row.focal), 18)} less {short(narrator.name(row.reference), 18)}"
    )
    axes.set(xlabel=capital(narrator.measure), ylabel="Difference in item points")
    return figure


@styled()
def distribution_figure(distribution: ScoreDistribution, narrator: Narrator, most: int = 8) -> Plot:
    labels = [short(narrator.name(label), 20) for label in narrator.variable.groups.labels[:most]]
    figure, axes = canvas(2.1 + _legend_room(len(labels)), top=_legend_room(len(labels)))
    handles = [
        axes.plot(100 * distribution.centres, 100 * shares, **look(series), markersize=3.5)[0]
        for series, shares in enumerate(distribution.shares[:most])
    ]
    legend_above(axes, handles, labels)
    axes.set(
        xlim=(-2, 102),
        ylim=(0, None),
        xlabel="Score, as a percentage of the points on the items answered",
        ylabel="People (%)",
    )
    return figure
