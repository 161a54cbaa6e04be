"""The covariance of one group's own parameters, with those that all groups share taken as known.

Groups are then independent, so the work grows only in step with their number. An error in a shared parameter moves
all groups' estimates alike, and drops out of the differences between them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from itemlens.engines.arrays import Array, Matrix, dense
from itemlens.engines.irt.information.covariance import Covariance, solver_for
from itemlens.engines.irt.steps import Solver

_MOST_DENSE = 1500


@dataclass(frozen=True, eq=False)
class WithinGroup:
    """It serves `OneStep` as a `Covariance` does. Its unknowns are `own` among the whole's."""

    whole: Covariance
    group: int

    @cached_property
    def own(self) -> Array:
        table = self.whole.fit.model.table
        warps = (self.whole.unknowns - table.size) // table.groups
        return np.append(table.of_group(self.group), table.size + warps * self.group + np.arange(warps))

    @property
    def unknowns(self) -> int:
        return len(self.own)

    @cached_property
    def moving(self) -> Array:
        return np.flatnonzero(self.whole.is_moving[self.own])

    @property
    def values(self) -> Array:
        return self.whole.values[self.own]

    @property
    def gradient(self) -> Array:
        return self.whole.gradient[self.own]

    @property
    def prior_precision(self) -> Array:
        return self.whole.prior_precision[self.own]

    @cached_property
    def _jacobian(self) -> Matrix:
        size = self.whole.fit.model.local_size
        jacobian = self.whole.jacobian[self.group * size : (self.group + 1) * size][:, self.own]
        return dense(jacobian) if self.whole.is_full and size < 150 else sparse.csr_array(jacobian)

    @cached_property
    def _hessians(self) -> list[Matrix]:
        prior = self.whole.uncentred_prior[self.own][:, self.own]
        blocks = [self._jacobian.T @ (block @ self._jacobian) for block in self.whole.information.of_group(self.group)]
        if self.unknowns <= _MOST_DENSE:
            return [dense(block) + prior.toarray() for block in blocks]
        return [sparse.csr_array(block) + prior for block in blocks]

    @property
    def hessian(self) -> Matrix:
        return self._hessians[0]

    def times_other_estimate(self, columns: Array) -> Array:
        return self._hessians[1] @ columns

    @cached_property
    def solve_moving(self) -> Solver:
        floor = self.whole.fit.model.table.prior_precision.min()
        return solver_for(self.hessian[self.moving][:, self.moving], floor, not sparse.issparse(self.hessian))

    def deviations(self, columns: Array) -> Array | None:
        scores = self.whole.design_scores
        return None if scores is None else scores.deviations_within(self.group, self._jacobian @ columns)

    @property
    def column_entries(self) -> int:
        scores = self.whole.design_scores
        return max(self._jacobian.shape[0], scores.units_within(self.group) if scores else 0)
