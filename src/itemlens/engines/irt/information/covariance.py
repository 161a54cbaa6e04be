"""How precisely a fit is known, and what each item's DIF would be if that item alone were untied."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from itemlens.engines.arrays import Array, Matrix, dense
from itemlens.engines.design import Design
from itemlens.engines.irt.estimate import Fit
from itemlens.engines.irt.information.itemwise import ItemwiseInformation
from itemlens.engines.irt.information.observed import MOST_ITEMS_IN_FULL, ObservedInformation, positive_inverse
from itemlens.engines.irt.steps import Solver, solver_of
from itemlens.parallel import checkpoint, slices

_MOST_DENSE = 5000
_BATCH_ENTRIES = 1 << 22


class Estimate(NamedTuple):
    """One item's DIF parameters, flat in (contrast, parameter) order; or several items', stacked."""

    values: Array
    covariance: Array
    design_covariance: Array | None

    @property
    def sampling_covariance(self) -> Array:
        return self.covariance if self.design_covariance is None else self.design_covariance

    def mapped(self, rows: Array) -> "Estimate":
        columns = np.swapaxes(rows, -1, -2)
        design = None if self.design_covariance is None else rows @ self.design_covariance @ columns
        return Estimate((rows @ self.values[..., None])[..., 0], rows @ self.covariance @ columns, design)

    def part(self, entries: slice) -> "Estimate":
        design = None if self.design_covariance is None else self.design_covariance[..., entries, entries]
        return Estimate(self.values[..., entries], self.covariance[..., entries, entries], design)

    @property
    def se(self) -> Array:
        return np.sqrt(np.maximum(np.diagonal(self.sampling_covariance, axis1=-2, axis2=-1), 0))

    @classmethod
    def stacked(cls, estimates: "list[Estimate]") -> "Estimate":
        return cls(*(None if column[0] is None else np.array(column) for column in zip(*estimates, strict=True)))  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Covariance:
    fit: Fit
    design: Design | None = None
    most_items_in_full: int = MOST_ITEMS_IN_FULL

    @property
    def is_full(self) -> bool:
        return self.fit.sample.answers.items <= self.most_items_in_full

    @cached_property
    def _local(self) -> ObservedInformation | ItemwiseInformation:
        return ObservedInformation(self.fit.point) if self.is_full else ItemwiseInformation(self.fit.point)

    @cached_property
    def _jacobian(self) -> Matrix:
        """Of the local parameters in the unknowns: the vector, then any warps."""
        jacobian = self.fit.model.jacobian(self.fit.point.vector)
        if isinstance(self._local, ObservedInformation):
            return jacobian
        return sparse.hstack([sparse.csr_array(jacobian), self._local.warps[0]], format="csr")

    @cached_property
    def _hessian(self) -> Matrix:
        """Minus the objective's second derivative in all unknowns, tied DIF parameters included."""
        prior = self.fit.model.prior_curvature(self.fit.point.vector)
        if isinstance(self._local, ItemwiseInformation):
            prior = sparse.block_diag([sparse.csr_array(prior), self._local.warps[1]], format="csr")
        hessian = self._local.through(self._jacobian) + prior
        return dense(hessian) if self.is_full and hessian.shape[0] <= _MOST_DENSE / 2 else sparse.csr_array(hessian)

    @cached_property
    def active(self) -> Array:
        """The estimated parameters, less the bends that all groups' distributions share.

        With bent curves, those only choose the ability's unit. Left in, that flat direction would drain the observed
        information along each item's score, and inflate the tests more with every group.
        """
        model = self.fit.model
        return np.setdiff1d(model.estimated(self.fit.free), np.r_[model.span["bends"]], assume_unique=True)

    @cached_property
    def _free(self) -> Array:
        """The unknowns that are not held fixed."""
        return np.append(self.active, np.arange(len(self.fit.point.vector), self._jacobian.shape[1]))

    def solve(self, vectors: Array) -> Array:
        """Multiply by the covariance of the estimated parameters."""
        padded = np.concatenate([vectors, np.zeros((len(self._free) - len(vectors), *vectors.shape[1:]))])
        return self._solve(padded)[: len(vectors)]

    @cached_property
    def _solve(self) -> Solver:
        block = self._hessian[self._free][:, self._free]
        if not self.is_full or len(self.active) > _MOST_DENSE:
            return solver_of(block)
        try:
            root = np.linalg.inv(np.linalg.cholesky(dense(block)))
            covariance = root.T @ root
        except np.linalg.LinAlgError:
            covariance = positive_inverse(dense(block), self.fit.model.prior_precision.min())
        return lambda vectors: covariance @ vectors

    @cached_property
    def _unit_scores(self) -> list[tuple[Array, Matrix]]:
        """For each group, the design's units that it touches, and their summed scores."""
        assert self.design is not None
        sample = self.fit.sample
        if self.design.units is None and self.is_full and sample.people.nnz == sample.people.shape[0]:
            # People are independent, so any square root of their summed squares serves, and is far smaller.
            size, squared_weights = self.fit.model.local_size, sample.people.T @ self.design.weights**2
            squares = np.zeros((sample.groups, size, size))
            for group, rows, scores in self._local.scores():
                squares[group] += scores.T @ (scores * squared_weights[rows, None])
            values, vectors = np.linalg.eigh(squares)
            roots = np.swapaxes(vectors, 1, 2) * np.sqrt(np.maximum(values, 0))[..., None]
            return [(group * size + np.arange(size), root) for group, root in enumerate(roots)]
        by_row = sample.people.T.tocsr() @ self.design.unit_matrix()
        touched = [
            np.flatnonzero(abs(by_row[start:stop]).sum(axis=0))
            for start, stop in zip(sample.first_row[:-1], sample.first_row[1:], strict=True)
        ]
        totals: list[Matrix] = [0] * sample.groups
        for group, rows, scores in self._local.scores():
            totals[group] = totals[group] + by_row[rows][:, touched[group]].T @ scores
        return list(zip(touched, totals, strict=True))

    def _deviations(self, weights: Array) -> Array:
        """(units, columns) whose sums of squares are the design variance of weights.T @ score."""
        local = (self._jacobian @ weights).reshape(self.fit.model.groups, -1, weights.shape[1])
        deviations = np.zeros((self._units, weights.shape[1]))
        for (units, totals), group_weights in zip(self._unit_scores, local, strict=True):
            if len(units):
                deviations[units] += totals @ group_weights
        return deviations

    @cached_property
    def _units(self) -> int:
        return 0 if self.design is None else 1 + max(units.max(initial=0) for units, _ in self._unit_scores)

    def variances(self, gradients: Matrix) -> Array:
        """The sampling variance of quantities whose derivatives in the vector are the columns of `gradients`."""
        variances = []
        for part in slices(gradients.shape[1], _BATCH_ENTRIES // max(gradients.shape[0], self._units)):
            columns, weights = np.zeros((2, self._jacobian.shape[1], part.stop - part.start))
            columns[: gradients.shape[0]] = dense(gradients[:, part])
            weights[self._free] = self._solve(columns[self._free])
            variances.append((weights * columns if self.design is None else self._deviations(weights) ** 2).sum(axis=0))
        return np.maximum(np.concatenate(variances), 0)

    def _untying(self, items: range) -> list[tuple[Array, Array, Array]]:
        """For each item: its DIF positions, which of them are tied, and those columns of the inverse Hessian."""
        model, active = self.fit.model, self._free
        targets = [model.dif_positions[:, model.varying_of[item]].ravel() for item in items]
        wanted = np.concatenate(targets)
        place = np.full(self._jacobian.shape[1], -1)
        place[active] = np.arange(len(active))
        rows = dense(self._hessian[wanted])
        is_tied = place[wanted] < 0
        right = rows[:, active].T * is_tied
        right[place[wanted[~is_tied]], np.flatnonzero(~is_tied)] = 1
        solved, start, results = self._solve(right), 0, []
        for target in targets:
            own = slice(start, start := start + len(target))
            tied, through = is_tied[own], solved[:, own]
            columns = np.zeros((len(place), len(target)))
            columns[active] = through * ~tied
            if tied.any():
                # Schur's complement: what is left to learn about the tied parameters once the others may adapt.
                left = rows[own][tied][:, target[tied]] - right[:, own][:, tied].T @ through[:, tied]
                direction = np.zeros((len(place), tied.sum()))
                direction[active] = -through[:, tied]
                direction[target[tied], np.arange(tied.sum())] = 1
                columns += direction @ (
                    positive_inverse(left, model.prior_precision[target].min()) @ direction[target].T
                )
            results.append((target, tied, columns))
        return results

    @cached_property
    def item_estimates(self) -> list[Estimate]:
        """Each item's DIF in every contrast, by one Newton step from the fit with that item untied.

        For a tied item the resulting test is the efficient score test; for an untied one it is Wald's.
        """
        model, point = self.fit.model, self.fit.point
        gradient = self._jacobian.T @ point.local_gradient.ravel()
        gradient[: len(point.vector)] = point.gradient
        items, estimates = len(model.varying_of), []
        per_item = max(len(gradient), self._units) * model.dif_positions.size // items
        for part in slices(items, _BATCH_ENTRIES // per_item):
            checkpoint()
            batch = self._untying(range(items)[part])
            deviations = self._deviations(np.hstack([columns for *_, columns in batch])) if self.design else None
            start = 0
            for target, _, columns in batch:
                own = slice(start, start := start + len(target))
                design = None if deviations is None else deviations[:, own].T @ deviations[:, own]
                estimates.append(Estimate(point.vector[target] + gradient @ columns, columns[target], design))
        return estimates

    def solver_untying(self, item: int, free: Array) -> Solver:
        """An inverse Hessian for the model `free`, which is this fit's with more of `item` untied."""
        ((target, tied, columns),) = self._untying(range(item, item + 1))
        positions = self.fit.model.estimated(free)
        known = np.isin(positions, self.active)
        added = columns[:, tied]
        inner = np.linalg.inv(added[target[tied]])
        added = added[positions]

        def solve(gradient: Array) -> Array:
            step = added @ (inner @ (added.T @ gradient))
            step[known] += self.solve(gradient[known])
            return step

        return solve
