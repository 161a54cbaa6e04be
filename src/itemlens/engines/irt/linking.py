"""Put a separate calibration on another's scale: ability there is `stretch` x its own + `shift`.

These are the A and B of the literature (Kolen and Brennan, 2014).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from itemlens.engines.arrays import Array, Matrix, assembled, diagonal, divide, starts
from itemlens.engines.irt.items import Items, Role

Linking = Literal["stocking-lord", "haebara", "mean-sigma", "mean-mean"]
STABLE_Z = 2.576
"""The two-sided 1% point, beyond which robust z calls an item unstable."""
_SD_PER_IQR = 0.74
_LONGEST_STRETCH = 10
"""In logs."""
_ABILITY = np.linspace(-4, 4, 41)[:, None]
_ROOT_WEIGHTS = np.exp(-(_ABILITY[:, 0] ** 2) / 4)
"""Squared, they are the normal density."""
_NUDGE = 1e-6


def rescaling(items: Items, stretch: float, shift: float) -> Matrix:
    """The matrix that takes a one-factor model's item parameters to the new scale."""
    slopes = np.flatnonzero(items.role == Role.SLOPE)
    to_intercept = assembled(np.full(len(slopes), -shift / stretch), slopes - 1, slopes, (items.size,) * 2)
    return diagonal(np.where(items.role == Role.SLOPE, 1 / stretch, 1.0)) + to_intercept


@dataclass(frozen=True, eq=False)
class Link:
    """Two calibrations of the same items. The first has the scale that is wanted."""

    items: Items
    parameters: Array
    """(2, item parameters)"""
    difficulties: Array
    """(2, items, thresholds); NaN where an item has fewer."""
    anchor: Array
    points: Array
    how: Linking
    centre: float = 0.0
    """Of the normal weights over the first calibration's scale."""

    @property
    def _by_moments(self) -> bool:
        return self.how in ("mean-sigma", "mean-mean")

    @cached_property
    def _moments(self) -> Array:
        """(anchors, 4, 2): for both calibrations, the slope, and the count, sum and sum of squares of difficulties."""
        b = self.difficulties[:, self.anchor]
        a = self.items.slopes(self.parameters)[:, self.anchor, 0]
        return np.array([a, np.isfinite(b).sum(axis=-1), np.nansum(b, -1), np.nansum(b**2, -1)]).transpose(2, 0, 1)

    def _from_moments(self, sums: Array) -> Array:
        """A = mean a_2 / mean a_1, or SD b_1 / SD b_2; and B = mean b_1 - A mean b_2."""
        a, count, total, squares = np.moveaxis(sums, -2, 0)
        mean = total / count
        sd = np.sqrt(np.maximum(squares / count - mean**2, 0))
        stretch = divide(a[..., 1], a[..., 0], np.nan)
        if self.how == "mean-sigma":
            stretch = divide(sd[..., 0], sd[..., 1], np.nan)
        return np.stack([stretch, mean[..., 0] - stretch * mean[..., 1]], axis=-1)

    @cached_property
    def _target(self) -> Array:
        return self.items.probabilities(self.parameters[0], self.centre + _ABILITY)

    def _gaps(self, trial: Array) -> Array:
        """(anchors, values) at log A and B - centre: the weighted gaps of each category's curve or, for Stocking and
        Lord, of the item's expected score."""
        own = (_ABILITY - trial[1]) / np.exp(np.clip(trial[0], -_LONGEST_STRETCH, _LONGEST_STRETCH))
        gaps = (self.items.probabilities(self.parameters[1], own) - self._target) * _ROOT_WEIGHTS
        categories = self.items.categories
        if self.how == "stocking-lord":
            return np.add.reduceat(gaps * self.points[:, None], starts(categories)[:-1])[self.anchor]
        padded = np.zeros((len(categories), categories.max(), len(_ABILITY)))
        padded[np.arange(categories.max()) < categories[:, None]] = gaps
        return padded[self.anchor].reshape(self.anchor.sum(), -1)

    @cached_property
    def constants(self) -> Array:
        """A and B. Haebara's minimise the sum of the squared gaps, and Stocking and Lord's their squared sum."""
        if self._by_moments:
            return self._from_moments(self._moments.sum(axis=0))
        from scipy.optimize import leastsq  # slow to import, and needed only here

        def misfit(trial: Array) -> Array:
            gaps = self._gaps(trial)
            return gaps.ravel() if self.how == "haebara" else gaps.sum(axis=0)

        log_stretch, shift = leastsq(misfit, np.zeros(2), full_output=True)[0].clip(-_LONGEST_STRETCH, _LONGEST_STRETCH)
        return np.array([np.exp(log_stretch), self.centre + shift])

    def without_each(self) -> Array:
        """(anchors, 2): A and B with each anchor left out, for the curve methods by one Gauss-Newton step."""
        if self._by_moments:
            return self._from_moments(self._moments.sum(axis=0) - self._moments)
        best = np.array([np.log(self.constants[0]), self.constants[1] - self.centre])
        gaps = self._gaps(best)
        jacobian = np.stack([self._gaps(best + nudge) - gaps for nudge in _NUDGE * np.eye(2)], axis=1) / _NUDGE
        if self.how == "stocking-lord":
            gaps = gaps.sum(axis=0) - gaps
            jacobian = jacobian.sum(axis=0) - jacobian
        curvature = jacobian @ np.swapaxes(jacobian, 1, 2)
        gradient = jacobian @ gaps[..., None]
        if self.how == "haebara":
            curvature = curvature.sum(axis=0) - curvature
            gradient = gradient.sum(axis=0) - gradient
        log_stretch, shift = (best - (np.linalg.pinv(curvature) @ gradient)[..., 0]).T
        return np.column_stack([np.exp(log_stretch.clip(-_LONGEST_STRETCH, _LONGEST_STRETCH)), self.centre + shift])


def jackknife_se(without_each: Array) -> Array:
    """sqrt((n - 1) / n x the sum of squared deviations), over the first axis."""
    return np.sqrt((len(without_each) - 1) * without_each.var(axis=0))


def _robust_z(values: Array, among: Array) -> Array:
    low, median, high = np.quantile(values[among], [0.25, 0.5, 0.75])
    return divide(values - median, _SD_PER_IQR * np.round(high - low, 12), np.nan)


def robust_z(slopes: Array, difficulties: Array) -> tuple[Array, Array]:
    """Of slopes and of difficulties, from (2, items) old and new values (Huynh and Meyer, 2010).

    z = (u - median u) / (0.74 IQR u). For slopes u = log a_new - log a_old. For difficulties u = b_old - A b_new, where
    A = exp(mean u of the slopes); A, the median and the IQR rest on the items whose slopes are stable.
    """
    ratio = divide(slopes[1], slopes[0])
    keeps_sign = ratio > 0
    if not keeps_sign.any():
        return np.full(len(ratio), np.nan), np.full(len(ratio), np.nan)
    log_ratio = np.log(np.where(keeps_sign, ratio, np.nan))
    of_slopes = _robust_z(log_ratio, keeps_sign)
    is_stable = keeps_sign & ~(np.abs(of_slopes) >= STABLE_Z)
    stretch = np.exp(log_ratio[is_stable].mean())
    return of_slopes, _robust_z(difficulties[0] - stretch * difficulties[1], is_stable)
