"""What flagged items cost, from the item response model in which they are free."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from itemlens.analysis.intervals import Cost, Interval, allowing_for_missed_items
from itemlens.engines.answers import Answers
from itemlens.engines.arrays import Array
from itemlens.engines.dtf_posterior import Shifts
from itemlens.models.effects import Effects, overlap
from itemlens.models.fitted import FittedModel

_SIDES = np.array([[-1], [1]])
"""Focal less reference."""


class _Quantity(NamedTuple):
    value: float
    gradient: Array
    """In the model's vector."""

    def interval(self, fitted: FittedModel) -> Interval:
        """By the delta method."""
        if not self.gradient.any():
            return Interval(0.0)
        variance = fitted.covariance.variances(self.gradient[:, None])[0]
        return Interval.around(self.value, variance, fitted.responses.design_df)


def expected_scores(fitted: FittedModel) -> tuple[Array, Array]:
    """At the nodes: (labels, items, nodes) scores, and their (labels, item parameters, nodes) derivatives."""
    return fitted.fit.model.items.expected(fitted.parameters, fitted.fit.nodes, fitted.responses.answers.points)


@dataclass(frozen=True, eq=False)
class ModelCosts:
    effects: Effects
    exposure: Array

    @property
    def fitted(self) -> FittedModel:
        return self.effects.fitted

    @cached_property
    def _expected(self) -> tuple[Array, Array]:
        return expected_scores(self.fitted)

    def _weights(self, focal: int) -> Array:
        """(nodes,) the abilities over which a difference is averaged."""
        grouping = self.fitted.responses.grouping
        densities = self.fitted.densities
        return densities[focal] if grouping.values is None else overlap(densities, grouping.sizes)

    def _total(self, focal: int, counted: Array) -> _Quantity:
        """sum_j counted_j E_focal[T_focal,j(theta) - T_reference,j(theta)], where T is the expected item score."""
        fitted = self.fitted
        scores, derivatives = self._expected
        pair = [0, focal]
        weights = self._weights(focal)
        by_parameter = np.zeros_like(fitted.parameters)
        by_parameter[pair] = _SIDES * (derivatives[pair] @ weights) * counted[fitted.fit.model.items.item_of]
        by_node = np.zeros_like(fitted.densities)
        by_node[focal] = counted @ (scores[focal] - scores[0])
        gradient = fitted.through_items(by_parameter) + fitted.through_densities(by_node)
        return _Quantity(by_node[focal] @ weights, gradient)

    def _score_difference(self, focal: int, flagged: Array, vouched: Array) -> Interval:
        fit = self.fitted.fit
        findings = self.effects.findings(focal - 1)
        by_intercept = self._expected[1][[0, focal]].mean(axis=0)[fit.model.items.first[:-1]]
        worth = self.exposure * (by_intercept @ self._weights(focal))
        shifts = Shifts(
            findings.shift,
            findings.shift_se,
            slope=self.effects.slopes(focal - 1),
            is_tied=~fit.free[focal - 1],
            is_fair=vouched & ~flagged,
            worth=worth,
        )
        beyond_shift = np.maximum((self.exposure * findings.points_se) ** 2 - (worth * findings.shift_se) ** 2, 0)
        plain = self._total(focal, flagged * self.exposure).interval(self.fitted)
        factor = self.fitted.responses.loads.argmax(axis=1)
        return allowing_for_missed_items(plain, shifts, flagged, flagged * beyond_shift, factor)

    def _gaps(self, focal: int, flagged: Array) -> tuple[_Quantity, _Quantity]:
        """With and without the flagged items, whose points are read as ability, as a total score would read them.

        without = (mean_focal - mean_reference) / SD
        with = without + the flagged items' points / the points that all items give for one SD
        """
        fitted = self.fitted
        pair = [0, focal]
        densities = fitted.densities[pair]
        ability = fitted.fit.nodes @ fitted.direction()
        means = densities @ ability
        centred = ability - means[:, None]
        sd = np.sqrt((densities * centred**2).sum() / 2)
        gap = (means[1] - means[0]) / sd
        by_node = np.zeros_like(fitted.densities)
        by_node[pair] = _SIDES * ability / sd - gap * centred**2 / (4 * sd**2)
        without = _Quantity(gap, fitted.through_densities(by_node))
        points_an_sd = (self._expected[0][pair] @ (densities * centred)[..., None]).mean(axis=0)[:, 0] / sd
        whole = max(self.exposure @ np.abs(points_an_sd), 1e-9)
        added = self._total(focal, flagged * self.exposure * np.sign(points_an_sd) / whole)
        return _Quantity(gap + added.value, without.gradient + added.gradient), without

    def of(self, focal: int, flagged: Array, vouched: Array) -> Cost:
        scores = self._expected[0]
        with_flagged, without = self._gaps(focal, flagged)
        return Cost(
            self._score_difference(focal, flagged, vouched),
            item_points=(scores[focal] - scores[0]) @ self._weights(focal),
            gap_with_flagged=with_flagged.interval(self.fitted),
            gap_without_flagged=without.interval(self.fitted),
        )


def total_distribution(answers: Answers, probabilities: Array) -> Array:
    """(totals, nodes) from (cells, nodes), by Lord and Wingersky's recursion."""
    chances = np.ones((1, probabilities.shape[1]))
    for item in range(answers.items):
        grown = np.zeros((len(chances) + answers.top_points[item], chances.shape[1]))
        cells = answers.cells_of(item)
        for points, chance in zip(answers.points[cells], probabilities[cells], strict=True):
            grown[points : points + len(chances)] += chances * chance
        chances = grown
    return chances


def pass_change(fitted: FittedModel, derivatives: Array, label: int, flagged: Array, cut: int) -> Interval:
    """P(total >= cut) with everyone's curves for the flagged items, less that with the group's own."""
    answers = fitted.responses.answers
    items = fitted.fit.model.items
    density = fitted.densities[label]
    own = np.exp(items.log_probabilities(fitted.parameters[label], fitted.fit.nodes))
    fair = np.where(flagged[answers.item_of_cell, None], fitted.fair_probabilities, own)
    now = total_distribution(answers, own)
    mended = total_distribution(answers, fair)
    change = (mended[cut:] - now[cut:]).sum(axis=0) @ density
    # A point gained matters only to those who stand at the cut.
    at_cut = density * now[max(cut - 1, 0) : cut + 1].mean(axis=0)
    people = fitted.responses.grouping.sizes[:, None] * fitted.densities + 1e-300
    weights = (people / people.sum(axis=0) - np.eye(len(people))[label, :, None]) * at_cut
    by_parameter = (derivatives @ weights[..., None])[..., 0] * flagged[items.item_of]
    return _Quantity(change, fitted.through_items(by_parameter)).interval(fitted)
