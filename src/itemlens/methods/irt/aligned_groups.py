"""Three or more aligned groups, expressed so that none is special: their means, and their departures on each item."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from itemlens.data.group_blocks import GroupMeans
from itemlens.engines.arrays import Array
from itemlens.engines.irt.information.one_step import Estimate
from itemlens.methods.latent.group_means import rank_range, standardised_moments
from itemlens.models.aligned import Aligned
from itemlens.models.consensus import DepartureEffects
from itemlens.models.effects import uniform_rows
from itemlens.models.fitted import FittedModel

_LEAVES_AT = 2.576
"""The z of p = .01, the level at which Asparouhov and Muthen start their set of invariant groups."""


def by_group(covariance: Array, groups: int) -> Array:
    """(groups, parameters, parameters): the blocks on the diagonal of one item's covariance."""
    size = len(covariance) // groups
    return np.einsum("gigj->gij", covariance.reshape(groups, size, groups, size))


def precisions_of(estimate: Estimate, known: Array) -> Array:
    """(groups, parameters, parameters), and zero for a group that is not `known`."""
    return np.linalg.pinv(by_group(estimate.sampling_covariance, len(known)), hermitian=True) * known[:, None, None]


def shift_row(precisions: Array) -> Array:
    """(1, parameters): one mix of an item's parameters that serves as every group's uniform shift."""
    return uniform_rows(np.linalg.pinv(precisions.sum(axis=0), hermitian=True))


def _against_the_others(precisions: Array) -> Array:
    """The rows that give each group's parameters less the precision-weighted mean of the other groups'."""
    groups, size, _ = precisions.shape
    shares = np.linalg.pinv(precisions.sum(axis=0) - precisions, hermitian=True)[:, None] @ precisions
    shares[np.arange(groups), np.arange(groups)] = -np.eye(size)
    return -shares.transpose(0, 2, 1, 3).reshape(groups * size, -1)


def _agreeing(estimate: Estimate, known: Array) -> Array:
    """The groups that remain when the one that departs most clearly leaves, again and again, down to half or two."""
    shifts = estimate.mapped(np.kron(np.eye(len(known)), shift_row(precisions_of(estimate, known))))
    agreeing = known.copy()
    while agreeing.sum() > max(2, (known.sum() + 1) // 2):
        apart = shifts.mapped(_against_the_others(precisions_of(shifts, agreeing)))
        z = np.where(agreeing, np.abs(apart.values) / np.maximum(apart.se, 1e-12), 0)
        if z.max() < _LEAVES_AT:
            break
        agreeing[z.argmax()] = False
    return agreeing


@dataclass(frozen=True, eq=False)
class AlignedDepartures(DepartureEffects):
    """`estimates` are each item's aligned parameters in (label, parameter) order. Alignment ties the groups' errors
    together, so they are contrasted by their joint covariance."""

    known: Array
    """(labels, items) true where there is an estimate."""

    @cached_property
    def agreeing(self) -> Array:
        """(labels, items)"""
        return np.array([*map(_agreeing, self.estimates, self.known.T)]).T

    @cached_property
    def _departures(self) -> list[Estimate]:
        """For each item, stacked by label."""
        labels = len(self.known)
        departures = []
        for estimate, agreeing in zip(self.estimates, self.agreeing.T, strict=True):
            values, plain, design = estimate.mapped(_against_the_others(precisions_of(estimate, agreeing)))
            design = None if design is None else by_group(design, labels)
            departures.append(Estimate(values.reshape(labels, -1), by_group(plain, labels), design))
        return departures

    @cached_property
    def _by_label(self) -> list[Estimate]:
        """For each kind of item, stacked by item and label."""
        kinds = self.fit.model.items.kinds
        return [Estimate.stacked([self._departures[item] for item in kind.items]) for kind in kinds]

    @property
    def comparable(self) -> Array:
        return self.known & (self.known.sum(axis=0) > 1)

    def both_parameters(self, comparison: int) -> Array:
        own = self.fitted.parameters[comparison]
        apart = np.concatenate([departure.values[comparison] for departure in self._departures])
        return np.array([own - apart * self.comparable[comparison, self.fit.model.items.item_of], own])

    def kinds(self, comparison: int) -> Iterator[tuple[Array, Array, Estimate]]:
        for kind, (values, plain, design) in zip(self.fit.model.items.kinds, self._by_label, strict=True):
            design = None if design is None else design[:, comparison]
            yield kind.items, kind.parameters, Estimate(values[:, comparison], plain[:, comparison], design)


def aligned_means(aligned: Aligned, ignoring_dif: FittedModel) -> GroupMeans:
    """mean_g = (mu_g - average of the mu) / S, with S^2 the average variance; errors by the delta method."""
    responses = aligned.responses
    count = len(aligned.groups)
    unit = np.sqrt(np.mean(aligned.sds**2))
    means = (aligned.means - aligned.means.mean()) / unit
    jacobian = np.hstack([(np.eye(count) - 1 / count) / unit, -np.outer(means, aligned.sds) / (count * unit**2)])
    covariance = jacobian @ aligned.moment_covariance @ jacobian.T
    linking = jacobian @ aligned.moment_linking_covariance @ jacobian.T
    is_aligned = np.isin(np.arange(len(responses.grouping.labels)), aligned.groups)
    columns = np.full((7, len(is_aligned)), np.nan)
    columns[:, is_aligned] = (
        means,
        np.sqrt(np.diag(covariance)),
        np.sqrt(np.maximum(np.diag(linking), 0)),
        aligned.sds / unit,
        *rank_range(means, covariance),
        standardised_moments(ignoring_dif, 0, is_aligned)[0],
    )
    return GroupMeans(responses.factors[0], responses.grouping.labels, *columns)
