"""The geometry of an item's curves on the page, which templates/curve.html draws as SVG.

Every item has one, and matplotlib would take some 25 kB and 50 ms for each. It draws those that go to files.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from itemlens.analysis.curves import ItemCurves
from itemlens.engines.arrays import Array
from itemlens.report.figures import axis_titles
from itemlens.report.style import look_of, short
from itemlens.report.wording import Narrator

_DASHES = {"-": "none", "--": "7 3", "-.": "9 3 2 3", ":": "2 3"}
_MARKERS = {
    "o": "m-3.2 0a3.2 3.2 0 1 0 6.4 0a3.2 3.2 0 1 0-6.4 0",
    "s": "m-3-3h6v6h-6z",
    "^": "m0-4l4 7h-8z",
    "D": "m0-4l4 4-4 4-4-4z",
    "v": "m0 4l4-7h-8z",
    "P": "m-1.5-4h3v2.5h2.5v3h-2.5v2.5h-3v-2.5h-2.5v-3h2.5z",
    "<": "m-4 0l7 4v-8z",
    "X": "m0-2l2-2 2 2-2 2 2 2-2 2-2-2-2 2-2-2 2-2-2-2 2-2z",
}
"""matplotlib's markers as paths around a point."""
_LEGEND_COLUMNS = 2
_LEGEND_ROW = 16
_PLOT_HEIGHT = 170


class Series(NamedTuple):
    name: str
    colour: str
    dashes: str
    marker: str
    legend_x: int
    legend_y: int
    line: str
    band: str
    points: str


def _ticks(low: float, high: float) -> Array:
    ticks = np.asarray(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high))
    return ticks[(ticks >= low - 1e-9) & (ticks <= high + 1e-9)] + 0.0  # adding zero drops the sign of -0


def _joined(x: Array, y: Array) -> str:
    return " ".join(f"{along:.1f} {up:.1f}" for along, up in zip(x.tolist(), y.tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Sketch:
    curves: ItemCurves
    narrator: Narrator
    width = 400
    left = 54
    right = 390

    @cached_property
    def top(self) -> int:
        return 12 + _LEGEND_ROW * -(-len(self.curves.labels) // _LEGEND_COLUMNS)

    @property
    def bottom(self) -> int:
        return self.top + _PLOT_HEIGHT

    @property
    def titles(self) -> tuple[str, str]:
        return axis_titles(self.curves, self.narrator)

    def _x(self, ability: Array) -> Array:
        return np.interp(ability, self.curves.ability[[0, -1]], [self.left, self.right])

    def _y(self, score: Array) -> Array:
        return np.interp(score, self.curves.score_range, [self.bottom, self.top])

    @property
    def x_ticks(self) -> list[tuple[int, str]]:
        ticks = _ticks(*self.curves.ability[[0, -1]])
        labels = [f"{tick:g}".replace("-", "\N{MINUS SIGN}") for tick in ticks]
        return list(zip(self._x(ticks).round().astype(int).tolist(), labels, strict=True))

    @property
    def y_ticks(self) -> list[tuple[int, str]]:
        lowest, highest = self.curves.score_range
        if highest - lowest == 1:
            ticks = np.linspace(lowest, highest, 5)
            labels = [f"{tick - lowest:.0%}" for tick in ticks]
        else:
            ticks = _ticks(lowest, highest)
            labels = [f"{tick:g}" for tick in ticks]
        return list(zip(self._y(ticks).round().astype(int).tolist(), labels, strict=True))

    @property
    def series(self) -> list[Series]:
        return [self._series(place, label) for place, label in enumerate(self.curves.labels)]

    def _series(self, place: int, label: str) -> Series:
        curves = self.curves
        style = look_of(label, self.narrator.variable.groups.labels)
        marker = _MARKERS[style["marker"]]
        x = self._x(curves.ability)
        expected = self._y(curves.expected[place])
        edges = self._y(np.stack([curves.low[place], curves.high[place]]))
        lines = [f"M{_joined(x[run], expected[run])}" for run in _runs(expected)]
        bands = [
            f"M{_joined(x[run], edges[0, run])} {_joined(x[run][::-1], edges[1, run][::-1])}z"
            for run in _runs(edges.sum(axis=0))
        ]
        observed = curves.observed[place]
        points = zip(self._x(observed.ability).tolist(), self._y(observed.mean).tolist(), strict=True)
        row, column = divmod(place, _LEGEND_COLUMNS)
        return Series(
            name=short(self.narrator.name(label), 20),
            colour=style["color"],
            dashes=_DASHES[style["linestyle"]],
            marker=marker,
            legend_x=self.left + column * (self.right - self.left) // _LEGEND_COLUMNS,
            legend_y=10 + row * _LEGEND_ROW,
            line="".join(lines),
            band="".join(bands),
            points="".join(f"M{along:.1f} {up:.1f}{marker}" for along, up in points),
        )


def _runs(values: Array) -> list[slice]:
    """The stretches that are drawn. A curve has gaps where too few people stand near."""
    return np.ma.clump_unmasked(np.ma.masked_invalid(values))
