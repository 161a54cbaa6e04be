"""The marginal likelihood and its gradient, as blocked matrix products. Memory holds one block x nodes at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from itemlens.engines.arrays import Array, Matrix
from itemlens.engines.irt.items import basis_of
from itemlens.engines.irt.model import Model
from itemlens.engines.irt.quadrature import Grid
from itemlens.engines.irt.sample import Sample
from itemlens.engines.links import Response
from itemlens.parallel import slices, thread_map

_BLOCK_NODES = 1 << 17
"""Rows x nodes in a block, so that it stays in the processor's cache."""
_PIECE_WORK = 1 << 25
"""Multiplications. Less than half of this is faster done in place than handed to threads."""
_EXP_WORK = 50
_SAMPLED_ROWS = 256
_PROBES = 12
_PROBED_RANGE = 40.0
_EDGE_PEOPLE = 1e-9
_WARP_BENDS = 2
_LOG_RANGE = 300.0
"""Keeps products of chances clear of the denormal numbers, which are many times slower."""


def _lowered(logs: Array) -> Array:
    """Take each row's maximum off it, and return that. It is slow, and only long tests need it."""
    top = logs.max(axis=1)
    logs -= top[:, None]
    return top


def _exponentiated(logs: Array) -> Array:
    """Exponentiate in place, and return each row's sum."""
    return np.exp(logs.clip(-_LOG_RANGE, _LOG_RANGE, out=logs), out=logs) @ np.ones(logs.shape[1])


def normalise(marks: Matrix, table: Array, weights: Array | float = 1.0) -> tuple[Array, Array]:
    """exp(marks @ table) with each row scaled to sum to its weight, and the log of each row's sum before that."""
    chances = marks @ table
    top = np.zeros(1)
    if np.abs(chances[::_SAMPLED_ROWS].max(axis=1)).max() > _LOG_RANGE / 3:
        top = _lowered(chances)
    total = _exponentiated(chances)
    if np.abs(log_total := np.log(total)).max() > _LOG_RANGE - 50:
        top = _lowered(chances := marks @ table)
        log_total = np.log(total := _exponentiated(chances))
    chances *= (weights / total)[:, None]
    return chances, top + log_total


@dataclass(frozen=True, eq=False)
class Likelihood:
    model: Model
    sample: Sample
    grid: Grid

    @cached_property
    def basis(self) -> Array:
        return self.model.items.basis(self.grid.nodes)

    @cached_property
    def density_terms(self) -> Array:
        return self.model.density_terms(self.grid.nodes)

    def _warp_curves(self, ability: Array) -> Array:
        return basis_of(ability, max(self.model.items.bends, _WARP_BENDS * (ability.shape[1] == 1)))

    @cached_property
    def warp_curves(self) -> Array:
        return self._warp_curves(self.grid.nodes)

    @cached_property
    def slopes(self) -> list[Array]:
        """The derivatives in each factor, (factors, rows, nodes), of `basis`, `density_terms` and `warp_curves`."""
        nodes, factors = self.grid.nodes, self.model.items.factors
        nudged = (nodes + 1e-6 * np.eye(factors)[:, None]).reshape(-1, factors)
        pairs = (
            (self.model.items.basis(nudged), self.basis),
            (self.model.density_terms(nudged), self.density_terms),
            (self._warp_curves(nudged), self.warp_curves),
        )
        return [(np.swapaxes(moved.reshape(len(here), factors, -1), 0, 1) - here) / 1e-6 for moved, here in pairs]

    @property
    def cells(self) -> int:
        return len(self.sample.answers.points)

    @cached_property
    def pieces(self) -> list[list[tuple[int, slice]]]:
        """Blocks of rows, in the lots that threads take."""
        answers, nodes, rows = self.sample.answers, len(self.grid.nodes), len(self.sample.weights)
        # The people of a smaller block are more alike, and need fewer nodes.
        size = min(_BLOCK_NODES // nodes, max(-(-rows // 8), 600))
        blocks = self.sample.blocks(max(size, 128, 2 * self.cells * answers.is_sparse))
        work = rows * nodes * (answers.marks_a_person + _EXP_WORK) / _PIECE_WORK
        count = 1 if work < 0.5 else 2 * round(np.sqrt(work))
        return [blocks[part] for part in slices(len(blocks), -(-len(blocks) // count))]

    def density_table(self, local: Array) -> Array:
        """(groups, 1 + covariates, nodes): the unnormalised log density, and each covariate's tilt of it."""
        model = self.model
        own, tilts = np.split(local[:, model.items.size :], [model.density_size], axis=1)
        tilt = tilts.reshape(len(local), model.covariates, model.items.factors) @ self.grid.nodes.T
        return np.concatenate([(own @ self.density_terms + self.grid.log_weights)[:, None], tilt], axis=1)

    def at(self, vector: Array) -> "EStep":
        local = self.model.local(vector)
        responses = [kind.respond(local, self.basis) for kind in self.model.items.kinds]
        table = np.empty((len(local), self.sample.to_cells.shape[1], len(self.grid.nodes)))
        for kind, response in zip(self.model.items.kinds, responses, strict=True):
            table[:, kind.cells] = response.log_p
        table[:, self.cells :] = self.density_table(local)
        return EStep(self, vector, local, responses, table)


@dataclass(frozen=True, eq=False)
class EStep:
    """The likelihood at one vector of parameters."""

    likelihood: Likelihood
    vector: Array
    local: Array
    responses: list[Response]
    table: Array
    """(groups, cells and density cells, nodes) log probabilities."""

    @cached_property
    def _by_indicator(self) -> list[Array]:
        return [self.likelihood.sample.to_cells @ table for table in self.table]

    def posterior(self, group: int, marks: Matrix, weights: Array | float = 1.0) -> tuple[Array, Array]:
        return normalise(marks, self._by_indicator[group], weights)

    def block_posterior(self, group: int, marks: Matrix, weights: Array | float = 1.0) -> tuple[slice, Array, Array]:
        """As `posterior`, for people of similar scores, and only at the run of nodes where they can be.

        A few of them suggest the run. If anyone turns out to reach its ends, all nodes are used.
        """
        table, nodes = self._by_indicator[group], self.table.shape[2]
        if self.likelihood.model.items.factors == 1 and marks.shape[0] >= 40 * _PROBES and not sparse.issparse(marks):
            probes = marks[:: (len(marks) - 1) // _PROBES] @ table
            tops = probes.max(axis=1, keepdims=True)
            low, high = np.flatnonzero((probes > tops - _PROBED_RANGE).any(axis=0))[[0, -1]].tolist()
            near = slice(max(low - 1, 0), min(high + 2, nodes))
            if near.stop - near.start < 0.8 * nodes:
                posterior, log_joint = normalise(marks, table[:, near], weights)
                cut_ends = [0] * (near.start > 0) + [-1] * (near.stop < nodes)
                if posterior[:, cut_ends].sum() < _EDGE_PEOPLE:
                    return near, posterior, log_joint
        return slice(0, nodes), *normalise(marks, table, weights)

    @cached_property
    def _plain_priors(self) -> tuple[Array, Array]:
        return normalise(np.eye(len(self.table)), self.table[:, -1])

    def prior(self, group: int, density_rows: Array) -> tuple[Array, Array]:
        if not self.likelihood.model.covariates:
            return self._plain_priors[0][group, None], self._plain_priors[1][group, None]
        return normalise(density_rows, self.table[group, self.likelihood.cells :])

    def posteriors(self) -> Iterator[tuple[int, slice, Array]]:
        for piece in self.likelihood.pieces:
            for group, rows in piece:
                yield group, rows, self.posterior(group, self.likelihood.sample.indicators(rows))[0]

    def posterior_means(self, values: Array) -> Array:
        """Each person's posterior mean of (nodes, columns) values."""
        return self.likelihood.sample.people @ np.vstack([posterior @ values for *_, posterior in self.posteriors()])

    @cached_property
    def all_posteriors(self) -> Array:
        """(rows, nodes)"""
        return np.vstack([posterior for *_, posterior in self.posteriors()])

    def means_without(self, item: int, values: Array) -> Array:
        """As `posterior_means`, but as if nobody had answered one item."""
        sample, sums = self.likelihood.sample, []
        category, with_total = sample.answers.category(item), np.column_stack([np.ones(len(values)), values])
        for group, rows in sample.blocks(1 << 14):
            log_p = np.maximum(self.table[group, sample.answers.cells_of(item)], -_LOG_RANGE)
            undo = np.vstack([np.exp(-log_p), np.ones(len(values))])
            sums.append((self.all_posteriors[rows] * undo[category[rows]]) @ with_total)
        stacked = np.vstack(sums)
        return sample.people @ (stacked[:, 1:] / stacked[:, :1])

    def _expect(self, piece: list[tuple[int, slice]]) -> list[tuple[int, slice, float, Array, Array]]:
        sample, sums = self.likelihood.sample, []
        for group, rows in piece:
            marks, weights = sample.indicators(rows), sample.weights[rows]
            near, posterior, log_joint = self.block_posterior(group, marks, weights)
            density_rows, density_weights = sample.density_rows(rows)
            prior, log_total = self.prior(group, density_rows)
            value = weights @ log_joint - density_weights @ log_total
            sums.append((group, near, value, marks.T @ posterior, (density_rows.T * density_weights) @ prior))
        return sums

    @cached_property
    def _expected(self) -> tuple[float, Array, Array]:
        sample = self.likelihood.sample
        value, prior_counts = 0.0, np.zeros_like(self.table[:, self.likelihood.cells :])
        by_indicator = np.zeros((sample.groups, sample.to_cells.shape[0], self.table.shape[2]))
        for sums in thread_map(self._expect, self.likelihood.pieces):
            for group, near, block_value, block_counts, block_prior in sums:
                value += block_value
                by_indicator[group, :, near] += block_counts
                prior_counts[group] += block_prior
        return value, np.stack([sample.from_cells @ counts for counts in by_indicator]), prior_counts

    @property
    def log_likelihood(self) -> float:
        return self._expected[0]

    @property
    def counts(self) -> Array:
        """Expected numbers of people, laid out like `table`."""
        return self._expected[1]

    @cached_property
    def densities(self) -> Array:
        """(groups, nodes): each group's ability distribution, averaged over its covariates."""
        if self.likelihood.model.covariates:
            return self._expected[2][:, 0] / self.likelihood.sample.group_weights[:, None]
        return self._plain_priors[0]

    @cached_property
    def _log_prior(self) -> tuple[float, Array]:
        return self.likelihood.model.log_prior(self.vector)

    @property
    def objective(self) -> float:
        """The log-likelihood plus the log prior."""
        return self.log_likelihood + self._log_prior[0]

    @cached_property
    def local_gradient(self) -> Array:
        likelihood, gradient = self.likelihood, np.empty_like(self.local)
        for kind, response in zip(likelihood.model.items.kinds, self.responses, strict=True):
            gradient[:, kind.parameters] = kind.gradient(response, likelihood.basis, self.counts[:, kind.cells])
        excess = self.counts[:, likelihood.cells :] - self._expected[2]
        tilts = (excess[:, 1:] @ likelihood.grid.nodes).reshape(len(excess), -1)
        gradient[:, likelihood.model.items.size :] = np.hstack([excess[:, 0] @ likelihood.density_terms.T, tilts])
        return gradient

    @cached_property
    def gradient(self) -> Array:
        """The objective's, in the vector."""
        return self.likelihood.model.pull_back(self.vector, self.local_gradient) + self._log_prior[1]

    @cached_property
    def derivatives(self) -> list[Array]:
        kinds = self.likelihood.model.items.kinds
        return [kind.derivatives(at, self.likelihood.basis) for kind, at in zip(kinds, self.responses, strict=True)]

    def score_squares(self) -> list[Array]:
        """For each kind, (groups, items, parameters, parameters): the squared scores were abilities known."""
        squares = []
        for kind, derivatives in zip(self.likelihood.model.items.kinds, self.derivatives, strict=True):
            flat = derivatives.reshape(*derivatives.shape[:2], -1, derivatives.shape[-1])
            counts = self.counts[:, kind.cells].reshape(*flat.shape[:3], 1)
            squares.append(np.swapaxes(flat * counts, -1, -2) @ flat)
        return squares
