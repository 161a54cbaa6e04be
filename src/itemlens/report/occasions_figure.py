"""The picture of change over occasions."""

from collections.abc import Iterator

import numpy as np

from itemlens.analysis.occasions import Change
from itemlens.report.figures import legend_above
from itemlens.report.occasions import OccasionsNarrator
from itemlens.report.style import FAINT, GREY, Plot, canvas, look, short, styled

_DODGE = 0.05
"""Of the space between occasions, so that the groups' bars do not overlap."""


@styled()
def _figure(narrator: OccasionsNarrator, changes: list[Change]) -> Plot:
    occasions = [narrator.occasions.first, *dict.fromkeys(own.occasion for own in changes)]
    groups = list(dict.fromkeys(map(narrator.who, changes)))
    figure, axes = canvas(3.3, top=0.55, left=0.75)
    axes.axhline(0, color=FAINT, linewidth=1, zorder=0)
    handles = []
    for series, group in enumerate(groups):
        own = [change for change in changes if narrator.who(change) == group]
        places = np.array([0, *(occasions.index(change.occasion) for change in own)], float)
        places[1:] += _DODGE * (series - (len(groups) - 1) / 2)
        style = look(series)
        handles += axes.plot(places, [0, *(change.without_shifted.estimate for change in own)], **style)
        limits = [(change.without_shifted.low, change.without_shifted.high) for change in own]
        axes.vlines(places[1:], *zip(*limits, strict=True), color=style["color"], linewidth=1)
        axes.plot(places[1:], [change.with_shifted.estimate for change in own], "x", color=style["color"])
    handles += axes.plot([], [], "x", color=GREY)
    legend_above(axes, handles, [*(short(group, 18) for group in groups), "with shifted items"], 4)
    axes.set_xticks(range(len(occasions)), [short(label, 12) for label in occasions])
    axes.set(xlabel=short(narrator.occasions.variable), ylabel="Change, in SDs of the first occasion")
    return figure


def change_figures(narrator: OccasionsNarrator) -> Iterator[tuple[str, Plot]]:
    """For each scale: one for each grouping variable or, where there is none, one of everyone."""
    changes = [own for own in narrator.occasions.changes if own.less is None]
    panels: dict[str, list[Change]] = {}
    for change in [own for own in changes if own.variable] or changes:
        title = f"Change in {change.scale}" if len({own.scale for own in changes}) > 1 else "Mean change"
        title += f" by {change.variable}" if change.variable else ""
        panels.setdefault(title, []).append(change)
    for title, own in panels.items():
        yield title, _figure(narrator, own)
