"""What a person's other answers say of their ability, and of their answer to one item."""

from dataclasses import dataclass

import numpy as np

from itemlens.engines.arrays import Array
from itemlens.engines.irt.likelihood import EStep
from itemlens.engines.irt.posterior import LOG_RANGE, Posterior


@dataclass(frozen=True, eq=False)
class HeldOut:
    point: EStep
    posteriors: list[tuple[int, slice, Posterior]]

    @classmethod
    def of(cls, point: EStep) -> "HeldOut":
        return cls(point, list(point.posteriors()))

    def _log_p(self, item: int) -> Array:
        """(groups, categories, the item's points)"""
        kind, place = self.point.likelihood.model.items.place_of[item]
        return self.point.responses[kind].log_p[:, place]

    def _at_points(self, item: int, values: Array) -> Array:
        """Rows for each node of a grid, repeated for each of the item's points that lies at that node."""
        return values.repeat(self._log_p(item).shape[-1] // len(values), axis=0)

    def _means(self, item: int, values: Array) -> Array:
        """Each person's mean of (the item's points, columns) values, under posterior / P(their answer to the item)."""
        sample = self.point.likelihood.sample
        testlet = self.point.likelihood.model.items.testlet_of[item]
        category = sample.answers.category(item)
        with_total = np.column_stack([np.ones(len(values)), values])
        inverse = np.exp(-np.maximum(self._log_p(item), -LOG_RANGE))
        sums = []
        for group, rows, posterior in self.posteriors:
            undo = np.vstack([inverse[group], np.ones(len(values))])  # the last is for no answer
            sums.append((posterior.at_points(testlet) * undo[category[rows]]) @ with_total)
        stacked = np.vstack(sums)
        return sample.people @ (stacked[:, 1:] / stacked[:, :1])

    def latent_means(self, item: int | None, values: Array) -> Array:
        """Each person's posterior mean of (nodes, columns) values, had nobody answered `item` or the rest of its
        testlet, whose answers would tell of more than ability."""
        testlet = -1 if item is None else self.point.likelihood.model.items.testlet_of[item]
        if item is not None and testlet < 0:
            return self._means(item, values)
        sums = []
        for *_, posterior in self.posteriors:
            chances = posterior.chances
            if testlet >= 0:
                chances = chances / posterior.testlets[testlet].marginal[posterior.testlets[testlet].patterns.of_row]
            sums.append(chances @ values / chances.sum(axis=1, keepdims=True))
        return self.point.likelihood.sample.people @ np.vstack(sums)

    def fair_chances(self, item: int) -> tuple[Array, Array]:
        """Each person's chance of each category were the item fair, and their mean on each target, both from their
        other answers. A fair item has the groups' curves averaged over the people at each node."""
        point = self.point
        people = point.likelihood.sample.group_weights[:, None] * point.densities + 1e-300
        shares = self._at_points(item, (people / people.sum(axis=0)).T)
        fair = np.einsum("gcn,ng->nc", np.exp(self._log_p(item)), shares)
        means = self._means(item, np.hstack([fair, self._at_points(item, point.likelihood.grid.nodes)]))
        return means[:, : fair.shape[1]], means[:, fair.shape[1] :]
