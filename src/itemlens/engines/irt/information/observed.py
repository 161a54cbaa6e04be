"""The observed information about each group's local parameters, and each row's score for them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from itemlens.engines.arrays import Array, Matrix, assembled, dense, spread_over
from itemlens.engines.irt.information.complete_data import curvatures
from itemlens.engines.irt.likelihood import EStep
from itemlens.parallel import slices, thread_map

MOST_ITEMS_IN_FULL = 120
_SCRATCH = 1 << 19
_NEGLIGIBLE = 1e-10
_FAINTEST_SHAPE = 1e-12
"""Leaving out fainter ones moves a standard error by less than a millionth of itself."""


def positive_inverse(matrix: Array, floor: float) -> Array:
    """The inverse of a symmetric matrix that should have no eigenvalue below `floor`.

    Observed information can dip below zero in a direction that the data barely see; its size still says how flat
    the likelihood is there.
    """
    values, vectors = np.linalg.eigh(matrix)
    return (vectors / np.maximum(np.abs(values), floor)) @ vectors.T


@dataclass(frozen=True, eq=False)
class _Derivatives:
    """The derivative of each indicator's log weight in each local parameter: a sparse matrix at every node."""

    indicator: Array
    parameter: Array
    values: Array
    """(entries, nodes), with entries in order of parameter."""
    shape: tuple[int, int]

    @cached_property
    def _by_parameter(self) -> sparse.csr_array:
        return spread_over(self.parameter, 1.0, self.shape[1]).T.tocsr()

    def means(self, marks: Array, nodes: Array, posterior: Array) -> Array:
        """(rows, parameters): the posterior mean of each row's complete-data score."""
        values = self.values[:, nodes]
        parts = [
            self._by_parameter @ ((values @ posterior[part].T) * marks[part].T[self.indicator])
            for part in slices(len(marks), max(_SCRATCH // 4 // len(self.values), 64))
        ]
        return np.hstack(parts).T

    def squares(self, products: Array) -> Array:
        """The sum over nodes of D' products D, for (nodes, indicators, indicators) products."""
        indicators, parameters = self.shape
        total = np.zeros((parameters, parameters))
        for part in slices(len(products), 8 * _SCRATCH // (indicators * parameters)):
            node = np.arange(part.stop - part.start)[:, None]
            values, rows = self.values[:, part].T.ravel(), (node * indicators + self.indicator).ravel()
            size = (len(node) * parameters, len(node) * indicators)
            ends = np.append(0, (node * len(self.values) + self._by_parameter.indptr[1:]).ravel())
            half = sparse.csr_array((values, rows, ends), size) @ products[part].reshape(-1, indicators)
            half = half.reshape(len(node), parameters, indicators).transpose(0, 2, 1).reshape(-1, parameters)
            columns = np.tile(self.parameter, len(node))
            total += sparse.coo_array((values, (columns, rows)), (parameters, size[1])) @ half
        return total


def _where_it_matters(near: slice, posterior: Array) -> tuple[Array, Array]:
    """The nodes at which anyone's posterior is not negligible, and the posteriors there."""
    matters = np.flatnonzero(np.ones(len(posterior)) @ posterior > _NEGLIGIBLE)
    return near.start + matters, posterior[:, matters]


def _products(marks: Array, nodes: Array, near: Array, total: Array) -> None:
    """Add marks' diag(weighted posterior at the node) marks to `total`, for each of some nodes."""
    rows, width = marks.shape
    if width * 4 < len(nodes):
        first, second = np.triu_indices(width)
        place = np.empty((width, width), np.intp)
        place[first, second] = place[second, first] = np.arange(len(first))
        for part in slices(rows, 16 * _SCRATCH // len(first)):
            pairs = marks[part, first] * marks[part, second]
            for some in slices(len(nodes), 4 * _SCRATCH // width**2):
                total[nodes[some]] += (near[part, some].T @ pairs).take(place, axis=1)
        return
    # People of similar scores have similar posteriors, which a few shapes span; that is several times fewer products.
    sizes, shapes = np.linalg.eigh(near.T @ near)
    shapes = shapes[:, sizes > _FAINTEST_SHAPE * sizes.max(initial=0)]
    across, amounts = np.ascontiguousarray(marks.T), shapes.T @ near.T
    by_shape = np.empty((len(amounts), width * width))
    for part in slices(len(amounts), _SCRATCH // 4 // marks.size):
        by_shape[part] = ((across * amounts[part, None, :]).reshape(-1, rows) @ marks).reshape(-1, width * width)
    total[nodes] += (shapes @ by_shape).reshape(-1, width, width)


@dataclass(frozen=True, eq=False)
class ObservedInformation:
    """Louis' identity: the information were abilities known, less the posterior variance of the score."""

    point: EStep

    @cached_property
    def _derivatives(self) -> list[tuple[_Derivatives, _Derivatives]]:
        """For each group, those of the joint density of answers and ability, and those of ability alone."""
        likelihood, model = self.point.likelihood, self.point.likelihood.model
        factors, size = model.items.factors, model.local_size
        density_cell = np.repeat(np.arange(1 + model.covariates), [model.density_size] + [factors] * model.covariates)
        density_parameter = np.arange(model.items.size, size)
        density_values = np.vstack([likelihood.density_terms] + [likelihood.grid.nodes.T] * model.covariates)
        prior = _Derivatives(density_cell, density_parameter, density_values, (1 + model.covariates, size))
        grids = [np.broadcast_arrays(k.cells[:, :, None], k.parameters[:, None, :]) for k in model.items.kinds]
        cell = np.concatenate([cells.ravel() for cells, _ in grids] + [likelihood.cells + density_cell])
        parameter = np.concatenate([parameters.ravel() for _, parameters in grids] + [density_parameter])
        links = likelihood.sample.from_cells[cell]
        (source, indicator), indicators = links.nonzero(), links.shape[1]
        keys, entry = np.unique(parameter[source] * indicators + indicator, return_inverse=True)
        merge = assembled(links[source, indicator], entry, source, (len(keys), len(cell)))
        pairs = []
        for group in range(model.groups):
            values = [np.swapaxes(d[group], -1, -2).reshape(-1, d.shape[-2]) for d in self.point.derivatives]
            merged = merge @ np.vstack([*values, density_values])
            pairs.append((_Derivatives(keys % indicators, keys // indicators, merged, (indicators, size)), prior))
        return pairs

    def _sides(self, group: int, rows: slice) -> list[tuple[_Derivatives, Array, Array, Array, Array]]:
        sample = self.point.likelihood.sample
        marks, (density_rows, density_weights) = dense(sample.indicators(rows)), sample.density_rows(rows)
        joint, prior = self._derivatives[group]
        return [
            (joint, marks, sample.weights[rows], *_where_it_matters(*self.point.block_posterior(group, marks)[:2])),
            (
                prior,
                density_rows,
                density_weights,
                *_where_it_matters(slice(0, None), self.point.prior(group, density_rows)[0]),
            ),
        ]

    @property
    def _pieces(self) -> list[list[tuple[int, slice]]]:
        """Over many nodes, each block and each piece has a great fixed cost, so both are fewer."""
        likelihood = self.point.likelihood
        if likelihood.model.items.factors < 3:
            return likelihood.pieces
        blocks = likelihood.sample.blocks(8 * _SCRATCH // len(likelihood.grid.nodes))
        return [blocks[part] for part in slices(len(blocks), -(-len(blocks) // (2 * round(len(blocks) ** 0.25))))]

    def _missing(self, piece: list[tuple[int, slice]]) -> list[tuple[int, Array]]:
        nodes, losses = self.point.table.shape[2], []
        for group in sorted({group for group, _ in piece}):
            products = [np.zeros((nodes, side.shape[0], side.shape[0])) for side in self._derivatives[group]]
            loss: Array | float = 0.0
            for rows in [rows for owner, rows in piece if owner == group]:
                for sign, total, side in zip((1, -1), products, self._sides(group, rows), strict=True):
                    derivatives, marks, weights, near, posterior = side
                    _products(marks, near, posterior * weights[:, None], total)
                    loss = loss - sign * _weighted_squares(derivatives.means(marks, near, posterior), weights)
            joint, prior = self._derivatives[group]
            losses.append((group, loss + joint.squares(products[0]) - prior.squares(products[1])))
        return losses

    @cached_property
    def _blocks(self) -> Array:
        """(groups, local, local)"""
        model = self.point.likelihood.model
        blocks = np.zeros((model.groups, model.local_size, model.local_size))
        for kind, curvature in zip(model.items.kinds, curvatures(self.point), strict=True):
            blocks[:, kind.parameters[:, :, None], kind.parameters[:, None, :]] = curvature
        assert self._derivatives  # built once, before the threads need it
        for losses in thread_map(self._missing, self._pieces, "Measuring the model's precision"):
            for group, loss in losses:
                blocks[group] -= loss
        return (blocks + np.swapaxes(blocks, 1, 2)) / 2

    def through(self, jacobian: Matrix) -> Matrix:
        """The information about a vector, given the local parameters' derivatives in it."""
        groups, size, _ = self._blocks.shape
        if not sparse.issparse(jacobian):
            return jacobian.T @ np.vstack(self._blocks @ jacobian.reshape(groups, size, -1))
        local = sparse.bsr_array((self._blocks, np.arange(groups), np.arange(groups + 1))).tocsr()
        return jacobian.T.tocsr() @ (local @ jacobian)

    def scores(self) -> Iterator[tuple[int, slice, Matrix]]:
        """Blocks of one group's rows, with their (rows, local parameters) scores."""

        def of_piece(piece: list[tuple[int, slice]]) -> list[tuple[int, slice, Matrix]]:
            blocks = []
            for group, rows in piece:
                joint, prior = (d.means(marks, *posterior) for d, marks, _, *posterior in self._sides(group, rows))
                blocks.append((group, rows, joint - prior))
            return blocks

        for blocks in thread_map(of_piece, self.point.likelihood.pieces):
            yield from blocks


def _weighted_squares(scores: Array, weights: Array) -> Array:
    scaled = scores * np.sqrt(weights)[:, None]
    return scaled.T @ scaled
