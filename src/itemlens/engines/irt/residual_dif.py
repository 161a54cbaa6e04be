"""Residual DIF (Lim, Choe and Han, 2022), which takes each person's estimated ability as known.

With r = answer - its expected score, the statistics are the differences between groups in mean r (R) and in mean r^2
(S). In a group of n, those two means have the covariance  sum over people of Cov(r, r^2) / n^2.
"""

from typing import NamedTuple

import numpy as np

from itemlens.engines.answers import Answers
from itemlens.engines.arrays import Array, divide, spread_over
from itemlens.engines.irt.items import Items
from itemlens.parallel import slices

BOUND = 5.0
"""Of ability. The likelihood of a perfect pattern has no maximum."""
_SEARCHED = np.linspace(-BOUND, BOUND, 201)
_SUMMED = np.linspace(-BOUND, BOUND, 1001)
"""Sums over people are interpolated between these, which errs by about 1e-6."""
_BLOCK_ROWS = 1024


def ml_abilities(items: Items, parameters: Array, answers: Answers, used: Array) -> Array:
    """(people,) from the `used` items: the best of a grid, refined by a parabola. NaN for one who answered none."""
    log_p = np.log(items.probabilities(parameters, _SEARCHED[:, None]) + 1e-300)
    table = answers.to_cells @ (log_p * used[answers.item_of_cell, None])
    abilities = np.empty(answers.people)
    for rows in slices(answers.people, _BLOCK_ROWS):
        logs = answers.indicators(rows) @ table
        best = logs.argmax(axis=1)
        middle = best.clip(1, len(_SEARCHED) - 2)
        below, at, above = np.take_along_axis(logs, middle[:, None] + np.arange(-1, 2), axis=1).T
        steps = divide(above - below, 2 * (2 * at - below - above)) * (best == middle)
        abilities[rows] = _SEARCHED[best] + steps * (_SEARCHED[1] - _SEARCHED[0])
    return np.where(answers.person_sums(used[answers.item_of_cell].astype(int)) > 0, abilities, np.nan)


class Residuals(NamedTuple):
    """By group and item."""

    means: Array
    """(groups, items, 2): of r and of r^2."""
    null_means: Array
    covariance: Array
    """(groups, items, 2, 2) of those means, if the item is fair."""


def residuals(items: Items, parameters: Array, answers: Answers, ability: Array, groups: Array) -> Residuals:
    """People whose ability is NaN do not count."""
    place = (np.nan_to_num(ability).clip(-BOUND, BOUND) + BOUND) / (_SUMMED[1] - _SUMMED[0])
    lower = np.minimum(place.astype(int), len(_SUMMED) - 2)
    shares = np.column_stack([lower + 1 - place, place - lower]) * np.isfinite(ability)[:, None]
    chances = items.probabilities(parameters, _SUMMED[:, None])
    points = answers.points[:, None]
    r = points - answers.by_item(chances * points)[answers.item_of_cell]
    second, third, fourth = (answers.by_item(chances * r**power) for power in (2, 3, 4))

    by_group = []
    for group in range(groups.max() + 1):
        own = shares * (groups == group)[:, None]
        counts = answers.cell_sums(spread_over(np.column_stack([lower, lower + 1]), own, len(_SUMMED)))
        people = answers.by_item(counts)
        per_person = divide(1, people.sum(axis=1))
        means = np.array([answers.by_item(counts * r**power).sum(axis=1) for power in (1, 2)]) * per_person
        null_means = (np.array([np.zeros_like(second), second]) * people).sum(axis=-1) * per_person
        covariance = (np.array([[second, third], [third, fourth - second**2]]) * people).sum(axis=-1) * per_person**2
        by_group.append((means.T, null_means.T, covariance.transpose(2, 0, 1)))
    return Residuals(*map(np.array, zip(*by_group, strict=True)))


def differences(found: Residuals) -> tuple[Array, Array]:
    """Each focal group's R and S less their null means, (items, 2 x focal groups), and their covariance."""
    excess = found.means - found.null_means
    focals = len(excess) - 1
    covariance = np.tile(found.covariance[0], (1, focals, focals))
    for focal in range(focals):
        own = slice(2 * focal, 2 * focal + 2)
        covariance[:, own, own] += found.covariance[focal + 1]
    return np.hstack(excess[1:] - excess[0]), covariance
