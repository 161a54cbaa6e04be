"""What the flagged items cost: in the gap between groups, in total score, and in pass rates."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from itemlens.analysis.outcomes import Contrast, MethodOutcome, VariableOutcome
from itemlens.analysis.untied import flagged_mask, untied_model
from itemlens.data.evidence import Table
from itemlens.data.responses import Responses
from itemlens.engines.answers import Answers
from itemlens.engines.arrays import Array
from itemlens.engines.dtf_posterior import Shifts, total_quantiles
from itemlens.engines.inference import critical_value
from itemlens.errors import FitError
from itemlens.models.effects import Effects, overlap
from itemlens.models.fitted import FittedModel

_UNINFORMATIVE_SE = 2.0
_SIDES = np.array([[-1], [1]])


class Interval(NamedTuple):
    estimate: float
    low: float | None = None
    high: float | None = None


class PassRate(NamedTuple):
    now: float
    change: Interval
    """Were the flagged items to work for this group as they do on average."""


@dataclass(frozen=True)
class Impact:
    variable: str
    reference: str
    focal: str
    flagged_items: int
    total_points: float
    gap_with_flagged: Interval | None = None
    """Focal less reference mean ability, in within-group SDs, as the total score shows it."""
    gap_without_flagged: Interval | None = None
    score_difference: Interval | None = None
    """What the focal group gains on the flagged items over equally able people of the reference group."""
    item_points: dict[str, float] = field(default_factory=dict)
    """Each flagged item's part in that, for a person who is given it."""
    pass_reference: PassRate | None = None
    pass_focal: PassRate | None = None
    note: str | None = None


def _interval(untied: FittedModel, estimate: float, gradient: Array) -> Interval:
    if not gradient.any():
        return Interval(0.0)
    margin = critical_value(untied.responses.design_df) * np.sqrt(untied.covariance.variances(gradient[:, None])[0])
    return Interval(float(estimate), float(estimate - margin), float(estimate + margin))


def exposure_of(responses: Responses) -> Array:
    """The share of people who are given each item, so that totals are those of an average booklet."""
    if responses.forms is not None:
        return (
            np.bincount(responses.forms.codes, minlength=len(responses.forms.items))
            @ responses.forms.items
            / responses.people
        )
    given = responses.answered.sum(axis=0) / responses.people
    return given if given.mean() < 0.5 else np.ones_like(given)


def total_distribution(answers: Answers, probabilities: Array) -> Array:
    """(totals, nodes) from (cells, nodes), by Lord and Wingersky's recursion."""
    chances = np.ones((1, probabilities.shape[1]))
    for item in range(answers.items):
        grown, cells = np.zeros((len(chances) + answers.top_points[item], chances.shape[1])), answers.cells_of(item)
        for points, chance in zip(answers.points[cells], probabilities[cells], strict=True):
            grown[points : points + len(chances)] += chances * chance
        chances = grown
    return chances


def _pass_rate(untied: FittedModel, label: int, flagged: Array, derivatives: Array, cut: int) -> PassRate:
    answers, fit, density = untied.responses.answers, untied.fit, untied.densities[label]
    own = np.exp(fit.model.items.log_probabilities(untied.parameters[label], fit.nodes))
    fair = np.where(flagged[answers.item_of_cell, None], untied.fair_probabilities, own)
    now, mended = total_distribution(answers, own), total_distribution(answers, fair)
    # A point gained matters only to those who stand at the cut.
    at_cut = density * now[max(cut - 1, 0) : cut + 1].mean(axis=0)
    people = untied.responses.grouping.sizes[:, None] * untied.densities + 1e-300
    weights = (people / people.sum(axis=0) - np.eye(len(people))[label, :, None]) * at_cut
    by_parameter = (derivatives @ weights[..., None])[..., 0] * flagged[fit.model.items.item_of]
    rate = float(now[cut:].sum(axis=0) @ density)
    return PassRate(
        rate, _interval(untied, mended[cut:].sum(axis=0) @ density - rate, untied.through_items(by_parameter))
    )


def _cut_in_points(variable: VariableOutcome, responses: Responses) -> int | None:
    """The cut on the modelled items: the others are the same for everyone, or count at their mean."""
    if variable.settings.cut_score is None:
        return None
    whole = variable.responses
    left_out = ~np.isin(whole.items, responses.items)
    given = whole.lowest.sum() + whole.answers.moments(whole.answers.cell_counts)[0][left_out].sum()
    return int(np.clip(np.ceil(variable.settings.cut_score - given - 1e-9), 0, responses.answers.top_points.sum()))


class _Quantity(NamedTuple):
    value: float
    gradient: Array


@dataclass(frozen=True, eq=False)
class _Comparison:
    untied: FittedModel
    focal: int
    scores: Array
    derivatives: Array

    @cached_property
    def weights(self) -> Array:
        grouping, densities = self.untied.responses.grouping, self.untied.densities
        return densities[self.focal] if grouping.values is None else overlap(densities, grouping.sizes)

    @property
    def difference(self) -> Array:
        return self.scores[self.focal] - self.scores[0]

    def total(self, counted: Array) -> _Quantity:
        """The sum over items of `counted` times the focal group's gain in points."""
        untied, pair = self.untied, [0, self.focal]
        by_parameter, by_node = np.zeros_like(untied.parameters), np.zeros_like(untied.densities)
        by_parameter[pair] = _SIDES * (self.derivatives[pair] @ self.weights) * counted[untied.fit.model.items.item_of]
        by_node[self.focal] = counted @ self.difference
        return _Quantity(
            by_node[self.focal] @ self.weights, untied.through_items(by_parameter) + untied.through_densities(by_node)
        )

    def score_difference(self, effects: Effects, flagged: Array, vouched: Array, exposure: Array) -> Interval:
        """The flagged items' sum, in an interval that also allows for items that were missed or wrongly flagged."""
        fit, findings = self.untied.fit, effects.findings(self.focal - 1)
        plain = _interval(self.untied, *self.total(flagged * exposure))
        worth = exposure * (self.derivatives[[0, self.focal]].mean(axis=0)[fit.model.items.first[:-1]] @ self.weights)
        shift, se, is_tied = findings.shift, findings.shift_se, ~fit.free[self.focal - 1]
        shifts = Shifts(shift, se, effects.slopes(self.focal - 1), is_tied, vouched & ~flagged, worth)
        # What a flagged item costs beyond a shift of its curve stays as it was estimated.
        beyond_shift = flagged * np.maximum((exposure * findings.points_se) ** 2 - (worth * se) ** 2, 0)
        known, factor = np.isfinite(shift) & (se < _UNINFORMATIVE_SE), fit.model.items.loads.argmax(axis=1)
        if not known.any():
            return plain
        scales = [known & (factor == own) for own in np.unique(factor[known])]
        low, middle, high = np.transpose(
            [total_quantiles(Shifts(*(column[own] for column in shifts)), beyond_shift[own].sum()) for own in scales]
        )
        centre = plain.estimate + middle.sum() - (worth * shift)[flagged & known].sum()
        ends = [centre - np.linalg.norm(middle - low), centre + np.linalg.norm(high - middle)]
        ends += [end for end in plain if end is not None]
        return Interval(plain.estimate, float(min(ends)), float(max(ends)))

    def gaps(self, flagged: Array, exposure: Array) -> tuple[Interval, Interval]:
        """With the flagged items, the points that they give are read as ability, as a total score would read them."""
        untied, pair = self.untied, [0, self.focal]
        ability = untied.fit.nodes @ untied.direction()
        means = untied.densities[pair] @ ability
        centred = ability - means[:, None]
        sd = np.sqrt((untied.densities[pair] * centred**2).sum() / 2)
        gap, values = (means[1] - means[0]) / sd, np.zeros_like(untied.densities)
        values[pair] = _SIDES * ability / sd - gap * centred**2 / (4 * sd**2)
        gradient = untied.through_densities(values)
        points_an_sd = (self.scores[pair] @ (untied.densities[pair] * centred)[..., None]).mean(axis=0)[:, 0] / sd
        added = self.total(flagged * exposure * np.sign(points_an_sd) / max(exposure @ np.abs(points_an_sd), 1e-9))
        return _interval(untied, gap + added.value, gradient + added.gradient), _interval(untied, gap, gradient)


def _impacts(variable: VariableOutcome, outcome: MethodOutcome, contrast: Contrast) -> list[Impact]:
    responses, flagged = contrast.responses, flagged_mask(outcome, contrast)
    grouping = responses.grouping
    total = float(exposure_of(variable.responses) @ variable.responses.answers.top_points)
    bare = [
        Impact(grouping.name, grouping.labels[0], label, int(own.sum()), total)
        for label, own in zip(grouping.labels[1:], flagged, strict=True)
    ]
    try:
        untied = untied_model(outcome, contrast)
    except FitError as error:
        return [replace(impact, note=str(error)) for impact in bare]
    exposure, cut = exposure_of(responses), _cut_in_points(variable, responses)
    scores, derivatives = untied.fit.model.items.expected(untied.parameters, untied.fit.nodes, responses.answers.points)
    impacts, effects = [], Effects.of(untied)
    for focal, (impact, own) in enumerate(zip(bare, flagged, strict=True), 1):
        if (grouping.sizes * responses.effective_shares)[[0, focal]].min() < outcome.method.fewest_people - 1e-6:
            impacts.append(replace(impact, note="There are too few people."))
            continue
        comparison = _Comparison(untied, focal, scores, derivatives)
        points = comparison.difference @ comparison.weights
        vouched = contrast.anchors.mask[focal - 1] & (contrast.anchors.ending == "given")
        with_flagged, without = comparison.gaps(own, exposure)
        rates = [
            None if cut is None else _pass_rate(untied, label, flagged.max(axis=0), derivatives, cut)
            for label in (0, focal)
        ]
        impacts.append(
            replace(
                impact,
                gap_with_flagged=with_flagged,
                gap_without_flagged=without,
                score_difference=comparison.score_difference(effects, own, vouched, exposure),
                item_points={responses.items[item]: float(points[item]) for item in np.flatnonzero(own)},
                pass_reference=rates[0],
                pass_focal=rates[1],
            )
        )
    return impacts


def impacts_of(variable: VariableOutcome, outcome: MethodOutcome | None = None) -> list[Impact]:
    """One for each comparison, by the flags of a method: by default, the one that decides."""
    chosen = outcome or variable.deciding
    return [own for contrast in chosen.contrasts for own in contrast.store.get(_impacts, variable, chosen, contrast)]


def impact_table(impacts: list[Impact]) -> Table:
    table: Table = {
        name: [getattr(impact, name) for impact in impacts]
        for name in ("variable", "reference", "focal", "flagged_items", "total_points")
    }

    def add(name: str, intervals: list[Interval | None]) -> None:
        for position, suffix in enumerate(("", "_low", "_high")):
            table[name + suffix] = [interval and interval[position] for interval in intervals]

    for name in ("score_difference", "gap_with_flagged", "gap_without_flagged"):
        add(name, [getattr(impact, name) for impact in impacts])
    for side in ("reference", "focal") if any(impact.pass_focal for impact in impacts) else ():
        rates = [getattr(impact, f"pass_{side}") for impact in impacts]
        table[f"pass_rate_{side}"] = [rate and rate.now for rate in rates]
        add(f"pass_change_{side}", [rate and rate.change for rate in rates])
    return table | {"note": [impact.note for impact in impacts]}
