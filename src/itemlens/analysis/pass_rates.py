"""Pass rates, counted from people's real totals. Only their change is modelled."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from itemlens.analysis.curves import bandwidth
from itemlens.analysis.dtf_model import expected_scores, pass_change
from itemlens.analysis.intervals import Interval
from itemlens.analysis.scales import ScaleView
from itemlens.analysis.score_table import BINS
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, divide, rows_by_label, standardised


@dataclass(frozen=True)
class PassRate:
    now: float
    change: Interval
    """Were the scale's flagged items to work for this group as they do on average."""


@dataclass(frozen=True, eq=False)
class PassMark:
    """A cut score on the total of the `whole` test, as one scale's flagged items bear on it."""

    whole: Responses
    view: ScaleView
    cut: float
    is_whole_test: bool
    _rates: dict[int, PassRate] = field(default_factory=dict)

    @cached_property
    def _totals(self) -> Array:
        return self.view.store.get(Responses.totals, self.whole)

    @cached_property
    def _rows(self) -> list[Array]:
        grouping = self.view.responses.grouping
        return rows_by_label(grouping.codes, len(grouping.labels))

    @cached_property
    def _flagged(self) -> Array:
        return self.view.flagged.max(axis=0)

    def rate(self, label: int) -> PassRate:
        if label not in self._rates:
            rows = self._rows[label]
            now = float(np.average(self._totals[rows] >= self.cut, weights=self.whole.weights[rows]))
            change = self._change(label)
            ends = (change.estimate, change.low, change.high)
            estimate, low, high = (end and min(max(end, -now), 1 - now) for end in ends)
            self._rates[label] = PassRate(now, Interval(estimate or 0.0, low, high))
        return self._rates[label]

    def _change(self, label: int) -> Interval:
        if not self._flagged.any():
            return Interval(0.0)
        if self.view.effects and self.is_whole_test:
            return pass_change(self.view.effects, self._derivatives, label, self._flagged, self._cut_in_points)
        return self._shifted(label, self._gain_at_the_cut(label))

    @cached_property
    def _derivatives(self) -> Array:
        assert self.view.effects is not None
        return expected_scores(self.view.effects)[1]

    @cached_property
    def _cut_in_points(self) -> int:
        """The cut on the modelled items: the others are the same for everyone, or count at their mean."""
        whole = self.whole
        modelled = self.view.responses
        left_out = ~np.isin(whole.items, modelled.items)
        given = whole.answers.moments(whole.answers.cell_counts)[0][left_out].sum()
        needed = np.ceil((self.cut - whole.lowest.sum()) / whole.point - given - 1e-9)
        return int(np.clip(needed, 0, modelled.answers.top_points.sum()))

    @cached_property
    def _nearness(self) -> Array:
        """(bins,) how likely a person is to stand at the cut, by the normal score z of their matching score.

        The total's normal score is taken as normal about r z with variance 1 - r^2, where r is their correlation.
        """
        responses = self.view.responses
        score = responses.totals() if responses.ability is None else responses.ability
        r = np.mean(standardised(score) * standardised(self._totals))
        failing = np.average(self._totals < self.cut, weights=self.whole.weights)
        z_cut = np.clip(ndtri(failing), BINS[0], BINS[-1])
        variance = max(1 - r**2, 0) + bandwidth(responses.grouping.sizes.min()) ** 2
        return np.exp(-((z_cut - r * BINS) ** 2) / (2 * variance))

    def _gain_at_the_cut(self, label: int) -> Interval:
        """In whole points: everyone's mean on the flagged items less the group's, at equal score, near the cut."""
        table = self.view.table
        weight, points, expected, variance = (values[label, self._flagged] for values in table.binned)
        others_share = 1 - divide(weight, table.binned.weight[:, self._flagged].sum(axis=0))
        per_person = divide(1, (weight @ self._nearness) * (1 - table.loadings.own_share[self._flagged]))
        gain = per_person @ (expected - points) @ self._nearness
        gain_variance = per_person**2 @ (variance * others_share) @ self._nearness**2
        return Interval.around(gain, gain_variance, self.whole.design_df)

    def _shifted(self, label: int, gain: Interval) -> Interval:
        """The change in the counted rate were each total to rise by the gain.

        A small gain matters alike to those at the cut and one point short, so each total is spread over two points.
        """
        rows = self._rows[label]
        short = np.ceil((self.cut - self._totals[rows]) / self.whole.point - 1e-9)

        def rate(points: float | None) -> float:
            passing = np.clip((1.5 - short + (points or 0)) / 2, 0, 1)
            return float(np.average(passing, weights=self.whole.weights[rows]))

        return Interval(*(rate(points) - rate(0) for points in (gain.estimate, gain.low, gain.high)))
