"""The page's part on what answers share besides ability, as in structure.csv."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from itemlens.data.blocks import SharedFactor
from itemlens.engines.inference import critical_value
from itemlens.report.figures import draw_intervals, legend_above, rows_canvas
from itemlens.report.structure import structure_sentences
from itemlens.report.style import GREY, INK, Plot, short, styled
from itemlens.report.views import ROWS_A_FIGURE
from itemlens.report.wording import Narrator, capital

_STYLES = {
    "the groups differ": {"color": INK, "marker": "D"},
    "no clear, sizeable difference": {"color": GREY, "marker": "o"},
}
_UNITS = {"logits": "0.43 is a moderate shift of every item of the set, and 0.64 a large one"}


@dataclass(frozen=True, eq=False)
class Shared:
    narrator: Narrator

    @property
    def factors(self) -> list[SharedFactor]:
        return list(self.narrator.variable.deciding.blocks.shared_factors)

    @property
    def habits(self) -> list[str]:
        """A testlet that differs is spoken of on its card."""
        return structure_sentences(self.narrator, lambda factor: factor.kind != "testlet")

    def name(self, factor: SharedFactor) -> str:
        """A habit has the same name on every scale."""
        if factor.kind == "testlet" or not self.narrator.has_scales:
            return factor.name
        scale = next(scale for scale in self.narrator.variable.scales if factor.items[0] in scale.items)
        return f"{scale.name}: {factor.name}"

    def figures(self) -> Iterator[tuple[Plot, str, str]]:
        """One for each unit, with the unit and its meaning. Of too many differences, the clearest."""
        estimated = [factor for factor in self.factors if np.isfinite(factor.difference + factor.se)]
        for unit in dict.fromkeys(factor.unit for factor in estimated):
            own = [factor for factor in estimated if factor.unit == unit]
            clearest = sorted(own, key=lambda factor: (not factor.differs, factor.p))[:ROWS_A_FIGURE]
            yield self._figure([factor for factor in own if factor in clearest]), unit, _UNITS.get(unit, "")

    @styled()
    def _figure(self, factors: list[SharedFactor]) -> Plot:
        narrator = self.narrator
        is_pair = len(narrator.variable.groups.labels) == 2
        names = [self.name(own) if is_pair else f"{narrator.name(own.focal)}: {self.name(own)}" for own in factors]
        figure, axes = rows_canvas(names, top=0.55, bottom=0.7)
        sides = np.array([0, -1, 1])
        values = np.array([factor.difference + sides * critical_value() * factor.se for factor in factors])
        differs = np.array([factor.differs for factor in factors])
        handles = [
            draw_intervals(axes, np.flatnonzero(own), values[own], style)
            for own, style in zip((differs, ~differs), _STYLES.values(), strict=True)
        ]
        legend_above(axes, handles, list(_STYLES), 1)
        axes.axvline(0, color=INK, linewidth=0.8)
        reach = 1.05 * np.abs(values).max()
        axes.set_xlim(-reach, reach)
        axes.locator_params(axis="x", nbins=5)
        reference = short(narrator.name(factors[0].reference), 14)
        focal = short(narrator.name(factors[0].focal), 14) if is_pair else "the group"
        axes.set_xlabel(f"← {reference}   |   {focal} →\nHigher for whom, in {factors[0].unit}")
        return figure

    @property
    def lead(self) -> str:
        at_equal = capital(self.narrator.at_equal)
        if any(factor.differs for factor in self.factors):
            return f"{at_equal}, the groups differ in something that several items share."
        return f"{at_equal}, the groups do not clearly differ in anything that several items share."
