"""Doubly robust estimates of a group difference as a curve over ability, where ability is known only roughly.

Each person has a few *nodes*, possible abilities with their chances; a known ability is one node. Arrays are
(people, nodes). The outcome and the group are modelled by penalised spline regressions, and each person's
predictions come from the other folds.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from itemlens.engines.arrays import Array, divide
from itemlens.engines.links import graded, graded_start
from itemlens.engines.splines import spline_terms

CURVE_TERMS = 6
SMALLEST_PROPENSITY = 0.02
_LINEAR_RIDGE, _CURVED_RIDGE = 0.1, 15.0
_MOST_STEPS = 40
_SLIGHTLY = 0.01


def three_nodes(mean: Array, variance: Array, third_moment: Array) -> tuple[Array, Array]:
    """Gauss-Hermite's three nodes and chances, tilted to have the given skew."""
    skew = np.clip(divide(third_moment, variance**1.5), -1.2, 1.2)
    reach = np.sqrt(3 - 0.75 * skew**2)
    low, high = skew / 2 - reach, skew / 2 + reach
    outer = np.column_stack([-1 / low, 1 / high]) / (2 * reach[:, None])
    nodes = mean[:, None] + np.sqrt(variance)[:, None] * np.column_stack([low, 0 * low, high])
    return nodes, np.column_stack([outer[:, 0], 1 - outer.sum(axis=1), outer[:, 1]])


def curve_basis(ability: Array) -> Array:
    """For a standardised ability."""
    return np.concatenate(
        [np.stack([np.ones_like(ability), ability], axis=-1), spline_terms(ability, CURVE_TERMS - 2)], axis=-1
    )


class Design(NamedTuple):
    """A linear predictor: terms that are the same at all of a person's nodes, and terms that are not."""

    by_person: Array
    """(people, columns), of which the first is 1."""
    by_node: Array
    """(people, nodes, columns)"""
    ridge: Array

    def predictor(self, coefficients: Array) -> Array:
        """From one vector of coefficients, or one for each person."""
        fixed, moving = (
            coefficients[..., : self.by_person.shape[1]],
            coefficients[..., self.by_person.shape[1] : len(self.ridge)],
        )
        if coefficients.ndim == 1:
            return (self.by_person @ fixed)[:, None] + self.by_node @ moving
        return np.einsum("pc,pc->p", self.by_person, fixed)[:, None] + np.einsum("pnc,pc->pn", self.by_node, moving)

    def averaged(self, weights: Array) -> Array:
        """(people, columns): the sum over nodes of weights x terms."""
        return np.hstack(
            [self.by_person * weights.sum(axis=1, keepdims=True), np.einsum("pn,pnc->pc", weights, self.by_node)]
        )


def _rates(design: Design, weights: Array, by_predictor: Array, by_shape: Array) -> Array:
    """(people, coefficients): derivatives in the predictor and the thresholds' gaps, summed over weighted nodes."""
    return np.hstack([design.averaged(weights * by_predictor), np.einsum("pn,pns->ps", weights, by_shape)])


def cross_fitted(
    design: Design, category: Array, categories: int, chances: Array, fold: Array, is_latent: bool
) -> Array:
    """(people, coefficients) of a proportional-odds model, each fitted without the person's fold.

    With `is_latent`, the chances are updated by the answer, which maximises the marginal likelihood. The fit without
    a fold is one Newton step from the fit to everyone.
    """
    columns, people = len(design.ridge), np.arange(len(category))
    coefficients = np.zeros(columns + categories - 2)
    coefficients[0], coefficients[columns:] = graded_start(np.bincount(category, minlength=categories))
    ridge = np.append(design.ridge, np.full(categories - 2, 0.1))
    mean_terms = design.averaged(chances)
    for _ in range(_MOST_STEPS):
        response = graded(design.predictor(coefficients).ravel(), coefficients[columns:])
        p, by_predictor = (
            values.reshape(categories, *chances.shape) for values in (np.exp(response.log_p), response.by_predictor)
        )
        by_shape = response.by_shape.reshape(*p.shape, categories - 2)
        weights = chances * p[category, people] + 1e-300 if is_latent else chances
        weights = weights / weights.sum(axis=1, keepdims=True)
        scores = _rates(design, weights, by_predictor[category, people], by_shape[category, people])
        # The expected information in the answers, with ability averaged out.
        shares = p * chances / np.sqrt(np.maximum(np.einsum("kpn,pn->kp", p, chances), 1e-12))[..., None]
        information = np.zeros((len(ridge),) * 2)
        for share, by_linear, by_gaps in zip(shares, by_predictor, by_shape, strict=True):
            rates = _rates(design, share, by_linear, by_gaps)
            information += rates.T @ rates
        if not is_latent:  # each node then counts as seen, so the spread of a person's nodes informs too
            spread = (design.by_node - mean_terms[:, None, design.by_person.shape[1] :]).reshape(chances.size, -1)
            moving = slice(design.by_person.shape[1], columns)
            inner = (np.einsum("kpn,kpn->kp", shares, by_predictor) ** 2).sum(axis=0)
            information[moving, moving] += (spread.T * (chances * inner[:, None]).ravel()) @ spread
        covariance = np.linalg.inv(information + np.diag(ridge))
        gradient = scores.sum(axis=0) - ridge * coefficients
        step = covariance @ gradient
        coefficients += step / max(1, np.abs(step).max() / 1.5)
        if step @ gradient < 0.01:
            break
    count = fold.max() + 1
    by_fold = np.eye(count)[fold].T @ scores - scores.sum(axis=0) / count
    return (coefficients - count / (count - 1) * by_fold @ covariance)[fold]


class Projection(NamedTuple):
    estimate: Array
    covariance: Array


@dataclass(frozen=True, eq=False)
class Adjustment:
    """What is the same for every item: the people, their abilities, and the models of the group."""

    is_focal: Array
    covariates: Array
    linear: int
    """How many of the first covariate columns are linear."""
    nodes: Array
    """Standardised."""
    chances: Array
    fold: Array

    @cached_property
    def basis(self) -> Array:
        return curve_basis(self.nodes)

    @cached_property
    def _covariate_design(self) -> Design:
        people, count = self.covariates.shape
        ridge = np.repeat([1e-6, _LINEAR_RIDGE, _CURVED_RIDGE], [1, self.linear, count - self.linear])
        return Design(np.column_stack([np.ones(people), self.covariates]), np.empty((people, 1, 0)), ridge)

    @cached_property
    def design(self) -> Design:
        by_person, _, ridge = self._covariate_design
        products = self.nodes[..., None] * self.covariates[:, None, : min(self.linear, 8)]
        more = np.repeat([_LINEAR_RIDGE, _CURVED_RIDGE], [1, CURVE_TERMS - 2 + products.shape[2]])
        return Design(by_person, np.concatenate([self.basis[..., 1:], products], axis=2), np.append(ridge, more))

    def with_group(self, is_focal: Array) -> Design:
        by_person, by_node, ridge = self.design
        group, split = is_focal[:, None] - 0.5, by_person.shape[1]
        by_group = group * by_person[:, : 1 + self.linear]
        ridges: list[Any] = [
            ridge[:split],
            [_LINEAR_RIDGE],
            np.full(self.linear, _CURVED_RIDGE),
            ridge[split:],
            [_LINEAR_RIDGE],
        ]
        moving = np.concatenate([by_node, (group * self.nodes)[..., None]], axis=2)
        return Design(np.hstack([by_person, by_group]), moving, np.concatenate(ridges))

    def _group_chance(self, design: Design, chances: Array) -> Array:
        coefficients = cross_fitted(design, self.is_focal.astype(int), 2, chances, self.fold, is_latent=False)
        return np.clip(1 / (1 + np.exp(-np.clip(design.predictor(coefficients), -30, 30))), 1e-4, 1 - 1e-4)

    @cached_property
    def propensity(self) -> Array:
        """The chance of being in the focal group, given covariates and ability."""
        return self._group_chance(self.design, self.chances)

    @cached_property
    def covariate_propensity(self) -> Array:
        return self._group_chance(self._covariate_design, np.ones((len(self.fold), 1)))

    def mean(self, values: Array) -> Array:
        return (self.chances * values).sum(axis=1)

    def _predictions(self, design: Design, coefficients: Array) -> Array:
        """(people, categories, nodes)"""
        return np.exp(graded(design.predictor(coefficients), coefficients[:, len(design.ridge) :]).log_p)

    def _updated(self, p: Array, category: Array) -> Array:
        weights = self.chances * p[np.arange(len(p)), category] + 1e-300
        return weights / weights.sum(axis=1, keepdims=True)

    def null_scores(self, category: Array, points: Array) -> Projection:
        """The sums of (Y - m)(A - e) times each term of the curve, which are zero on average if the item is fair."""
        coefficients = cross_fitted(self.design, category, len(points), self.chances, self.fold, is_latent=True)
        p = self._predictions(self.design, coefficients)
        weights = self._updated(p, category)
        residuals = points[category, None] - points @ p
        terms = (residuals * (self.is_focal[:, None] - self.propensity))[..., None] * self.basis
        scores = np.einsum("pn,pnc->pc", weights, terms)
        covariance = scores.T @ scores
        if self.nodes.shape[1] > 1:
            # Averaged over abilities, the scores do answer to errors in the item's model, so that part is taken out.
            # It stays in the covariance, because in a small sample the correction is itself uncertain.
            own = self.design.averaged(weights * residuals)
            scores -= own @ np.linalg.solve(own.T @ own + np.diag(_SLIGHTLY * self.design.ridge), own.T @ scores)
            # The chances rest on an estimate of the groups' gap in ability, whose error moves every score together.
            group = self.is_focal - self.covariate_propensity[:, 0]
            centred = self.nodes - (weights * self.nodes).sum(axis=1, keepdims=True)
            by_gap = np.einsum("p,pn,pnc->c", group, weights * centred, terms)
            predictors = np.column_stack([self._covariate_design.by_person, self.is_focal])
            ability = self.mean(self.nodes)
            surprise = ability - predictors @ np.linalg.lstsq(predictors, ability)[0]
            covariance += np.outer(by_gap, by_gap) / ((group * surprise) ** 2).sum()
        return Projection(scores.sum(axis=0), covariance)

    def effect(self, category: Array, points: Array, tilt: Array) -> tuple[Projection, Projection]:
        """The curve's coefficients and the average effect, with the (people, nodes) weights `tilt`."""
        design, people = self.with_group(self.is_focal), np.arange(len(category))
        coefficients = cross_fitted(design, category, len(points), self.chances, self.fold, is_latent=True)
        p = np.array([self._predictions(self.with_group(np.full(len(people), side)), coefficients) for side in (0, 1)])
        own = p[self.is_focal.astype(int), people]
        weights, expected = self._updated(own, category), points @ p
        propensity = np.clip(self.propensity, SMALLEST_PROPENSITY / 2, 1 - SMALLEST_PROPENSITY / 2)
        inverse = np.where(self.is_focal[:, None], 1 / propensity, -1 / (1 - propensity))
        residual = inverse * (points[category, None] - points @ own)
        # Part of a surprising answer is put down to ability, so the residuals answer less than fully to a change in
        # the effect. They are scaled back up by the share of their variance that is left.
        kept = ((weights * residual).sum(axis=1) ** 2).sum() / (weights * residual**2).sum()
        pseudo, weights = expected[1] - expected[0] + residual / max(kept, 0.2), weights * tilt
        spread = inverse * np.sqrt(np.maximum(points**2 @ own - (points @ own) ** 2, 0) / max(kept, 0.2))
        return _projected(pseudo, weights, self.basis, spread), _projected(pseudo, weights, self.basis[..., :1])


def _projected(values: Array, weights: Array, basis: Array, spread: Array | None = None) -> Projection:
    """Weighted least squares over people and nodes, with the HC3 covariance.

    Where one answer is rare, a sample with too few of it errs and at the same time looks precise. So in no direction
    is the covariance less than the one that the values' modelled `spread` gives.
    """
    flat = basis.reshape(weights.size, -1)
    bread = np.linalg.pinv((flat.T * weights.ravel()) @ flat, hermitian=True)
    estimate = bread @ flat.T @ (weights * values).ravel()
    leverage = (weights * ((basis @ bread) * basis).sum(axis=2)).sum(axis=1, keepdims=True)
    influence = (
        np.einsum("pn,pnc->pc", weights * (values - basis @ estimate), basis) @ bread / np.maximum(1 - leverage, 0.05)
    )
    covariance = influence.T @ influence
    if spread is not None:
        modelled = np.einsum("pn,pnc->pc", weights * spread, basis) @ bread
        shortfalls, directions = np.linalg.eigh(modelled.T @ modelled - covariance)
        covariance += (directions * np.maximum(shortfalls, 0)) @ directions.T
    return Projection(estimate, covariance)


def linear_projection(values: Array, ability: Array) -> Projection:
    """Least squares of values on a constant and ability, with the HC3 covariance."""
    return _projected(
        values[:, None], np.ones((len(values), 1)), np.stack([np.ones_like(ability), ability], axis=1)[:, None]
    )


def simultaneous_band(basis: Array, projection: Projection, seed: np.random.SeedSequence) -> tuple[Array, Array]:
    """The curve at each row of `basis`, and the half-width of a band that holds all of it 95% of the time."""
    values, vectors = np.linalg.eigh(projection.covariance)
    loadings = basis @ (vectors * np.sqrt(np.maximum(values, 0)))
    se = np.linalg.norm(loadings, axis=1)
    draws = np.random.default_rng(seed).normal(size=(10_000, len(values))) @ divide(loadings, se[:, None]).T
    return basis @ projection.estimate, np.quantile(np.abs(draws).max(axis=1), 0.95) * se
