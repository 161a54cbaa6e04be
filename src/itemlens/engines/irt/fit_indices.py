"""Limited-information fit of a one-group model: M2, with RMSEA, CFI, TLI and SRMSR.

The statistics are each category's share and each pair of items' mean product. For binary items that is M2 of
Maydeu-Olivares and Joe; for ordered ones it is Cai and Monroe's C2. With missing answers each statistic is taken over
the people who have it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import chdtrc

from itemlens.engines.answers import Answers
from itemlens.engines.arrays import Array, dense
from itemlens.engines.correlations import pair_moments
from itemlens.engines.irt.maximise import Fit
from itemlens.errors import FitError
from itemlens.parallel import slices

_MOST_STATISTICS = 4000
_MOST_OPERATIONS = 3e11
_FEWEST_FOR_A_PAIR = 20


@dataclass(frozen=True)
class FitIndices:
    m2: float
    df: int
    p: float
    rmsea: float
    cfi: float
    tli: float
    srmsr: float


def _sampling_factors(answers: Answers, weights: Array, first: Array, second: Array) -> Array | float:
    """What turns one person's covariance of two statistics into that of their weighted means."""
    if not answers.incomplete_items.any():
        return (weights**2).sum() / weights.sum() ** 2
    patterns, pattern = np.unique(dense(answers.codes) > 0, axis=0, return_inverse=True)
    if len(patterns) * len(first) ** 2 > _MOST_OPERATIONS:
        raise FitError("There are too many patterns of missing answers.")
    totals, shared = np.zeros(len(first)), np.zeros((len(first),) * 2, np.float32)
    pattern_weights, pattern_squares = np.bincount(pattern, weights), np.bincount(pattern, weights**2)
    for part in slices(len(patterns), 2048):
        has = patterns[part][:, first] & patterns[part][:, second]
        totals += pattern_weights[part] @ has
        scaled = (has * np.sqrt(pattern_squares[part, None])).astype(np.float32)
        shared += scaled.T @ scaled
    return shared / np.outer(totals, totals)


def fit_indices(fit: Fit, answers: Answers, weights: Array) -> FitIndices:
    point, model = fit.point, fit.model
    upper = np.flatnonzero(answers.category_of_cell > 0)
    if answers.items > _MOST_STATISTICS / 10:
        raise FitError("There are too many items.")
    together, product, correlation = pair_moments(answers, weights)
    first, second = np.nonzero(np.triu(together >= _FEWEST_FOR_A_PAIR, 1))
    if len(upper) + len(first) > _MOST_STATISTICS:
        raise FitError("There are too many items.")

    density, p = point.densities[0], np.exp(point.table[0, : len(answers.points)])
    category, owner = answers.category_of_cell[:, None], answers.item_of_cell
    mean = answers.by_item(p * category)
    variance = answers.by_item(p * category**2) - mean**2
    given_ability = np.vstack([p[upper], mean[first] * mean[second]])
    expected = given_ability @ density
    centred = given_ability - expected[:, None]
    covariance = (centred * density) @ centred.T
    jacobian = np.zeros((len(expected), model.local_size))
    jacobian[:, model.items.size :] = (centred * density) @ point.likelihood.density_terms.T
    by_cell = {
        item: d[0, at]
        for kind, d in zip(model.items.kinds, point.derivatives, strict=True)
        for at, item in enumerate(kind.items)
    }
    for item in range(answers.items):
        # At a given ability, two statistics covary only through an item that they share.
        cells, pairs = answers.cells_of(item), np.flatnonzero((first == item) | (second == item))
        rows = np.concatenate([np.flatnonzero(owner[upper] == item), len(upper) + pairs])
        marks = np.eye(answers.categories[item])[1:, :, None] * np.ones(len(density))
        values = np.vstack([marks, category[cells] * mean[(first + second)[pairs] - item][:, None]])
        deviations = (values - (values * p[cells]).sum(axis=1, keepdims=True)).reshape(len(rows), -1)
        weighted = deviations * (p[cells] * density).ravel()
        covariance[np.ix_(rows, rows)] += weighted @ deviations.T
        own = slice(model.items.first[item], model.items.first[item + 1])
        jacobian[rows, own] = weighted @ by_cell[item].reshape(weighted.shape[1], -1)
    pair_rows = len(upper) + np.arange(len(first))
    covariance[pair_rows, pair_rows] += (variance[first] * variance[second]) @ density

    counts = answers.cell_sums(weights[:, None])[:, 0]
    observed = np.concatenate([(counts / answers.by_item(counts)[owner])[upper], product[first, second]])
    covariance *= _sampling_factors(answers, weights, np.append(owner[upper], first), np.append(owner[upper], second))
    free = jacobian @ model.jacobian(point.vector)
    if (df := len(expected) - free.shape[1]) < 1:
        raise FitError("There are too few items to leave any degrees of freedom.")
    root = cholesky(covariance + 1e-9 * np.diag(np.diag(covariance)), lower=True)
    residual, directions = (solve_triangular(root, part, lower=True) for part in (observed - expected, free))
    m2 = float(((residual - directions @ np.linalg.lstsq(directions, residual)[0]) ** 2).sum())

    effective = together[first, second] * weights.sum() / (weights**2).sum()
    independence = float(effective @ correlation[first, second] ** 2)
    means = mean @ density
    sds = np.sqrt((variance + mean**2) @ density - means**2)
    implied = (expected[pair_rows] - means[first] * means[second]) / (sds[first] * sds[second])
    excess, null_ratio = max(m2 - df, 0), independence / len(first)
    return FitIndices(
        m2,
        df,
        float(chdtrc(df, m2)),
        rmsea=float(np.sqrt(excess / (df * (effective.mean() - 1)))),
        cfi=1 - excess / max(independence - len(first), excess, 1e-12),
        tli=(null_ratio - m2 / df) / (null_ratio - 1),
        srmsr=float(np.sqrt(np.mean((correlation[first, second] - implied) ** 2))),
    )
