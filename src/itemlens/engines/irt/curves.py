"""Category probabilities of like items at some points, and their derivatives in the items' parameters.

Each argument a of an item's link (its predictor, and each shape) is linear in the item's parameters:

    argument_a(point) = sum over the parameters p of a of  parameter_p x term_p(point)
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from itemlens.engines.arrays import Array
from itemlens.engines.links import LINKS, Family, Response

_NUDGE = 1e-5


@dataclass(frozen=True, eq=False)
class Kind:
    """Items that share a link and a layout of parameters, and so are computed together."""

    family: Family
    items: Array
    cells: Array
    """(items, categories)"""
    parameters: Array
    """(items, own parameters) positions among all item parameters."""
    terms: Array
    """(items, own parameters): the row of the basis that each parameter multiplies."""
    argument: Array
    """(own parameters,) in ascending order: 0 for the predictor, 1 for the first shape, and so on."""
    classes: tuple[int, ...]
    """The basis rows of the latent classes in which these items ignore every other term."""
    in_testlet: bool

    @cached_property
    def of_argument(self) -> list[slice]:
        """The own parameters of each argument."""
        edges = np.searchsorted(self.argument, np.arange(self.argument[-1] + 2)).tolist()
        return list(map(slice, edges, edges[1:]))

    @cached_property
    def shapes(self) -> Array:
        """The own parameters that are the shapes' constants."""
        return np.array([own.start for own in self.of_argument[1:]], int)

    def at(self, basis: Array) -> "Curves":
        terms = basis[self.terms]
        if self.classes:
            is_engaged = 1 - basis[list(self.classes)].sum(axis=0)
            terms[~np.isin(self.terms, self.classes)] *= is_engaged
        return Curves(self, terms)


@dataclass(frozen=True, eq=False)
class Curves:
    kind: Kind
    terms: Array
    """(items, own parameters, points)"""

    def arguments(self, parameters: Array) -> Array:
        """(..., items, arguments, points) from (..., all item parameters)."""
        own = parameters[..., self.kind.parameters]
        selector = self.kind.argument == np.arange(len(self.kind.of_argument))[:, None]
        return (own[..., None, :] * selector) @ self.terms

    def _link(self, arguments: Array) -> Response:
        return LINKS[self.kind.family](arguments[..., 0, :], arguments[..., 1:, :])

    def respond(self, parameters: Array) -> Response:
        """Laid out as (..., items, categories, points)."""
        return self._link(self.arguments(parameters))

    def summed_scores(self, response: Response, counts: Array) -> Array:
        """(..., items, own parameters, points): the sum over categories of counts x the derivative of log_p."""
        return _over_categories(response, counts)[..., self.kind.argument, :] * self.terms

    def gradient(self, response: Response, counts: Array) -> Array:
        """(..., items, own parameters): the derivative of sum(counts x log_p)."""
        return np.einsum(
            "...ipn,ipn->...ip", _over_categories(response, counts)[..., self.kind.argument, :], self.terms
        )

    def derivatives(self, response: Response) -> Array:
        """(..., items, categories, points, own parameters): the derivative of log_p."""
        by_parameter = response.scores[..., self.kind.argument, :, :] * self.terms[:, :, None]
        return np.moveaxis(by_parameter, -3, -1)

    def score_squares(self, response: Response, counts: Array) -> Array:
        """(..., items, own parameters, own parameters): the sum of counts x the outer product of those derivatives."""
        weighted = response.scores * counts[..., None, :, :]
        return self._through_terms(np.einsum("...acn,...bcn->...abn", weighted, response.scores))

    def curvature(self, parameters: Array, response: Response, counts: Array) -> Array:
        """As `score_squares`: minus the second derivative of sum(counts x log_p)."""
        if len(self.kind.of_argument) == 1:  # the logistic curve's is people x P (1 - P)
            by_point = counts.sum(axis=-2) * np.exp(response.log_p.sum(axis=-2))
            return self._through_terms(by_point[..., None, None, :])
        arguments = self.arguments(parameters)
        rows = []
        for nudge in _NUDGE * np.eye(arguments.shape[-2])[..., None]:
            below = _over_categories(self._link(arguments - nudge), counts)
            above = _over_categories(self._link(arguments + nudge), counts)
            rows.append((below - above) / (2 * _NUDGE))
        return self._through_terms(np.stack(rows, axis=-3))

    def _through_terms(self, by_argument: Array) -> Array:
        """M[p, r] = sum over points of term_p x H[argument of p, argument of r] x term_r."""
        rows = []
        for argument, own in enumerate(self.kind.of_argument):
            weighted = by_argument[..., argument, self.kind.argument, :] * self.terms
            rows.append(self.terms[:, own] @ np.swapaxes(weighted, -1, -2))
        return np.concatenate(rows, axis=-2)


def _over_categories(response: Response, counts: Array) -> Array:
    """(..., items, arguments, points)"""
    return np.einsum("...acn,...cn->...an", response.scores, counts)
