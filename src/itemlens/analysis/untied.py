"""The item response model with the flagged items untied, from which consequences and curves are read."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from itemlens.analysis.outcomes import Contrast, MethodOutcome
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array
from itemlens.engines.irt.estimate import Fit
from itemlens.engines.irt.information.covariance import Covariance
from itemlens.models.gross_dif import gross_dif
from itemlens.models.spec import converged, label_densities, label_mixing, label_parameters


def flagged_mask(outcome: MethodOutcome, contrast: Contrast) -> Array:
    """(comparisons, items)"""
    flagged = {(row.focal, row.item) for row in outcome.pairwise if row.flagged}
    responses = contrast.responses
    focals = responses.grouping.labels[1:]
    return np.array([[(focal, item) in flagged for item in responses.items] for focal in focals], dtype=bool)


@dataclass(frozen=True, eq=False)
class Untied:
    responses: Responses
    precision: Covariance

    @classmethod
    def for_flags(cls, outcome: MethodOutcome, contrast: Contrast, also: int | None = None) -> "Untied":
        """Items outside the user's anchors are untied too, since the user did not vouch for them."""
        responses, anchors = contrast.responses, contrast.anchors
        untied = flagged_mask(outcome, contrast) | (
            ~anchors.mask if anchors.ending == "given" else gross_dif(responses)
        )
        if also is not None:
            untied[:, also] = True
        return cls(responses, converged(responses, outcome.method.model(responses), untied & responses.comparable))

    @property
    def fit(self) -> Fit:
        return self.precision.fit

    @cached_property
    def parameters(self) -> Array:
        return label_parameters(self.responses, self.fit)

    @cached_property
    def densities(self) -> Array:
        return label_densities(self.responses, self.fit)

    def direction(self, items: Array | slice = slice(None)) -> Array:
        """The mix of factors that some items measure."""
        weights = np.abs(self.fit.model.items.slopes(self.parameters.mean(axis=0))[items]).sum(axis=0) + 1e-9
        weights *= self.fit.model.measured
        return weights / np.linalg.norm(weights)

    def through_items(self, by_parameter: Array) -> Array:
        """(labels, item parameters) derivatives as a derivative in the model's vector."""
        model = self.fit.model
        gradient = np.bincount(model.item_column, by_parameter.sum(axis=0), minlength=len(model.prior_mean))
        gradient[model.dif_positions] = self.responses.grouping.contrasts.T @ by_parameter[:, model.varying]
        return gradient

    def through_densities(self, values: Array) -> Array:
        """The derivative, in the model's vector, of the sum over labels of the mean of (labels, nodes) values."""
        point, model = self.fit.point, self.fit.model
        by_group = label_mixing(self.responses).T @ values
        centred = point.densities * (by_group - (point.densities * by_group).sum(axis=1, keepdims=True))
        local = np.zeros_like(point.local)
        local[:, model.items.size : model.items.size + model.density_size] = centred @ point.likelihood.density_terms.T
        return model.pull_back(point.vector, local)
