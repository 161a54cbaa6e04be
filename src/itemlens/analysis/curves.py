"""Every item at equal ability: each group's curve with its band, and the observed points."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from itemlens.analysis.scales import ScaleView
from itemlens.analysis.score_table import BINS, ScoreTable
from itemlens.engines.arrays import Array, divide
from itemlens.engines.inference import critical_value
from itemlens.models.consensus import PairEffects
from itemlens.models.effects import Effects
from itemlens.models.fitted import FittedModel

FEWEST_IN_A_POINT = 10
"""No plotted point or tabled share stands for fewer people, so that nobody can be picked out."""
_MOST_POINTS = 8
_ABILITY = np.linspace(-3, 3, 31)
_MOST_ITEMS_JOINTLY = 300
"""The joint covariance of all curves costs the square of the items."""
_DECIMALS = 5
"""Far finer than any band, and it halves a saved result."""
_LEAST_BANDWIDTH = 0.35
"""In SDs: about the step between neighbouring scores of a short test, which a curve must bridge."""
Basis = Literal["model", "score", "given ability"]
"""What holds ability equal."""


class Points(NamedTuple):
    ability: Array
    mean: Array


@dataclass(frozen=True, eq=False)
class ItemCurves:
    item: str
    basis: Basis
    labels: tuple[str, ...]
    ability: Array
    expected: Array
    """(labels, ability) item scores in the user's points; NaN where too few people stand near."""
    low: Array
    high: Array
    observed: list[Points]
    score_range: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Curves:
    """The curves of some items of one scale. A series is one of the groups that an item shows."""

    basis: Basis
    items: tuple[str, ...]
    labels: tuple[tuple[str, ...], ...]
    """For each item, its series' groups, the reference first."""
    ability: Array
    bands: Array
    """(items, 3, series, ability): the expected score and its lower and upper limits."""
    observed: Array
    """(items, series, 2, points): ability and mean score; NaN where there is no point."""
    score_range: Array
    """(items, 2)"""

    def __post_init__(self) -> None:
        items = len(self.items)
        series = max(map(len, self.labels))
        shapes = (len(self.labels), self.bands.shape, self.observed.shape, self.score_range.shape)
        if shapes != (items, (items, 3, series, *self.ability.shape), (items, series, 2, _MOST_POINTS), (items, 2)):
            raise ValueError("the curves do not match their items")

    def of(self, item: str) -> ItemCurves:
        place = self.items.index(item)
        labels = self.labels[place]
        expected, low, high = self.bands[place, :, : len(labels)]
        observed = [Points(*points[:, np.isfinite(points[0])]) for points in self.observed[place, : len(labels)]]
        lowest, highest = self.score_range[place].tolist()
        return ItemCurves(item, self.basis, labels, self.ability, expected, low, high, observed, (lowest, highest))


class _Series(NamedTuple):
    """The (items, series) that are wanted, as an index into (labels, items, ...) arrays."""

    labels: Array
    items: Array


class _Estimated(NamedTuple):
    """By (items, series), in whole points above the lowest."""

    expected: Array
    se: Array
    observed: Array


def _observed_points(weight: Array, points: Array, position: Array, people: Array) -> Array:
    """Pool (items, series, positions) sums, in rising order of position, into points of about equal size."""
    people = people[..., None]
    share = divide(weight, weight.sum(axis=-1, keepdims=True))
    count = np.clip(people // (3 * FEWEST_IN_A_POINT), 1, _MOST_POINTS)
    which = np.minimum((np.cumsum(share, axis=-1) - share / 2) * count, count - 1).astype(int)
    place = (which + _MOST_POINTS * np.arange(people.size).reshape(people.shape)).ravel()

    def pooled(values: Array) -> Array:
        return np.bincount(place, values.ravel(), people.size * _MOST_POINTS).reshape(*people.shape[:2], -1)

    size = pooled(weight)
    size[pooled(share) * people < FEWEST_IN_A_POINT - 1e-9] = np.nan
    return np.stack([pooled(weight * position) / size, pooled(points) / size], axis=2)


def _normal_scores(position: Array, shares: Array) -> tuple[Array, Array]:
    """Places along a direction, and the normal score of each, from the nodes' shares smoothed a little."""
    blur = 0.3  # in SDs, about the nodes' spacing
    mean = shares @ position
    sd = np.sqrt(shares @ (position - mean) ** 2)
    places = mean + sd * np.linspace(-6, 6, 121)
    below = ndtr((places[:, None] - mean - np.sqrt(1 - blur**2) * (position - mean)) / (blur * sd)) @ shares
    return places, ndtri(np.clip(below, 1e-9, 1 - 1e-9))


def _variance_of_everyones(fitted: FittedModel, derivatives: Array, items: Array) -> Array:
    """(items, ability) the variance of each item's curve averaged over all groups, in logits.

    It is taken at every fifth ability, since in logits it changes slowly.
    """
    model_items = fitted.fit.model.items
    shares = fitted.responses.grouping.sizes / fitted.responses.people
    at_knots = np.tensordot(shares, derivatives[..., ::5], 1)
    gradients = []
    for item in items.tolist():
        in_logits = divide(at_knots * (model_items.item_of == item)[:, None], at_knots[model_items.first[item]])
        gradients += [fitted.through_items(np.outer(shares, by_parameter)) for by_parameter in in_logits.T]
    se = np.sqrt(fitted.covariance.variances(np.column_stack(gradients))).reshape(len(items), -1)
    return np.array([np.interp(_ABILITY, _ABILITY[::5], own) for own in se]) ** 2


def _variance_from_everyones(effects: Effects, derivatives: Array, wanted: _Series) -> Array:
    """(items, series, ability) of a group's curve less everyone's, which is a contrast of the DIF parameters."""
    responses = effects.responses
    contrasts = responses.grouping.contrasts
    comparisons = contrasts.shape[1]
    shares = responses.answered / responses.answered.sum(axis=0)
    dif_positions = {
        item: own
        for items, positions, _ in effects.kinds(0)
        for item, own in zip(items.tolist(), positions, strict=True)
    }
    variance = np.empty((*wanted.labels.shape, derivatives.shape[-1]))
    for place, (labels, item) in enumerate(zip(wanted.labels, wanted.items[:, 0].tolist(), strict=True)):
        size = len(dif_positions[item])
        from_everyone = contrasts[labels] - shares[:, item] @ contrasts
        half = from_everyone @ effects.estimates[item].sampling_covariance.reshape(comparisons, -1)
        covariance = np.einsum("gpcq,gc->gpq", half.reshape(len(labels), size, comparisons, size), from_everyone)
        gradient = derivatives[labels[:, None], dif_positions[item]]
        variance[place] = (gradient * (covariance @ gradient)).sum(axis=1)
    return np.maximum(variance, 0)


def _own_se(effects: PairEffects, derivatives: Array, wanted: _Series) -> Array:
    """Under a consensus, each group's curve has an estimate of its own."""
    variance = np.empty((*wanted.labels.shape, derivatives.shape[-1]))
    for items, positions, cells in effects.consensus.kinds:
        rows, places = np.nonzero(wanted.items == items)
        labels = wanted.labels[rows]
        gradient = derivatives[labels[..., None], positions[places, None]]
        variance[rows] = (gradient * (cells.sampling_covariance[labels, places[:, None]] @ gradient)).sum(axis=2)
    return np.sqrt(np.maximum(variance, 0))


def _model_se(effects: Effects, derivatives: Array, wanted: _Series) -> Array:
    """Var(a group's curve) = Var(everyone's curve) + Var(the group's less everyone's)"""
    if isinstance(effects, PairEffects):
        return _own_se(effects, derivatives, wanted)
    responses = effects.responses
    variance = _variance_from_everyones(effects, derivatives, wanted)
    if len(responses.items) > _MOST_ITEMS_JOINTLY:
        # For a group with a share w of the answers, the first term is about w / (1 - w) times the second.
        share = (responses.answered / responses.answered.sum(axis=0))[wanted]
        return np.sqrt(divide(variance, 1 - share[..., None]))
    points_a_logit = derivatives[wanted.labels, effects.fit.model.items.first[wanted.items]]
    everyones = _variance_of_everyones(effects.fitted, derivatives, wanted.items[:, 0])
    return np.sqrt(variance + points_a_logit**2 * everyones[:, None])


def _along(effects: Effects, wanted: _Series) -> _Estimated:
    """For items that measure the same factors, along the mix of factors that they measure."""
    fitted = effects.fitted
    responses = fitted.responses
    answers = responses.answers
    fit = fitted.fit
    direction = fitted.direction(wanted.items[:, 0])
    position = fit.nodes @ direction
    everyone = responses.grouping.sizes @ fitted.densities / responses.people
    centre = everyone @ fit.nodes
    # A flexible model's own scale may be warped, so abilities are shown as normal scores of everyone's ranks.
    places, normal_scores = _normal_scores(position, everyone)
    along = np.interp(_ABILITY, normal_scores, places) - centre @ direction
    ability = centre + along[:, None] * direction
    expected, derivatives = fitted.expected_scores(effects.parameters, ability)

    order = np.argsort(position, kind="stable")
    mixing = fitted.mixing / np.maximum(fit.sample.group_weights, 1e-9)
    counts = np.maximum(
        np.tensordot(mixing, fit.by_ability(fit.point.counts[:, : len(answers.points)]).sum(axis=-1), 1), 0
    )
    observed = _observed_points(
        answers.by_item(counts, 1)[wanted][..., order],
        answers.by_item(counts * answers.points[:, None], 1)[wanted][..., order],
        np.interp(position[order], places, normal_scores),
        responses.answered[wanted],
    )
    return _Estimated(expected[wanted], _model_se(effects, derivatives, wanted), observed)


def _from_model(effects: Effects, wanted: _Series) -> _Estimated:
    """An item that the model constrains is shown by its one-step estimate, so that one fit serves all items."""
    pattern = np.unique(effects.responses.loads[wanted.items[:, 0]], axis=0, return_inverse=True)[1]
    alike = [np.flatnonzero(pattern == own) for own in range(pattern.max() + 1)]
    parts = [_along(effects, _Series(wanted.labels[own], wanted.items[own])) for own in alike]
    back = np.argsort(np.concatenate(alike))
    return _Estimated(*(np.concatenate(values)[back] for values in zip(*parts, strict=True)))


def bandwidth(people: float) -> float:
    """In SDs, by the rule of thumb for kernel-smoothed item curves: 1.1 n^(-1/5)."""
    return max(1.1 * max(people, 1) ** -0.2, _LEAST_BANDWIDTH)


def _from_table(table: ScoreTable, wanted: _Series) -> _Estimated:
    """Local linear regression on the normal score z, which unlike a local mean is not tilted by a gap in ability.

    With d = z - ability, a Gaussian kernel K, S_k = sum K d^k and T_k = sum K d^k x:
    expected = (S_2 T_0 - S_1 T_1) / (S_0 S_2 - S_1^2)
    """
    weight, points, _, variance = (values[wanted] for values in table.binned)
    people = table.responses.answered[wanted]
    d = BINS[:, None] - _ABILITY
    kernel = np.exp(-((d / bandwidth(float(np.median(people.min(axis=1))))) ** 2) / 2)

    def sums(values: Array, weights: Array, powers: int) -> list[Array]:
        flat = values.reshape(-1, len(BINS))
        return [(flat @ (weights * d**power)).reshape(*people.shape, -1) for power in range(powers)]

    s0, s1, s2 = sums(weight, kernel, 3)
    t0, t1 = sums(points, kernel, 2)
    v0, v1, v2 = sums(variance, kernel**2, 3)
    s2 += s0 * (BINS[1] - BINS[0]) ** 2 / 12  # the spread within a bin, which keeps a single bin's line level
    is_shown = s0 * divide(people, weight.sum(axis=-1))[..., None] >= FEWEST_IN_A_POINT
    determinant = np.where(is_shown, s0 * s2 - s1**2, np.nan)
    expected = (s2 * t0 - s1 * t1) / determinant
    se = np.sqrt(np.maximum(s2**2 * v0 - 2 * s1 * s2 * v1 + s1**2 * v2, 0)) / determinant
    return _Estimated(expected, se, _observed_points(weight, points, BINS, people))


def curves_of(view: ScaleView, focals: dict[str, list[str]]) -> Curves:
    """For the items of `focals`: the reference, and the focal groups that are listed."""
    responses = view.responses
    label_at = {label: place for place, label in enumerate(responses.grouping.labels)}
    item_at = {item: place for place, item in enumerate(responses.items)}
    labels = tuple((responses.grouping.labels[0], *own) for own in focals.values())
    series = max(map(len, labels))
    items = np.array([item_at[item] for item in focals])
    padded = [[label_at[label] for label in own] + [0] * (series - len(own)) for own in labels]
    wanted = _Series(np.array(padded), items[:, None])
    expected, se, observed = _from_model(view.effects, wanted) if view.effects else _from_table(view.table, wanted)

    basis: Basis = "model" if view.effects else "score"
    ability = _ABILITY
    if responses.ability is not None:
        basis = "given ability"
        # The axis is in the ability's own unit. Its quantiles are smoothed, so that none is one person's value.
        quantiles = np.quantile(responses.ability, ndtr(BINS), weights=responses.weights, method="inverted_cdf")
        smooth = np.exp(-(((BINS[:, None] - BINS) / bandwidth(responses.people)) ** 2) * 2)
        own_unit = smooth @ quantiles / smooth.sum(axis=1)
        ability = np.interp(ability, BINS, own_unit)
        observed[:, :, 0] = np.interp(observed[:, :, 0], BINS, own_unit)
    margin = critical_value(responses.design_df) * se
    top = responses.answers.top_points[items]
    lowest = responses.lowest[items]
    bands = np.clip(np.stack([expected, expected - margin, expected + margin], axis=1), 0, top[:, None, None, None])
    observed[:, :, 1] = lowest[:, None, None] + responses.point * observed[:, :, 1]
    return Curves(
        basis,
        tuple(focals),
        labels,
        ability,
        bands=(lowest[:, None, None, None] + responses.point * bands).round(_DECIMALS),
        observed=observed.round(_DECIMALS),
        score_range=np.column_stack([lowest, lowest + responses.point * top]).astype(float),
    )
