"""Alignment (Asparouhov and Muthen, 2014): the groups' scales that leave most item parameters nearly equal.

Each group is fitted alone, as logit = a z + d with z ~ N(0, 1). If its ability is mean + SD x z, its slope on the
common scale is a / SD and its intercept d - a x mean / SD. With f(u) = (u^2 + epsilon)^(1/4), alignment minimises

    sum over items, and pairs of groups, of  sqrt(n_g n_h) [f(difference in log slope) + f(difference in intercept)]

On log slopes that is two separate problems of one form, in t = log SD and in t = mean / SD:

    minimise the sum of  w_g w_h f(x_g - x_h),    with x = value - multiple x t_group, and t = 0 in one fixed group
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from itemlens.engines.arrays import Array, divide
from itemlens.parallel import checkpoint

_SMOOTHER_FIRST = (100.0, 1.0, 0.3, 0.1, 0.03)
"""Values of epsilon. The loss has many local minima, and the first of these leaves it one."""
_ROUGH = 1e-3
_EXACT = 1e-8
_MOST_STEPS = 1000
_FURTHER_STARTS = 8
_MOST_WORK_FOR_STARTS = 2e7
"""(Groups x columns)^2. Beyond it, so many terms are summed that the loss is smooth."""
_MOVES = np.linspace(-2, 2, 401)
_QUANTILES = ndtri((np.arange(16) + 0.5) / 16)
_CHI_SQUARE_MEDIAN = 0.4549
_CLEAR_ERRORS = 2.0
_FAINTEST = 1e-3
"""Of a pair's usual curvature. It keeps a group in place whose every item departs."""


def _differences(values: Array) -> Array:
    """(groups, groups, columns)"""
    return values[:, None] - values


class Sensitivity(NamedTuple):
    influence: Array
    """(groups, groups, columns): the derivative of each group's t in each group's x."""
    further_covariance: Array
    """(groups, groups): the linking error that `influence` does not carry."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Each array is (groups, columns). A chain of shared columns links every group to the fixed one."""

    values: Array
    multiples: Array
    weights: Array
    """Zero where a group lacks the column."""
    fixed: int
    epsilon: float

    @cached_property
    def _pair_weights(self) -> Array:
        return self.weights[:, None] * self.weights * (1 - np.eye(len(self.weights)))[..., None]

    def aligned(self, t: Array) -> Array:
        return self.values - self.multiples * t[:, None]

    def loss(self, t: Array) -> float:
        return float(
            (self._pair_weights * np.sqrt(np.sqrt(_differences(self.aligned(t)) ** 2 + self.epsilon))).sum() / 2
        )

    @staticmethod
    def _secant(u: Array, epsilon: float) -> Array:
        """2 f'(u) / u = (u^2 + epsilon)^(-3/4)"""
        root = np.sqrt(u * u + epsilon)
        return 1 / (root * np.sqrt(root))

    def _inverse_hessian(self, curvatures: Array) -> Array:
        """Of half the sum over pairs of curvature x (x_g - x_h)^2, with zeros for the fixed group."""
        multiples = self.multiples
        hessian = -np.einsum("ghk,gk,hk->gh", curvatures, multiples, multiples)
        hessian += np.diag((curvatures.sum(axis=1) * multiples**2).sum(axis=1))
        moving = np.ix_(*[np.arange(len(hessian)) != self.fixed] * 2)
        inverse = np.zeros_like(hessian)
        inverse[moving] = np.linalg.inv(hessian[moving])
        return inverse

    def _descend(self, t: Array, epsilon: float, tolerance: float) -> Array:
        """Iteratively reweighted least squares. f is concave in u^2, so no step can raise the loss."""
        for _ in range(_MOST_STEPS):
            checkpoint()
            u = _differences(self.aligned(t))
            curvatures = self._pair_weights * self._secant(u, epsilon)
            pull = ((curvatures * u).sum(axis=1) * self.multiples).sum(axis=1)
            step = self._inverse_hessian(curvatures) @ pull
            t = t + step
            if np.abs(step).max() < tolerance:
                break
        return t

    def solve(self) -> Array:
        """The lowest of several minima: the one reached from a smooth loss, and those near single columns' links."""
        t = np.zeros(len(self.values))
        for epsilon in _SMOOTHER_FIRST:
            t = self._descend(t, max(epsilon, self.epsilon), _ROUGH)
        starts = [t]
        if self.values.size**2 <= _MOST_WORK_FOR_STARTS:
            has_both = (self.weights * self.weights[self.fixed]) > 0
            by_column = np.where(has_both, divide(self.values - self.values[self.fixed], self.multiples), t[:, None])
            starts += sorted(by_column.T, key=self.loss)[:_FURTHER_STARTS]
        minima = [self._descend(start, self.epsilon, _ROUGH / 10) for start in starts]
        return self._descend(min(minima, key=self.loss), self.epsilon, _EXACT)

    def drift(self, t: Array) -> float:
        """How far the fixed group's t would move if it alone were let go.

        Intercepts differ least at an origin among the people, so all other groups are drawn that way together, and
        only the fixed group's own pairs hold them back. The more groups there are, the less it can.
        """
        apart = self.aligned(t)[self.fixed] - self.aligned(t)
        weights = self._pair_weights[self.fixed]
        multiples = self.multiples[self.fixed]
        losses = [(weights * ((apart - move * multiples) ** 2 + self.epsilon) ** 0.25).sum() for move in _MOVES]
        return float(_MOVES[np.argmin(losses)])

    def _expected_curvatures(self, u: Array, variances: Array) -> Array:
        """E f''(true difference + noise), by Stein's lemma: E[Z f'(true difference + SD x Z)] / SD.

        f'' itself changes sign within a fraction of a standard error, so its value at the estimates is mostly noise.
        The noise counts the small DIF that all items have, and only a clear difference is taken as true.
        """
        paired = self._pair_weights > 0
        noise = variances[:, None] + variances + 1e-12
        small_dif = max(float(np.median((u**2 / _CHI_SQUARE_MEDIAN - noise)[paired])), 0)
        sd = np.sqrt(noise + small_dif)
        true = u * np.maximum(1 - divide(_CLEAR_ERRORS * sd, u, np.inf) ** 2, 0)
        total = np.zeros_like(u)
        for z in _QUANTILES:
            noisy = true + sd * z
            total += z * noisy * self._secant(noisy, self.epsilon)
        curvatures = total / (sd * (_QUANTILES @ _QUANTILES))
        return self._pair_weights * np.maximum(curvatures, _FAINTEST * self._secant(sd, self.epsilon))

    def sensitivity(self, t: Array, variances: Array, item_of: Array) -> Sensitivity:
        """`variances` are those of each x, without the error that all a group's items share. `item_of` is (columns,).

        With H the expected Hessian and s_j the pull of item j, the items' own scatter gives t the covariance
        H^-1 (sum of s_j s_j') H^-1. What exceeds the linear effect of their sampling errors is the linking error: it
        comes from DIF, and from the loss being no sum of squares.
        """
        u = _differences(self.aligned(t))
        curvatures = self._expected_curvatures(u, variances)
        inverse = self._inverse_hessian(curvatures)
        laplacian = np.eye(len(t))[..., None] * curvatures.sum(axis=1)[:, None] - curvatures
        influence = np.tensordot(inverse, self.multiples[:, None] * laplacian, 1)

        of_item = item_of[:, None] == np.unique(item_of)
        pulls = (self._pair_weights * u * self._secant(u, self.epsilon)).sum(axis=1) * self.multiples
        by_item = inverse @ pulls @ of_item
        items = of_item.shape[1]
        scatter = by_item @ by_item.T * items / max(items - 1, 1)
        linear = (influence * np.sqrt(variances)).reshape(len(t), -1)
        return Sensitivity(influence, _excess(scatter, linear @ linear.T))


def _excess(scatter: Array, expected: Array) -> Array:
    """Independent errors, one a group, by which a covariance of contrasts with the fixed group exceeds another.

    Each group's is read from its contrast with the average group, so that the fixed group has one too.
    """
    groups = len(scatter)
    centring = np.eye(groups) - 1 / groups
    own = np.maximum(np.diag(centring @ (scatter - expected) @ centring), 0) * groups / (groups - 1)
    fixed = np.diag(expected) == 0
    against_fixed = np.eye(groups) - fixed
    return (against_fixed * own) @ against_fixed.T
