"""Limited-information fit of a model of one group or several: M2, with RMSEA, CFI, TLI and SRMSR.

The statistics are each group's share in each category and mean product of each pair of items. With e their residuals,
S their covariance and D their derivatives in the estimated parameters,

    M2 = e' S^-1 e - e' S^-1 D (D' S^-1 D)^-1 D' S^-1 e

For binary items that is M2 of Maydeu-Olivares and Joe; for ordered ones it is Cai and Monroe's C2. Groups are
independent, so S has a block for each. With missing answers each statistic is taken over the people who have it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import chdtrc

from itemlens.engines.answers import Answers
from itemlens.engines.arrays import Array, dense, diagonal, divide
from itemlens.engines.correlations import pair_moments
from itemlens.engines.irt.information.observed import through_blocks
from itemlens.engines.irt.maximise import Fit
from itemlens.engines.irt.steps import solver_of
from itemlens.errors import FitError
from itemlens.parallel import checkpoint, slices

_MOST_STATISTICS = 4000
_MOST_OPERATIONS = 3e11
_FEWEST_FOR_A_PAIR = 20
_RIDGE = 1e-9
"""Of a diagonal, so that a category that nobody chose leaves no matrix singular."""


@dataclass(frozen=True)
class FitIndices:
    m2: float
    df: int
    p: float
    rmsea: float
    """Over all groups' people, as in R's mirt. Steiger's (1998) is this times the root of the number of groups."""
    cfi: float
    tli: float
    srmsr: float


@dataclass(frozen=True, eq=False)
class Margins:
    """One group's observed statistics: first the shares of the cells `upper`, then the pairs' mean products."""

    answers: Answers
    weights: Array
    upper: Array
    """The cells above each answered item's lowest."""
    first: Array
    second: Array
    """(pairs,) their items."""
    observed: Array
    correlations: Array
    """(pairs,)"""
    people: Array
    """(pairs,) Kish's effective number."""

    @classmethod
    def of(cls, answers: Answers, weights: Array) -> "Margins":
        if answers.items > _MOST_STATISTICS / 10:
            raise FitError("There are too many items.")
        together, product, correlation = pair_moments(answers, weights)
        counts = answers.cell_sums(weights[:, None])[:, 0]
        answered = answers.by_item(counts)[answers.item_of_cell]
        upper = np.flatnonzero((answers.category_of_cell > 0) & (answered > 1e-9))
        pairs = np.nonzero(np.triu(together >= _FEWEST_FOR_A_PAIR, 1))
        observed = np.concatenate([counts[upper] / answered[upper], product[pairs]])
        if len(observed) > _MOST_STATISTICS:
            raise FitError("There are too many items.")
        people = together[pairs] * weights.sum() / (weights**2).sum()
        return cls(answers, weights, upper, pairs[0], pairs[1], observed, correlation[pairs], people)

    @cached_property
    def sampling_factors(self) -> Array | float:
        """What turns one person's covariance of two statistics into that of their weighted means."""
        weights = self.weights
        if not self.answers.incomplete_items.any():
            return (weights**2).sum() / weights.sum() ** 2
        owners = self.answers.item_of_cell[self.upper]
        first = np.append(owners, self.first)
        second = np.append(owners, self.second)
        patterns, pattern = np.unique(dense(self.answers.codes) > 0, axis=0, return_inverse=True)
        if len(patterns) * len(first) ** 2 > _MOST_OPERATIONS:
            raise FitError("There are too many patterns of missing answers.")
        totals = np.zeros(len(first))
        shared = np.zeros((len(first),) * 2, np.float32)
        pattern_weights = np.bincount(pattern, weights)
        pattern_squares = np.bincount(pattern, weights**2)
        for part in slices(len(patterns), 2048):
            has = patterns[part][:, first] & patterns[part][:, second]
            totals += pattern_weights[part] @ has
            scaled = (has * np.sqrt(pattern_squares[part, None])).astype(np.float32)
            shared += scaled.T @ scaled
        return shared / np.outer(totals, totals)

    @cached_property
    def by_item(self) -> list[tuple[Array, Array]]:
        """For each item, the statistics that hold it, and the other item of each that is a pair."""
        owners = self.answers.item_of_cell[self.upper]
        found = []
        for item in range(self.answers.items):
            pairs = np.flatnonzero((self.first == item) | (self.second == item))
            rows = np.concatenate([np.flatnonzero(owners == item), len(self.upper) + pairs])
            found.append((rows, self.first[pairs] + self.second[pairs] - item))
        return found


class _Implied(NamedTuple):
    """What a model says of one group's statistics."""

    expected: Array
    covariance: Array
    """For one person."""
    jacobian: Array
    """(statistics, local parameters)"""
    correlations: Array


def _implied(fit: Fit, group: int, margins: Margins) -> _Implied:
    point = fit.point
    items = fit.model.items
    answers = margins.answers
    first = margins.first
    second = margins.second
    density = point.densities[group]
    p = np.exp(point.table[group, : len(answers.points)])
    category = answers.category_of_cell[:, None]
    mean = answers.by_item(p * category)
    variance = answers.by_item(p * category**2) - mean**2

    given_ability = np.vstack([p[margins.upper], mean[first] * mean[second]])
    expected = given_ability @ density
    centred = given_ability - expected[:, None]
    covariance = (centred * density) @ centred.T
    jacobian = np.zeros((len(expected), fit.model.local_size))
    jacobian[:, items.size :] = (centred * density) @ point.likelihood.density_terms.T

    # At a given ability, two statistics covary only through an item that they share.
    for item, (rows, others) in enumerate(margins.by_item):
        if not len(rows):
            continue
        cells = answers.cells_of(item)
        chances = p[cells]
        of_shares = np.eye(len(chances))[1:, :, None] - chances[1:, None]
        of_products = (category[cells] - mean[item]) * mean[others, None]
        deviations = np.concatenate([of_shares, of_products]).reshape(len(rows), -1)
        weighted = deviations * (chances * density).ravel()
        covariance[rows[:, None], rows] += weighted @ deviations.T
        kind, place = items.place_of[item]
        by_parameter = point.derivatives[kind][group, place].reshape(weighted.shape[1], -1)
        jacobian[rows, items.first[item] : items.first[item + 1]] = weighted @ by_parameter
    # A pair shares both its items with itself.
    pair_rows = len(margins.upper) + np.arange(len(first))
    covariance[pair_rows, pair_rows] += (variance[first] * variance[second]) @ density

    means = mean @ density
    sds = np.sqrt(np.maximum((variance + mean**2) @ density - means**2, 0))
    correlations = divide(expected[pair_rows] - means[first] * means[second], sds[first] * sds[second])
    return _Implied(expected, covariance, jacobian, correlations)


def _whitened(implied: _Implied, margins: Margins) -> Array:
    """S^-1/2 [e, D], with D in the group's local parameters."""
    covariance = implied.covariance * margins.sampling_factors
    covariance[np.diag_indices_from(covariance)] *= 1 + _RIDGE
    try:
        root = cholesky(covariance, lower=True, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        raise FitError("Some answers all but determine others.") from None
    columns = np.column_stack([margins.observed - implied.expected, implied.jacobian])
    return solve_triangular(root, columns, lower=True, check_finite=False)


def fit_indices(fit: Fit, groups: Sequence[Margins], parameters: int | None = None) -> FitIndices:
    """`parameters` is how many the data identify. Default: all that the fit estimates."""
    estimated = fit.model.estimated(fit.free)
    df = sum(len(margins.observed) for margins in groups) - (parameters or len(estimated))
    if df < 1 or not all(len(margins.first) for margins in groups):
        pairs = min(len(margins.first) for margins in groups)
        items = len(fit.model.items.families)
        if 2 * pairs < items * (items - 1):
            raise FitError(
                f"Too few people answered the same items: {pairs:,} pairs of items have the {_FEWEST_FOR_A_PAIR} "
                "people that a pair needs."
            )
        raise FitError("There are too few items to leave any degrees of freedom.")
    by_group = []
    misfits = []
    for group, margins in enumerate(groups):
        checkpoint()
        implied = _implied(fit, group, margins)
        whitened = _whitened(implied, margins)
        by_group.append(whitened.T @ whitened)
        misfits.append(margins.correlations - implied.correlations)
    products = np.array(by_group)

    jacobian = fit.model.jacobian(fit.point.vector)[:, estimated]
    information = through_blocks(products[:, 1:, 1:], jacobian)
    information = information + diagonal(_RIDGE * (information.diagonal() + _RIDGE))
    score = jacobian.T @ products[:, 1:, 0].ravel()
    solve = solver_of(information)
    m2 = max(float(products[:, 0, 0].sum() - score @ solve(score)), 0.0)

    # The baseline is independence within each group, whose M2 is the sum of n r^2.
    independence = float(sum(margins.people @ margins.correlations**2 for margins in groups))
    pairs = sum(len(margins.first) for margins in groups)
    people = sum(margins.people.mean() for margins in groups)
    excess = max(m2 - df, 0)
    return FitIndices(
        m2,
        df,
        float(chdtrc(df, m2)),
        rmsea=float(np.sqrt(excess / (df * (people - 1)))),
        cfi=1 - excess / max(independence - pairs, excess, 1e-12),
        tli=(independence / pairs - m2 / df) / (independence / pairs - 1),
        srmsr=float(np.sqrt(np.mean(np.concatenate(misfits) ** 2))),
    )
