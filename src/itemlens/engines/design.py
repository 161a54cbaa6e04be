"""Sampling designs: weights, clusters and replicate weights, and the variances that they imply."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from itemlens.engines.arrays import Array, Matrix, dense, spread_over


@dataclass(frozen=True, eq=False)
class Design:
    weights: Array
    """(people,) positive, with a mean near 1."""
    clusters: Array | None = None
    """(people,) whole numbers."""
    replicates: Array | None = None
    """(people, replicates) on the scale of `weights`."""
    replicate_factor: float = 1.0
    """The variance is this times the sum of squared differences between replicate and full-sample estimates."""

    def take(self, rows: Array) -> "Design":
        return replace(
            self,
            weights=self.weights[rows],
            clusters=None if self.clusters is None else self.clusters[rows],
            replicates=None if self.replicates is None else self.replicates[rows],
        )

    def scaled(self, factors: Array) -> "Design":
        replicates = None if self.replicates is None else self.replicates * factors[:, None]
        return replace(self, weights=self.weights * factors, replicates=replicates)

    @cached_property
    def units(self) -> Matrix | None:
        """(people, units) such that units.T @ influence has the design variance as its sum of squares.

        None where each person is a unit.
        """
        if self.replicates is not None:
            return np.sqrt(self.replicate_factor) * (self.replicates - self.weights[:, None])
        if self.clusters is None:
            return None
        cluster = np.unique(self.clusters, return_inverse=True)[1]
        count = cluster.max() + 1
        return spread_over(cluster, self.weights * np.sqrt(count / max(count - 1, 1)), count)

    @cached_property
    def df(self) -> int:
        if self.replicates is not None:
            return max(int((self.replicates != self.weights[:, None]).any(axis=0).sum()) - 1, 1)
        return max((len(self.weights) if self.units is None else self.units.shape[1]) - 1, 1)

    def unit_matrix(self) -> Matrix:
        return sparse.diags_array(self.weights, format="csr") if self.units is None else self.units

    def covariance(self, influence: Iterable[tuple[Array, Array, Array]], items: int, size: int) -> Array:
        """(items, size, size), from blocks of (rows, their items, influence laid out as (rows, items, size))."""
        covariance = np.zeros((items, size, size))
        totals = np.zeros((0 if self.units is None else self.units.shape[1], items, size))
        for rows, chosen, values in influence:
            if self.units is None:
                covariance[chosen] += _squares(values * self.weights[rows, None, None])
            else:
                sums = dense(self.units[rows].T @ values.reshape(len(values), -1))
                totals[:, chosen] += sums.reshape(len(totals), -1, size)
        return covariance + _squares(totals)


def _squares(deviations: Array) -> Array:
    return deviations.transpose(1, 2, 0) @ deviations.transpose(1, 0, 2)
