"""One item at equal ability: each group's curve with its band, the observed points, and the options chosen."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from itemlens.analysis.outcomes import MethodOutcome
from itemlens.analysis.untied import flagged_mask, untied_model
from itemlens.data.responses import Responses
from itemlens.engines.answers import Answers
from itemlens.engines.arrays import Array, dense, divide
from itemlens.engines.inference import critical_value
from itemlens.errors import FitError
from itemlens.models.fitted import FittedModel

FEWEST_IN_A_POINT = 10
"""No plotted point or tabled share stands for fewer people, so that nobody can be picked out."""
_BINS = 8


@dataclass(frozen=True, eq=False)
class Points:
    ability: Array
    mean: Array
    people: Array


@dataclass(frozen=True, eq=False)
class ItemCurves:
    item: str
    labels: tuple[str, ...]
    ability: Array
    expected: Array
    """(labels, ability) item scores in the user's coding; NaN where no model could be fitted."""
    low: Array
    high: Array
    observed: list[Points]
    score_range: tuple[int, int]
    is_given_ability: bool = False


def _binned(answers: Answers, item: int, counts: Array, position: Array, lowest: int, people: int) -> Points:
    """Pool (categories, positions) counts into bins of about equal size."""
    order = np.argsort(position)
    sizes = np.maximum(counts.sum(axis=0)[order], 0)
    sizes *= divide(people, sizes.sum())
    bins = int(np.clip(people // (3 * FEWEST_IN_A_POINT), 1, _BINS))
    which = np.minimum((np.cumsum(sizes) - sizes / 2) / max(people, 1) * bins, bins - 1).astype(int)
    means = divide(answers.points[answers.cells_of(item)] @ counts, counts.sum(axis=0))[order]
    size, ability, mean = (np.bincount(which, sizes * values) for values in (1, position[order], means))
    kept = size >= FEWEST_IN_A_POINT
    return Points(ability[kept] / size[kept], lowest + mean[kept] / size[kept], size[kept])


def _normal_scores(position: Array, shares: Array) -> tuple[Array, Array]:
    """Places along a direction, and the normal score of each, from the nodes' shares smoothed a little."""
    mean = shares @ position
    sd = np.sqrt(shares @ (position - mean) ** 2)
    places, blur = mean + sd * np.linspace(-6, 6, 121), 0.3
    below = ndtr((places[:, None] - mean - np.sqrt(1 - blur**2) * (position - mean)) / (blur * sd)) @ shares
    return places, ndtri(np.clip(below, 1e-9, 1 - 1e-9))


def _from_model(untied: FittedModel, item: int, shown: list[int]) -> ItemCurves:
    responses, fit = untied.responses, untied.fit
    answers, items, lowest = responses.answers, fit.model.items, int(responses.lowest[item])
    direction = untied.direction(np.array([item]))
    position, everyone = fit.nodes @ direction, responses.grouping.sizes @ untied.densities / responses.people
    centre = everyone @ fit.nodes
    # A flexible model's own scale may be warped, so abilities are shown as normal scores of everyone's ranks.
    ability, (places, normal_scores) = np.linspace(-3, 3, 31), _normal_scores(position, everyone)
    along = np.interp(ability, normal_scores, places) - centre @ direction
    scores, derivatives = items.expected(untied.parameters[shown], centre + along[:, None] * direction, answers.points)
    gradients = []
    for label, by_point in zip(shown, derivatives * (items.item_of == item)[:, None], strict=True):
        gradients += [
            untied.through_items(np.outer(np.arange(len(untied.parameters)) == label, own)) for own in by_point.T
        ]
    se = np.sqrt(untied.covariance.variances(np.column_stack(gradients))).reshape(len(shown), -1)
    margin, top = critical_value(responses.design_df) * se, int(answers.top_points[item])
    counts = np.tensordot(
        untied.mixing[shown],
        fit.point.counts[:, answers.cells_of(item)] / np.maximum(fit.sample.group_weights, 1e-9)[:, None, None],
        1,
    )
    standard = np.interp(position, places, normal_scores)
    return ItemCurves(
        responses.items[item],
        tuple(responses.grouping.labels[label] for label in shown),
        ability,
        lowest + scores[:, item],
        lowest + np.maximum(scores[:, item] - margin, 0),
        lowest + np.minimum(scores[:, item] + margin, top),
        [
            _binned(answers, item, own, standard, lowest, responses.answered[label, item])
            for label, own in zip(shown, counts, strict=True)
        ],
        (lowest, lowest + top),
    )


def _from_scores(responses: Responses, item: int, shown: list[int]) -> ItemCurves:
    """Observed points alone, against the given ability or the standardised mean score."""
    answers, lowest = responses.answers, int(responses.lowest[item])
    ability = responses.ability
    if ability is None:
        mean = divide(*answers.totals)
        ability = divide(mean - mean.mean(), mean.std())
    values, level = np.unique(ability, return_inverse=True)
    category, observed = answers.category(item), []
    for label in shown:
        counts, own = (
            np.zeros((answers.categories[item], len(values))),
            (responses.grouping.codes == label) & (category >= 0),
        )
        np.add.at(counts, (category[own], level[own]), responses.weights[own])
        observed.append(_binned(answers, item, counts, values, lowest, int(own.sum())))
    labels, blank = tuple(responses.grouping.labels[label] for label in shown), np.empty((len(shown), 0))
    score_range = lowest, lowest + int(answers.top_points[item])
    return ItemCurves(
        responses.items[item],
        labels,
        np.empty(0),
        blank,
        blank,
        blank,
        observed,
        score_range,
        responses.ability is not None,
    )


def item_curves(outcome: MethodOutcome, item: str, focals: list[str]) -> ItemCurves:
    """For the reference and those of the focal groups that share a model with the first."""
    contrast, _ = outcome.locate(focals[0])
    responses = contrast.responses
    labels, position = responses.grouping.labels, responses.items.index(item)
    shown = [0, *(labels.index(focal) for focal in focals if focal in labels)]
    if responses.ability is None:
        is_untied = flagged_mask(outcome, contrast)[np.array(shown[1:]) - 1, position].all()
        try:
            return _from_model(untied_model(outcome, contrast, None if is_untied else position), position, shown)
        except FitError:
            pass  # the observed points need no model
    return _from_scores(responses, position, shown)


@dataclass(frozen=True, eq=False)
class OptionShares:
    options: tuple[str, ...]
    is_right: tuple[bool, ...]
    shares: Array
    """(2, options): the reference group and the focal one, weighted to the same abilities."""


def _equalised_choices(untied: FittedModel, comparison: int) -> Array:
    """Weighting each group by the other's share at each ability gives both the same distribution."""
    responses = untied.responses
    assert responses.choices is not None
    pair = [0, comparison + 1]
    people = responses.grouping.sizes[pair, None] * untied.densities[pair] + 1e-300
    others = untied.fit.point.posterior_means((people[::-1] / people.sum(axis=0)).T)
    weights = others * dense(responses.grouping.indicator[:, pair]) * responses.weights[:, None]
    return responses.choices.answers.cell_sums(np.hstack([weights, weights > 0]))


def option_shares(outcome: MethodOutcome, item: str, focal: str) -> OptionShares | None:
    contrast, comparison = outcome.locate(focal)
    responses = contrast.responses
    if responses.choices is None or responses.ability is not None:
        return None
    try:
        untied = untied_model(outcome, contrast)
    except FitError:
        return None

    sums = contrast.store.get(_equalised_choices, untied, comparison)
    sums = sums[responses.choices.answers.cells_of(responses.items.index(item))]
    weighted, people = sums[:, :2], sums[:, 2:].round()
    if people.sum(axis=0).min() < FEWEST_IN_A_POINT:
        return None
    labels = np.array(responses.choices.labels[item], dtype=object)
    right = np.array(responses.choices.keyed.get(item, [False] * len(labels)))
    common, rare = (
        people.sum(axis=1) >= FEWEST_IN_A_POINT,
        (people.sum(axis=1) > 0) & (people.sum(axis=1) < FEWEST_IN_A_POINT),
    )
    options, is_right, shares = list(labels[common]), right[common].tolist(), weighted[common]
    if rare.any():
        options, is_right = [*options, "(rare answers)"], [*is_right, False]
        shares = np.vstack([shares, weighted[rare].sum(axis=0)])
    return OptionShares(tuple(options), tuple(is_right), divide(shares, shares.sum(axis=0)).T)
