"""The information of long tests and item banks, where the full matrix would not fit in memory.

Two items' parameters are then nearly independent except through the ability scale. So each item keeps its exact block,
each group's density has a block, and a few warps of each group's scale, as further unknowns, join them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from itemlens.engines.arrays import Array, Matrix, block_diagonal
from itemlens.engines.irt.information.complete_data import (
    DAMPING,
    block_positions,
    complete_blocks,
    curvatures,
    warp_information,
)
from itemlens.engines.irt.likelihood import EStep
from itemlens.parallel import slices, thread_map


@dataclass(frozen=True, eq=False)
class ItemwiseInformation:
    point: EStep

    @cached_property
    def _complete(self) -> list[Array]:
        return complete_blocks(self.point)

    @cached_property
    def warps(self) -> tuple[Matrix, Matrix]:
        """How the local parameters best mimic each warp, (groups x local, groups x warps), and the information about
        the warps in what they cannot mimic."""
        crossed, among = warp_information(self.point)
        mimicked = np.empty_like(crossed)
        for own, blocks in zip(block_positions(self.point.likelihood.model), self._complete, strict=True):
            mimicked[:, own] = np.linalg.solve(blocks + DAMPING * np.eye(own.shape[1]), crossed[:, own])
        left = among - np.swapaxes(crossed, 1, 2) @ mimicked + DAMPING * np.eye(among.shape[1])
        return sparse.csr_array(sparse.block_diag(mimicked)), sparse.csr_array(sparse.block_diag(left))

    @cached_property
    def _blocks(self) -> list[tuple[int, slice]]:
        return self.point.likelihood.sample.blocks(1 << 15)

    def _posterior(self, group: int, rows: slice) -> Array:
        sample = self.point.likelihood.sample
        parts = [
            slice(rows.start + part.start, rows.start + part.stop) for part in slices(rows.stop - rows.start, 4096)
        ]
        return np.vstack([self.point.posterior(group, sample.indicators(part))[0] for part in parts])

    def _cell_scores(self, group: int, rows: slice, posterior: Array) -> Iterator[tuple[int, int, Array, Array]]:
        """Each cell's kind, its item's place in the kind, the rows that chose it, and their scores."""
        sample, kinds = self.point.likelihood.sample, self.point.likelihood.model.items.kinds
        place = {
            cell: (index, item, category)
            for index, kind in enumerate(kinds)
            for (item, category), cell in np.ndenumerate(kind.cells)
        }
        for cell, chose in sample.answers.take(rows).rows_by_cell():
            index, item, category = place[cell]
            yield index, item, chose, posterior[chose] @ self.point.derivatives[index][group, item, category]

    def _density_scores(self, group: int, rows: slice, posterior: Array) -> Array:
        likelihood = self.point.likelihood
        excess = posterior - self.point.prior(group, likelihood.sample.density_rows(rows)[0])[0]
        tilts = likelihood.sample.covariates[rows, :, None] * (excess @ likelihood.grid.nodes)[:, None]
        return np.hstack([excess @ likelihood.density_terms.T, tilts.reshape(len(excess), -1)])

    def through(self, jacobian: Matrix) -> Matrix:
        """The information about a vector, given the local parameters' derivatives in it."""
        model, weights = self.point.likelihood.model, self.point.likelihood.sample.weights
        *known, density = self._complete
        blocks = [curvature - squares for curvature, squares in zip(curvatures(self.point), known, strict=True)]

        def squares(block: tuple[int, slice]) -> list[Array]:
            sums = [np.zeros_like(kind[0]) for kind in blocks]
            for index, item, chose, scores in self._cell_scores(*block, self._posterior(*block)):
                sums[index][item] += scores.T @ (scores * weights[block[1]][chose, None])
            return sums

        stage = "Measuring the model's precision"
        for (group, _), sums in zip(self._blocks, thread_map(squares, self._blocks, stage), strict=True):
            for kind, added in zip(blocks, sums, strict=True):
                kind[group] += added
        local = sparse.csr_array(block_diagonal(block_positions(model), [*blocks, density], model.local_size))
        return jacobian.T @ (local @ jacobian)

    def scores(self) -> Iterator[tuple[int, slice, Matrix]]:
        """Blocks of one group's rows, with their (rows, local parameters) scores."""
        items = self.point.likelihood.model.items
        for group, rows in self._blocks:
            posterior, people, parameters, values = self._posterior(group, rows), [], [], []
            for index, item, chose, scores in self._cell_scores(group, rows, posterior):
                people.append(np.repeat(chose, scores.shape[1]))
                parameters.append(np.tile(items.kinds[index].parameters[item], len(chose)))
                values.append(scores.ravel())
            entries = np.concatenate(values), (np.concatenate(people), np.concatenate(parameters))
            by_item = sparse.csr_array(entries, shape=(len(posterior), items.size))
            by_density = sparse.csr_array(self._density_scores(group, rows, posterior))
            yield group, rows, sparse.hstack([by_item, by_density], format="csr")
