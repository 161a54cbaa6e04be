"""A multi-group model: one vector of parameters, and the map from it to each group's *local* parameters.

Local parameters are a group's item parameters followed by those of its ability density. The density is log-linear
in each factor, the products of pairs of factors and, in a flexible model, some bends; covariates tilt the linear
terms. The vector holds a DIF parameter for every item and contrast, of which only the `free` ones are estimated.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from itemlens.engines.arrays import Array, Matrix, assembled, block_diagonal, diagonal, starts
from itemlens.engines.irt.items import BEND, GAP_TERM, GUESS, INTERCEPT, SHAPE, SLOPE, Items
from itemlens.engines.splines import bends


@dataclass(frozen=True)
class Priors:
    """Standard deviations of normal priors. The defaults do no more than keep estimates finite."""

    intercept: float = 100.0
    slope: float = 30.0
    shape: float = 100.0
    item_bends: tuple[float, ...] = ()
    gap_terms: tuple[float, ...] = ()
    density_bends: tuple[float, ...] = ()
    density: float = 30.0
    variance: float = 30.0
    shift_dif: float = 30.0
    slope_dif: float = 30.0
    shape_dif: float = 10.0


_LEVELLING = 3.0
_CHECKED_ABILITIES = np.linspace(-2.7, 2.7, 7)
GUESS_PRIOR = (-1.4, 1.0)
"""The mean and SD of the logit of the 3PL's floor: centred on one option in five."""


class _Section(NamedTuple):
    """A stretch of the vector: one set of parameters for each column of `design`."""

    design: Array
    """(groups, sets): the multiple of each set that each group gets."""
    local: Array
    """The local parameters that a set adds to."""
    owner: Array
    """Which of the set's parameters adds to each of those."""
    sd: Array
    """The prior SD of each parameter of a set."""


@dataclass(frozen=True, eq=False)
class Model:
    items: Items
    contrasts: Array
    """(groups, contrasts): the multiple of each DIF parameter that each group gets."""
    density_design: Array
    """(groups, columns): the multiple of each set of density parameters that each group gets."""
    priors: Priors = Priors()
    covariates: int = 0
    common_slope: bool = False
    common_variance: bool = False
    has_theme: bool = False
    """The last factor is a nuisance: standard normal in every group, and independent of the others."""
    stiffness: float = 0.0
    """The penalty on a bent curve that turns back. Left free to wind, the curves of a few items that share a second
    dimension would trace that dimension out, and hide the very DIF that it causes."""
    known_guessing: Array | None = None
    """The logits of the 3PL items' floors, where those are held fixed."""

    @property
    def groups(self) -> int:
        return len(self.contrasts)

    @property
    def is_target(self) -> Array:
        """(factors,) false for a theme."""
        return np.arange(self.items.factors) < self.items.factors - self.has_theme

    @cached_property
    def _correlated(self) -> tuple[Array, ...]:
        return np.triu_indices(self.items.factors - self.has_theme, 1)

    @cached_property
    def _pairs(self) -> tuple[Array, ...]:
        return np.triu_indices(self.items.factors)

    @cached_property
    def density_size(self) -> int:
        return self.items.factors * (1 + len(self.priors.density_bends)) + len(self._pairs[0])

    @cached_property
    def local_size(self) -> int:
        return self.items.size + self.density_size + self.covariates * self.items.factors

    def density_terms(self, ability: Array) -> Array:
        """(terms, points). The first bend is nearly the square, and left out. The rest level off in the tails, so
        that they cannot raise humps far from everyone."""
        first, second = self._pairs
        count = len(self.priors.density_bends)
        curved = bends(_LEVELLING * np.tanh(ability.T / _LEVELLING), count and 1 + count)[..., 1:]
        products = (ability[:, first] * ability[:, second]).T
        return np.vstack([ability.T, products, curved.transpose(2, 0, 1).reshape(-1, len(ability))])

    @cached_property
    def varying(self) -> Array:
        """The local item parameters that may differ between groups."""
        return np.flatnonzero(np.isin(self.items.role, [INTERCEPT, SHAPE] + ([] if self.common_slope else [SLOPE])))

    @cached_property
    def item_column(self) -> Array:
        """Where each local item parameter's common value lies in the vector."""
        owner = np.arange(self.items.size)
        if self.common_slope:
            slopes = self.items.role == SLOPE
            owner[slopes] = -self.items.term_of[slopes]
        return np.unique(owner, return_inverse=True)[1]

    @cached_property
    def _sections(self) -> dict[str, _Section]:
        items, priors, factors = self.items, self.priors, self.items.factors
        everyone = np.ones((self.groups, 1))
        density = items.size + np.arange(self.density_size)
        first_bend = factors + len(self._pairs[0])

        guess_sd = GUESS_PRIOR[1] if self.known_guessing is None else 1e-4
        by_role = {INTERCEPT: priors.intercept, SLOPE: priors.slope, SHAPE: priors.shape, GUESS: guess_sd}
        item_sd = np.array([by_role.get(role, 0.0) for role in range(GAP_TERM + 1)])[items.role]
        curved = items.role == BEND
        item_sd[curved] = np.array(priors.item_bends)[(items.term_of[curved] - 1) // factors - 1]
        item_sd[items.role == GAP_TERM] = np.resize(priors.gap_terms, (items.role == GAP_TERM).sum())
        common_sd = np.empty(self.item_column.max() + 1)
        common_sd[self.item_column] = item_sd

        bend_sd = np.repeat(priors.density_bends, factors)
        density_sd = np.concatenate(
            [np.repeat([priors.density, priors.variance], [factors, len(self._pairs[0])]), bend_sd]
        )
        order, measured = np.arange(len(density)), self.is_target
        is_free = np.concatenate([measured, measured[self._pairs[1]], np.tile(measured, len(priors.density_bends))])
        by_group, bent = (
            is_free & (order < (factors if self.common_variance else np.inf)),
            is_free & (order >= first_bend),
        )
        tilts = np.arange(density[-1] + 1, self.local_size)[np.tile(measured, self.covariates)]
        dif_sd = np.array([priors.shift_dif, priors.slope_dif, 0, priors.shape_dif])[items.role[self.varying]]

        def section(design: Array, local: Array, sd: Array) -> _Section:
            return _Section(design, local, np.arange(len(local)), sd)

        return {
            "items": _Section(everyone, np.arange(items.size), self.item_column, common_sd),
            "correlations": section(everyone, np.empty(0, int), np.full(len(self._correlated[0]), 9)),
            "bends": section(everyone, density[bent], density_sd[bent]),
            "groups": section(self.density_design, density[by_group], density_sd[by_group]),
            "covariates": section(everyone, tilts, np.full(len(tilts), priors.density)),
            "dif": section(self.contrasts, self.varying, dif_sd),
        }

    @cached_property
    def span(self) -> dict[str, slice]:
        edges = starts([own.design.shape[1] * len(own.sd) for own in self._sections.values()]).tolist()
        return dict(zip(self._sections, map(slice, edges, edges[1:]), strict=True))

    @cached_property
    def _map(self) -> Matrix:
        entries = []
        for name, (design, local, owner, sd) in self._sections.items():
            group, column = np.nonzero(design)
            rows = (self.local_size * group)[:, None] + local
            columns = (self.span[name].start + len(sd) * column)[:, None] + owner
            entries.append((design[group, column].repeat(len(local)), rows.ravel(), columns.ravel()))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        return assembled(values, rows, columns, (self.groups * self.local_size, len(self.prior_precision)))

    @cached_property
    def _map_transposed(self) -> Matrix:
        return self._map.T

    @cached_property
    def prior_precision(self) -> Array:
        return np.concatenate([np.tile(own.sd, own.design.shape[1]) for own in self._sections.values()]) ** -2.0

    @cached_property
    def prior_mean(self) -> Array:
        mean = np.zeros(len(self.prior_precision))
        guessing = GUESS_PRIOR[0] if self.known_guessing is None else self.known_guessing
        mean[self.item_column[self.items.role == GUESS]] = guessing
        return mean

    @cached_property
    def _rises(self) -> tuple[Array, Array]:
        """The positions of each slope and its bends, (slopes, 1 + bends), and what each adds to the curve's rise at
        some abilities, (1 + bends, abilities)."""
        items, slopes = self.items, np.flatnonzero(self.items.role == SLOPE)
        apart = items.loads.sum(axis=1)[items.item_of[slopes], None]
        by_bend = (bends(_CHECKED_ABILITIES + 1e-4, items.bends) - bends(_CHECKED_ABILITIES - 1e-4, items.bends)) / 2e-4
        positions = self.item_column[slopes[:, None] + apart * np.arange(1 + items.bends)]
        return positions, np.vstack([np.ones(len(by_bend)), by_bend.T])

    def _turning(self, vector: Array) -> Array:
        """(slopes, abilities): the rise where it is against the curve's main direction, and otherwise zero."""
        positions, terms = self._rises
        rises = vector[positions] @ terms
        return rises * (rises * (rises * np.abs(rises)).sum(axis=1, keepdims=True) < 0)

    def log_prior(self, vector: Array) -> tuple[float, Array]:
        """Up to a constant, with its gradient."""
        gradient = -self.prior_precision * (vector - self.prior_mean)
        value = gradient @ (vector - self.prior_mean) / 2
        if self.items.bends:
            turning = self._turning(vector)
            value -= self.stiffness * (turning**2).sum() / 2
            gradient[self._rises[0]] -= self.stiffness * turning @ self._rises[1].T
        return value, gradient

    def prior_curvature(self, vector: Array) -> Matrix:
        curvature = diagonal(self.prior_precision)
        if not self.items.bends or not (turning := self._turning(vector) != 0).any():
            return curvature
        positions, terms = self._rises
        blocks = self.stiffness * (terms * turning[:, None]) @ terms.T
        return curvature + block_diagonal([positions], [blocks[None]], len(vector))

    @cached_property
    def dif_positions(self) -> Array:
        """(contrasts, varying) positions of the DIF parameters in the vector."""
        return np.arange(self.span["dif"].start, self.span["dif"].stop).reshape(-1, len(self.varying))

    @cached_property
    def varying_of(self) -> list[Array]:
        """For each item, its entries of `varying`. The first is the intercept."""
        counts = np.bincount(self.items.item_of[self.varying])
        return np.split(np.arange(len(self.varying)), np.cumsum(counts)[:-1])

    def estimated(self, free: Array) -> Array:
        """The positions that are estimated when the (contrasts, items) mask `free` says which items are untied."""
        untied = self.dif_positions[free[:, self.items.item_of[self.varying]]]
        return np.concatenate([np.arange(self.span["dif"].start), untied])

    def correlation(self, vector: Array) -> Array:
        matrix = np.zeros((self.items.factors,) * 2)
        matrix[self._correlated] = vector[self.span["correlations"]]
        return matrix + matrix.T + np.eye(len(matrix))

    def is_valid(self, vector: Array) -> bool:
        return self.items.factors == 1 or np.linalg.eigvalsh(self.correlation(vector))[0] > 2e-3

    def _product_coefficients(self, precision: Array) -> Array:
        first, second = self._pairs
        return -precision[..., first, second] * np.where(first == second, 0.5, 1.0)

    @property
    def _products(self) -> slice:
        start = self.items.size + self.items.factors
        return slice(start, start + len(self._pairs[0]))

    def local(self, vector: Array) -> Array:
        """(groups, local parameters). A group whose row of `density_design` is zero has unit variances."""
        local = (self._map @ vector).reshape(self.groups, -1)
        is_single = self.items.factors == 1
        local[:, self._products] += (
            -0.5 if is_single else self._product_coefficients(np.linalg.inv(self.correlation(vector)))
        )
        return local

    def normal_density(self, local: Array, covariates: Array) -> tuple[Array, Array]:
        """For one group with no bends: precision @ mean for each row of covariates, and the precision."""
        factors, start = self.items.factors, self.items.size
        upper = np.zeros((factors, factors))
        upper[self._pairs] = local[self._products]
        tilts = local[start + self.density_size :].reshape(self.covariates, factors)
        return local[start : start + factors] + covariates @ tilts, -(upper + upper.T)

    def _by_correlation(self, vector: Array) -> Array:
        """(products, correlations): the one part of `local` that is not linear."""
        precision = np.linalg.inv(self.correlation(vector))
        first, second = self._correlated
        change = -precision[first, :, None] * precision[second, None, :]
        return self._product_coefficients(change + change.transpose(0, 2, 1)).T

    def pull_back(self, vector: Array, local_gradient: Array) -> Array:
        """A (groups, local parameters) derivative as a derivative in the vector."""
        gradient = self._map_transposed @ local_gradient.ravel()
        if self.items.factors > 1:
            by_product = local_gradient[:, self._products].sum(axis=0)
            gradient[self.span["correlations"]] = by_product @ self._by_correlation(vector)
        return gradient

    def jacobian(self, vector: Array) -> Matrix:
        """(groups x local parameters, vector)"""
        if self.items.factors == 1:
            return self._map
        values = np.tile(self._by_correlation(vector), (self.groups, 1))
        rows = (self.local_size * np.arange(self.groups)[:, None] + np.r_[self._products]).repeat(values.shape[1])
        columns = np.tile(np.r_[self.span["correlations"]], len(values))
        return self._map + assembled(values.ravel(), rows, columns, self._map.shape)
