"""A fitted item response model, read by the groups that users name.

The engine's groups are the labels of a grouping variable, or knots along a quantity. `FittedModel` speaks of labels.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, dense
from itemlens.engines.irt.estimate import Fit
from itemlens.engines.irt.information.covariance import Covariance
from itemlens.engines.irt.information.observed import MOST_ITEMS_IN_FULL
from itemlens.models.spec import weight_factors

RUNAWAY_SLOPE = 10.0


@dataclass(frozen=True, eq=False)
class FittedModel:
    responses: Responses
    fit: Fit
    most_items_in_full: int = MOST_ITEMS_IN_FULL
    """With more items, the covariance joins them only through the ability scale."""

    @cached_property
    def covariance(self) -> Covariance:
        """The joint covariance of all parameters, under the sampling design."""
        design = self.responses.design
        scaled = design and design.scaled(weight_factors(self.responses))
        return Covariance(self.fit, scaled, self.most_items_in_full)

    @property
    def runaway_items(self) -> Array:
        """(items,) true where a slope grows without bound."""
        slopes = self.fit.model.items.slopes(self.fit.point.local)
        return np.abs(slopes).max(axis=(0, 2)) > RUNAWAY_SLOPE

    @cached_property
    def mixing(self) -> Array:
        """(labels, engine groups): each label is one group, or the people on one side of a quantity's mean."""
        grouping = self.responses.grouping
        if grouping.values is None:
            return np.eye(len(grouping.labels))
        at_knots = dense(grouping.indicator.T.multiply(self.responses.weights) @ grouping.support[0])
        return at_knots / at_knots.sum(axis=1, keepdims=True)

    @cached_property
    def densities(self) -> Array:
        """(labels, nodes): each label's ability distribution."""
        return self.mixing @ self.fit.point.densities

    @cached_property
    def parameters(self) -> Array:
        """(labels, item parameters)"""
        return self.parameters_with(self.fit.point.vector[self.fit.model.dif_positions])

    def parameters_with(self, dif: Array) -> Array:
        """(labels, item parameters) at other (comparisons, varying) DIF values. The people's average curve is kept."""
        model = self.fit.model
        vector = self.fit.point.vector
        shares = self.fit.sample.group_weights / self.fit.sample.group_weights.sum()
        average_change = shares @ model.contrasts @ (dif - vector[model.dif_positions])
        parameters = np.tile(vector[model.item_column], (len(self.responses.grouping.labels), 1))
        parameters[:, model.varying] += self.responses.grouping.contrasts @ dif - average_change
        return parameters

    @cached_property
    def fair_probabilities(self) -> Array:
        """(cells, nodes): the groups' curves averaged over the people at each ability."""
        point = self.fit.point
        people = self.fit.sample.group_weights[:, None] * point.densities + 1e-300
        probabilities = np.exp(point.table[:, : point.likelihood.cells])
        return (probabilities * (people / people.sum(axis=0))[:, None]).sum(axis=0)

    def direction(self, items: Array | slice = slice(None)) -> Array:
        """The mix of target factors that some items measure, as a unit vector."""
        slopes = self.fit.model.items.slopes(self.parameters.mean(axis=0))
        weights = (np.abs(slopes[items]).sum(axis=0) + 1e-9) * self.fit.model.is_target
        return weights / np.linalg.norm(weights)

    def through_items(self, by_parameter: Array) -> Array:
        """A derivative in the (labels, item parameters), as a derivative in the model's vector."""
        model = self.fit.model
        gradient = np.bincount(model.item_column, by_parameter.sum(axis=0), minlength=len(model.prior_mean))
        gradient[model.dif_positions] = self.responses.grouping.contrasts.T @ by_parameter[:, model.varying]
        return gradient

    def through_densities(self, values: Array) -> Array:
        """The derivative, in the model's vector, of the sum over labels of the mean of (labels, nodes) values.

        For a log-linear density, the derivative of E[v] in the coefficient of a term t is Cov(v, t).
        """
        point = self.fit.point
        model = self.fit.model
        by_group = self.mixing.T @ values
        centred = by_group - (point.densities * by_group).sum(axis=1, keepdims=True)
        density = slice(model.items.size, model.items.size + model.density_size)
        local = np.zeros_like(point.local)
        local[:, density] = (point.densities * centred) @ point.likelihood.density_terms.T
        return model.pull_back(point.vector, local)
