"""Regression of estimates that each have a true value of their own, by restricted maximum likelihood.

    d ~ N(Z gamma, S),    S = V + tau^2 I
    -2 log L = log |S| + log |Z' S^-1 Z| + r' S^-1 r,    r = d - Z gamma

V is the full sampling covariance. In its eigenvectors S is diagonal for every tau, so that one decomposition serves.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from itemlens.engines.arrays import Array

_TAU_POINTS = 41
_TAU_ROUNDS = 3
"""Each narrows the search twenty times."""


class Regression(NamedTuple):
    coefficients: Array
    covariance: Array
    tau: float
    df: float

    def test(self, contrasts: Array) -> float:
        """The p-value of Wald's F for (contrasts, coefficients) all being zero. For one contrast it is the t test's."""
        values = contrasts @ self.coefficients
        statistic = values @ np.linalg.solve(contrasts @ self.covariance @ contrasts.T, values)
        return float(fdtrc(len(values), self.df, statistic / len(values)))


@dataclass(frozen=True, eq=False)
class Estimates:
    values: Array
    covariance: Array
    design_covariance: Array | None = None
    """Under a sampling design. With fewer replicates than estimates it is singular, and too noisy to weight by."""
    design_df: float = np.inf

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        variances, vectors = np.linalg.eigh(self.covariance)
        return np.maximum(variances, 1e-12), vectors

    @cached_property
    def _variances(self) -> Array:
        """Of the rotated estimates, times the mean design effect."""
        variances, vectors = self._spectrum
        if self.design_covariance is None:
            return variances
        return variances * np.mean(np.vecdot(vectors.T @ self.design_covariance, vectors.T) / variances)

    def _tau(self, d: Array, z: Array) -> float:
        def deviance(tau: float) -> float:
            weights = 1 / (self._variances + tau**2)
            information = z.T * weights @ z
            residuals = d - z @ np.linalg.solve(information, z.T * weights @ d)
            return -np.log(weights).sum() + np.linalg.slogdet(information)[1] + weights @ residuals**2

        low = 0.0
        high = 2 * float(np.abs(self.values).max())
        for _ in range(_TAU_ROUNDS):
            taus, step = np.linspace(low, high, _TAU_POINTS, retstep=True)
            best = float(min(taus, key=deviance))
            low = max(best - float(step), 0)
            high = best + float(step)
        return best

    def regress(self, design: Array) -> Regression:
        """`design` is (estimates, columns), of full rank and with fewer columns than rows."""
        vectors = self._spectrum[1]
        d = vectors.T @ self.values
        z = vectors.T @ design
        tau = self._tau(d, z)
        weighted = z.T / (self._variances + tau**2)
        estimator = np.linalg.solve(weighted @ z, weighted) @ vectors.T
        sampling = self.covariance if self.design_covariance is None else self.design_covariance
        covariance = estimator @ sampling @ estimator.T + tau**2 * estimator @ estimator.T
        return Regression(estimator @ self.values, covariance, tau, min(len(d) - design.shape[1], self.design_df))
