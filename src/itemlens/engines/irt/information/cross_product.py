"""The cross-product information: the sum over people of score score'.

It estimates the same matrix as the observed information, for a small part of the cost where there are nuisance factors.
It needs many people for each parameter, since fitting P parameters to N people shrinks it by about 1 - P / N.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from itemlens.engines.arrays import Array, Matrix
from itemlens.engines.irt.information.casewise import scores_by_block
from itemlens.engines.irt.information.complete_data import curvatures
from itemlens.engines.irt.information.observed import group_products, through_blocks, weighted_squares
from itemlens.engines.irt.likelihood import EStep

_FEWEST_A_PARAMETER = 8
"""People in each group."""


@dataclass(frozen=True, eq=False)
class CrossProductInformation:
    point: EStep

    @staticmethod
    def serves_for(point: EStep) -> bool:
        model = point.likelihood.model
        has_nuisance = bool(model.items.habits or model.items.testlets)
        return has_nuisance and point.likelihood.sample.group_weights.min() >= _FEWEST_A_PARAMETER * model.local_size

    @cached_property
    def _blocks(self) -> Array:
        """(groups, local, local)"""
        sample = self.point.likelihood.sample
        size = self.point.likelihood.model.local_size
        blocks = np.zeros((sample.groups, size, size))
        for group, rows, scores in self.scores():
            blocks[group] += weighted_squares(scores, sample.weights[rows])
        return blocks / (1 - size / sample.weights.sum())

    def through(self, jacobian: Matrix) -> Matrix:
        """The information about a vector, given the local parameters' derivatives in it."""
        return through_blocks(self._blocks, jacobian)

    @cached_property
    def _with_observed_items(self) -> Array:
        """With each item's own block as Louis' identity gives it. That counts a category that nobody chose."""
        blocks = self._blocks.copy()
        for (curves, response, counts), curvature in zip(self.point.by_kind(), curvatures(self.point), strict=True):
            own = curves.kind.parameters
            blocks[:, own[:, :, None], own[:, None, :]] += curvature - curves.score_squares(response, counts)
        return blocks

    def times_other_estimate(self, local: Array) -> Array:
        """Another estimate of the information, times (groups x local parameters, columns)."""
        return group_products(self._with_observed_items, local)

    def of_group(self, group: int) -> tuple[Matrix, Matrix]:
        """The information about one group's local parameters, and the other estimate of it."""
        return self._blocks[group], self._with_observed_items[group]

    def scores(self) -> Iterator[tuple[int, slice, Matrix]]:
        """Blocks of one group's rows, with their (rows, local parameters) scores."""
        return scores_by_block(self.point)
