"""The marginal likelihood and its gradient, as blocked matrix products. Memory holds one block x nodes at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from itemlens.engines.arrays import Array, Matrix, block_diagonal
from itemlens.engines.irt.grid import Grid
from itemlens.engines.irt.model import Model
from itemlens.engines.irt.sample import Sample
from itemlens.engines.links import Response
from itemlens.parallel import slices, thread_map

_BLOCK_NODES = 1 << 17
"""Rows x nodes in a block, so that it stays in the processor's cache."""
_PIECE_NODES = 1 << 19
"""Rows x nodes handed to a thread at once. Less work than this is faster done in place."""
_LOG_RANGE = 300.0
"""Keeps products of chances clear of the denormal numbers, which are many times slower."""


def normalise(marks: Matrix, table: Array, weights: Array | float = 1.0) -> tuple[Array, Array]:
    """exp(marks @ table) with each row scaled to sum to its weight, and the log of each row's sum before that."""
    for is_careful in (False, True):  # finding each row's maximum is slow, and only very long tests need it
        chances = marks @ table
        top = chances.max(axis=1) if is_careful else np.zeros(1)
        if is_careful:
            chances -= top[:, None]
        np.exp(np.clip(chances, -_LOG_RANGE, _LOG_RANGE, out=chances), out=chances)
        total = chances @ np.ones(chances.shape[1])
        log_total = np.log(total)
        if np.abs(log_total).max() < _LOG_RANGE - 50:
            break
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

    @property
    def cells(self) -> int:
        return len(self.sample.answers.points)

    @cached_property
    def pieces(self) -> list[list[tuple[int, slice]]]:
        nodes, rows = len(self.grid.nodes), len(self.sample.weights)
        blocks = self.sample.blocks(max(_BLOCK_NODES // nodes, 128, 2 * self.cells * self.sample.answers.is_sparse))
        return [blocks[part] for part in slices(len(blocks), int(np.ceil(len(blocks) * _PIECE_NODES / nodes / rows)))]

    def density_table(self, local: Array) -> Array:
        """(groups, 1 + covariates, nodes): the unnormalised log density, and each covariate's tilt of it."""
        model = self.model
        own, tilts = np.split(local[:, model.items.size :], [model.density_size], axis=1)
        tilt = tilts.reshape(len(local), model.covariates, model.items.factors) @ self.grid.nodes.T
        return np.concatenate([(own @ self.density_terms + self.grid.log_weights)[:, None], tilt], axis=1)

    def at(self, vector: Array) -> "Point":
        local = self.model.local(vector)
        responses = [kind.respond(local, self.basis) for kind in self.model.items.kinds]
        table = np.empty((len(local), self.sample.to_cells.shape[1], len(self.grid.nodes)))
        for kind, response in zip(self.model.items.kinds, responses, strict=True):
            table[:, kind.cells] = response.log_p
        table[:, self.cells :] = self.density_table(local)
        return Point(self, vector, local, responses, table)


@dataclass(frozen=True, eq=False)
class Point:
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

    def prior(self, group: int, density_rows: Array) -> tuple[Array, Array]:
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
            undo = np.vstack([np.exp(-self.table[group, sample.answers.cells_of(item)]), np.ones(len(values))])
            sums.append((self.all_posteriors[rows] * undo[category[rows]]) @ with_total)
        stacked = np.vstack(sums)
        return sample.people @ (stacked[:, 1:] / stacked[:, :1])

    def _expect(self, piece: list[tuple[int, slice]]) -> list[tuple[int, float, Array, Array]]:
        sample, sums = self.likelihood.sample, []
        for group, rows in piece:
            marks, weights = sample.indicators(rows), sample.weights[rows]
            posterior, log_joint = self.posterior(group, marks, weights)
            density_rows, density_weights = sample.density_rows(rows)
            prior, log_total = self.prior(group, density_rows)
            value = weights @ log_joint - density_weights @ log_total
            sums.append((group, value, marks.T @ posterior, (density_rows.T * density_weights) @ prior))
        return sums

    @cached_property
    def _expected(self) -> tuple[float, Array, Array]:
        sample = self.likelihood.sample
        value, prior_counts = 0.0, np.zeros_like(self.table[:, self.likelihood.cells :])
        by_indicator = np.zeros((sample.groups, sample.to_cells.shape[0], self.table.shape[2]))
        for sums in thread_map(self._expect, self.likelihood.pieces):
            for group, block_value, block_counts, block_prior in sums:
                value += block_value
                by_indicator[group] += block_counts
                prior_counts[group] += block_prior
        return value, np.stack([sample.from_cells @ counts for counts in by_indicator]), prior_counts

    @property
    def log_likelihood(self) -> float:
        return self._expected[0]

    @property
    def counts(self) -> Array:
        """Expected numbers of people, laid out like `table`."""
        return self._expected[1]

    @property
    def densities(self) -> Array:
        """(groups, nodes): each group's ability distribution, averaged over its covariates."""
        if self.likelihood.model.covariates:
            return self._expected[2][:, 0] / self.likelihood.sample.group_weights[:, None]
        return normalise(np.eye(len(self.table)), self.table[:, -1])[0]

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

    def pulled_back(self, local_gradient: Array) -> Array:
        """The objective's gradient in the vector, given the log-likelihood's in the local parameters."""
        return self.likelihood.model.pull_back(self.vector, local_gradient) + self._log_prior[1]

    @cached_property
    def gradient(self) -> Array:
        return self.pulled_back(self.local_gradient)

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

    def complete_information(self) -> sparse.csr_array:
        """Roughly the information about all local parameters were abilities known. It scales the optimiser's steps."""
        likelihood, model, sample = self.likelihood, self.likelihood.model, self.likelihood.sample
        factors, size = model.items.factors, model.density_size
        terms = np.concatenate([np.arange(size), np.tile(np.arange(factors), model.covariates)])
        columns = np.repeat(np.arange(1 + model.covariates), [size] + [factors] * model.covariates)
        rows = (
            np.column_stack([np.ones(len(sample.weights)), sample.covariates]) if model.covariates else np.ones((1, 1))
        )
        products = (rows.T @ rows / len(rows))[np.ix_(columns, columns)]
        centred = likelihood.density_terms[terms] - (self.densities @ likelihood.density_terms[terms].T)[..., None]
        covariances = (centred * self.densities[:, None]) @ np.swapaxes(centred, 1, 2)
        density = covariances * products * sample.group_weights[:, None, None]
        positions = [kind.parameters for kind in model.items.kinds] + [model.items.size + np.arange(len(terms))[None]]
        return block_diagonal(positions, [*self.score_squares(), density[:, None]], model.local_size)
