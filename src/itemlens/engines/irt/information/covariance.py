"""The joint covariance of a fit's estimates: H^-1 for independent people, and H^-1 Var(score) H^-1 under a design.

H is minus the second derivative of the log-likelihood plus the log prior.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from itemlens.engines.arrays import Array, Matrix, dense
from itemlens.engines.design import Design
from itemlens.engines.irt.information.cross_product import CrossProductInformation
from itemlens.engines.irt.information.design_scores import DesignScores, Information
from itemlens.engines.irt.information.itemwise import ItemwiseInformation
from itemlens.engines.irt.information.observed import MOST_ITEMS_IN_FULL, ObservedInformation, positive_inverse
from itemlens.engines.irt.maximise import Fit
from itemlens.engines.irt.parameter_table import Status
from itemlens.engines.irt.steps import Solver, solver_of
from itemlens.parallel import slices

_MOST_DENSE = 5000
BATCH_ENTRIES = 1 << 22


@dataclass(frozen=True, eq=False)
class Covariance:
    """Its *unknowns* are the model's vector and, in a long test, the warps that join the items."""

    fit: Fit
    design: Design | None = None
    most_items_in_full: int = MOST_ITEMS_IN_FULL

    @property
    def is_full(self) -> bool:
        return self.fit.sample.answers.items <= self.most_items_in_full

    @cached_property
    def information(self) -> Information:
        point = self.fit.point
        if not self.is_full:
            return ItemwiseInformation(point)
        return (
            CrossProductInformation(point) if CrossProductInformation.serves_for(point) else ObservedInformation(point)
        )

    @cached_property
    def jacobian(self) -> Matrix:
        """Of the local parameters in the unknowns."""
        jacobian = self.fit.model.jacobian(self.fit.point.vector)
        if not isinstance(self.information, ItemwiseInformation):
            return jacobian
        return sparse.hstack([sparse.csr_array(jacobian), self.information.warps[0]], format="csr")

    @property
    def unknowns(self) -> int:
        return self.jacobian.shape[1]

    @cached_property
    def _prior(self) -> Matrix:
        prior = self.fit.model.prior_curvature(self.fit.point.vector)
        if not isinstance(self.information, ItemwiseInformation):
            return prior
        return sparse.block_diag([sparse.csr_array(prior), self.information.warps[1]], format="csr")

    @cached_property
    def hessian(self) -> Matrix:
        """H in all unknowns, constrained ones included."""
        hessian = self.information.through(self.jacobian) + self._prior
        return dense(hessian) if self.is_full and self.unknowns <= _MOST_DENSE / 2 else sparse.csr_array(hessian)

    def times_other_estimate(self, columns: Array) -> Array:
        """Multiply by the other estimate of H: that from squared scores if `hessian` is the observed one, and so on."""
        return self.jacobian.T @ self.information.times_other_estimate(self.jacobian @ columns) + self._prior @ columns

    @cached_property
    def active(self) -> Array:
        """The estimated parameters, less those that only choose the unit of ability.

        Left in, that flat direction would drain the observed information along each item's score, and inflate the tests
        more with every group.
        """
        model = self.fit.model
        return np.setdiff1d(model.estimated(self.fit.free), model.table.having(Status.UNIT), assume_unique=True)

    @cached_property
    def moving(self) -> Array:
        """The unknowns that are not held fixed."""
        return np.append(self.active, np.arange(len(self.fit.point.vector), self.unknowns))

    @cached_property
    def solve_moving(self) -> Solver:
        """Multiplies by H^-1 in the `moving` unknowns."""
        block = self.hessian[self.moving][:, self.moving]
        if not self.is_full or len(self.active) > _MOST_DENSE:
            return solver_of(block)
        try:
            root = np.linalg.inv(np.linalg.cholesky(dense(block)))
            inverse = root.T @ root
        except np.linalg.LinAlgError:
            inverse = positive_inverse(dense(block), self.fit.model.table.prior_precision.min())
        return lambda vectors: inverse @ vectors

    def solve(self, vectors: Array) -> Array:
        """Multiply by the covariance of the `active` parameters."""
        padding = np.zeros((len(self.moving) - len(vectors), *vectors.shape[1:]))
        return self.solve_moving(np.concatenate([vectors, padding]))[: len(vectors)]

    @cached_property
    def _design_scores(self) -> DesignScores | None:
        return None if self.design is None else DesignScores(self.information, self.design)

    def deviations(self, columns: Array) -> Array | None:
        """(units, columns) whose sums of squares are the design variances of score @ (unknowns, columns)."""
        return None if self._design_scores is None else self._design_scores.deviations(self.jacobian @ columns)

    @property
    def column_entries(self) -> int:
        """The most numbers that working on one column holds at a time."""
        return max(self.jacobian.shape[0], self._design_scores.units if self._design_scores else 0)

    def variances(self, gradients: Matrix) -> Array:
        """The sampling variance of quantities whose derivatives in the vector are the columns of `gradients`."""
        variances = []
        for part in slices(gradients.shape[1], BATCH_ENTRIES // self.column_entries):
            columns = np.zeros((self.unknowns, part.stop - part.start))
            columns[: gradients.shape[0]] = dense(gradients[:, part])
            influence = np.zeros_like(columns)
            influence[self.moving] = self.solve_moving(columns[self.moving])
            deviations = self.deviations(influence)
            variances.append((influence * columns if deviations is None else deviations**2).sum(axis=0))
        return np.maximum(np.concatenate(variances), 0)
