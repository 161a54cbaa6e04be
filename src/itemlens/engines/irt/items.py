"""The items of a model: where each one's parameters lie in a flat vector, and the curves that they give.

An item's parameters are its intercept, a slope for each factor that it loads on, its bends, its shapes, then
the terms by which each shape varies with ability.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from itemlens.engines.arrays import Array, starts
from itemlens.engines.links import LINKS, Family, Response, graded_by_point
from itemlens.engines.splines import bends

INTERCEPT, SLOPE, BEND, SHAPE, GUESS, GAP_TERM = range(6)


def basis_of(ability: Array, bend_count: int) -> Array:
    """(terms, points): a constant, each factor, then each bend of each factor."""
    curved = bends(ability.T, bend_count).transpose(2, 0, 1).reshape(-1, len(ability))
    return np.concatenate([np.ones((1, len(ability))), ability.T, curved])


@dataclass(frozen=True, eq=False)
class Kind:
    """Items that share a link and a parameter count, and so are computed together."""

    family: Family
    items: Array
    terms: Array
    """(items, terms) columns of the basis."""
    gap_terms: Array
    """(items, gap terms) the columns of the basis with which the gaps between thresholds vary."""
    parameters: Array
    """(items, terms + shapes + shapes x gap terms) positions in the parameter vector."""
    cells: Array
    """(items, categories)"""

    @cached_property
    def shapes(self) -> slice:
        count = (self.parameters.shape[1] - self.terms.shape[1]) // (1 + self.gap_terms.shape[1])
        return slice(self.terms.shape[1], self.terms.shape[1] + count)

    def respond(self, parameters: Array, basis: Array) -> Response:
        """Curves for (..., all parameters), laid out as (..., items, categories, points)."""
        own = parameters[..., self.parameters]
        z, shape = (own[..., None, : self.shapes.start] @ basis[self.terms])[..., 0, :], own[..., self.shapes]
        if not self.gap_terms.size:
            return LINKS[self.family](z, shape)
        changes = own[..., self.shapes.stop :].reshape(*shape.shape, -1) @ basis[self.gap_terms]
        return graded_by_point(z, shape[..., None] + changes)

    def gradient(self, response: Response, basis: Array, counts: Array) -> Array:
        """The derivative of sum(counts * log_p), as (..., items, own parameters)."""
        by_term = (basis[self.terms] @ (counts * response.by_predictor).sum(axis=-2)[..., None])[..., 0]
        if not response.by_shape.size:
            return by_term
        by_shape = np.einsum("...cn,...cns->...sn", counts, response.by_shape)
        by_gap_term = by_shape @ np.swapaxes(basis[self.gap_terms], 1, 2)
        return np.concatenate([by_term, by_shape.sum(axis=-1), by_gap_term.reshape(*by_term.shape[:-1], -1)], axis=-1)

    def derivatives(self, response: Response, basis: Array) -> Array:
        """The derivative of log_p, as (..., items, categories, points, own parameters)."""
        derivatives = np.empty((*response.log_p.shape, self.parameters.shape[1]))
        by_term = derivatives[..., : self.shapes.start]
        np.multiply(response.by_predictor[..., None], basis[self.terms].transpose(0, 2, 1)[:, None], out=by_term)
        derivatives[..., self.shapes] = response.by_shape
        for place, term in enumerate(self.gap_terms.T):
            by_gap_term = derivatives[..., self.shapes.stop + place :: self.gap_terms.shape[1]]
            np.multiply(response.by_shape, basis[term][:, None, :, None], out=by_gap_term)
        return derivatives


@dataclass(frozen=True, eq=False)
class Items:
    families: tuple[Family, ...]
    categories: Array
    loads: Array
    """(items, factors) true where the item loads on the factor."""
    bends: int = 0
    """Curved terms for each factor of an item."""
    gap_terms: int = 0
    """The terms of a graded item's first factor, from its line on, with which each gap between thresholds varies.
    Without them the curves of categories are parallel, as those of partial credit items are not."""

    @property
    def factors(self) -> int:
        return self.loads.shape[1]

    @cached_property
    def _shapes(self) -> Array:
        return np.where(np.array(self.families) == "3pl", 1, self.categories - 2)

    @cached_property
    def first(self) -> Array:
        """Where each item's parameters begin, and where the last item's end."""
        return starts(1 + self.loads.sum(axis=1) * (1 + self.bends) + self._shapes * (1 + self.gap_terms))

    @property
    def size(self) -> int:
        return int(self.first[-1])

    @cached_property
    def item_of(self) -> Array:
        return np.repeat(np.arange(len(self.families)), np.diff(self.first))

    @cached_property
    def kinds(self) -> tuple[Kind, ...]:
        members: dict[tuple[Family, int, int], list[int]] = {}
        for item, key in enumerate(zip(self.families, self.categories, self.loads.sum(axis=1), strict=True)):
            members.setdefault(key, []).append(item)
        first_cell, kinds = starts(self.categories), []
        for (family, categories, _), listed in members.items():
            items = np.array(listed)
            factors = np.nonzero(self.loads[items])[1].reshape(len(items), -1)
            orders = [1 + order * self.factors + factors for order in range(1 + self.bends)]
            terms = np.column_stack([np.zeros(len(items), int), *orders])
            gap_terms = 1 + factors[:, :1] + self.factors * np.arange(self.gap_terms * (categories > 2))
            parameters = self.first[items, None] + np.arange(self.first[items[0] + 1] - self.first[items[0]])
            cells = first_cell[items, None] + np.arange(categories)
            kinds.append(Kind(family, items, terms, gap_terms, parameters, cells))
        return tuple(kinds)

    @cached_property
    def term_of(self) -> Array:
        """The basis column that each parameter multiplies; -1 for shapes."""
        terms = np.full(self.size, -1)
        for kind in self.kinds:
            terms[kind.parameters[:, : kind.terms.shape[1]]] = kind.terms
        return terms

    @cached_property
    def role(self) -> Array:
        roles = np.where(self.term_of > self.factors, BEND, np.where(self.term_of > 0, SLOPE, INTERCEPT))
        for kind in self.kinds:
            roles[kind.parameters[:, kind.shapes]] = GUESS if kind.family == "3pl" else SHAPE
            roles[kind.parameters[:, kind.shapes.stop :]] = GAP_TERM
        return roles

    def basis(self, ability: Array) -> Array:
        """(terms, points) at (points, factors) abilities."""
        return basis_of(ability, self.bends)

    def slopes(self, parameters: Array) -> Array:
        """(..., items, factors), with zeros where an item does not load."""
        slopes = np.zeros((*parameters.shape[:-1], *self.loads.shape))
        slopes[..., self.loads] = parameters[..., : self.size][..., self.role == SLOPE]
        return slopes

    def log_probabilities(self, parameters: Array, ability: Array) -> Array:
        """(..., cells, points)"""
        basis = self.basis(ability)
        table = np.empty((*parameters.shape[:-1], self.categories.sum(), len(ability)))
        for kind in self.kinds:
            table[..., kind.cells, :] = kind.respond(parameters, basis).log_p
        return table

    def predictor_information(self, parameters: Array, ability: Array) -> Array:
        """(..., items, points): the information that an answer gives about the item's linear predictor."""
        basis = self.basis(ability)
        information = np.empty((*parameters.shape[:-1], len(self.families), len(ability)))
        for kind in self.kinds:
            response = kind.respond(parameters, basis)
            information[..., kind.items, :] = (np.exp(response.log_p) * response.by_predictor**2).sum(axis=-2)
        return information

    def expected(self, parameters: Array, ability: Array, points: Array) -> tuple[Array, Array]:
        """Expected item scores, (..., items, points), and their derivatives, (..., item parameters, points)."""
        basis = self.basis(ability)
        scores = np.empty((*parameters.shape[:-1], len(self.families), len(ability)))
        derivatives = np.empty((*parameters.shape[:-1], self.size, len(ability)))
        for kind in self.kinds:
            response = kind.respond(parameters, basis)
            shares = np.exp(response.log_p) * points[kind.cells][..., None]
            scores[..., kind.items, :] = shares.sum(axis=-2)
            by_parameter = (shares[..., None] * kind.derivatives(response, basis)).sum(axis=-3)
            derivatives[..., kind.parameters, :] = np.swapaxes(by_parameter, -1, -2)
        return scores, derivatives
