"""Two groups' item parameters on one scale: fitted together on the anchors, or fitted apart and linked."""

from dataclasses import dataclass, replace

import numpy as np

from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, Matrix, dense, divide
from itemlens.engines.irt.estimate import constrained
from itemlens.engines.irt.information.one_step import Estimate
from itemlens.engines.irt.items import Role
from itemlens.engines.irt.likelihood import Likelihood
from itemlens.engines.irt.linking import Link, Linking, rescaling
from itemlens.engines.irt.maximise import Fit, maximise
from itemlens.engines.irt.quadrature import Grid
from itemlens.errors import FitError, listing
from itemlens.models.build import MEANS, VARIANCES, build_model
from itemlens.models.effects import Effects
from itemlens.models.fitted import FittedModel
from itemlens.models.parameters import difficulties_of
from itemlens.models.spec import ModelSpec
from itemlens.models.store import Store
from itemlens.parallel import thread_map

_TOLERANCE = 1e-4
_CURVE_DETAIL = 20.0
"""A grid that would resolve this much information is fine enough to average curves over."""


@dataclass(frozen=True, eq=False)
class Calibrated:
    effects: Effects
    parameters: Array
    """(groups, item parameters)"""
    settled: Array
    """(items,) false where the item's own fit did not converge."""
    covariances: list[Array] | None = None
    """For separate fits, each item's (groups, varying, varying) covariances."""

    def spread(self, items: Array, derivatives: Array) -> Array:
        """For separate fits, the covariance of some like items' differences, from their (groups, items, quantities,
        varying) derivatives."""
        assert self.covariances is not None
        own = np.stack([self.covariances[item] for item in items], axis=1)
        return (derivatives @ own @ np.swapaxes(derivatives, -1, -2)).sum(axis=0)


def refit_with(fitted: FittedModel, item: int, is_free: Array) -> Fit:
    """The fit with one item free in the comparisons of the mask `is_free`, started from the given fit."""
    fit = fitted.fit
    free = fit.free.copy()
    free[:, item] = is_free
    if (free == fit.free).all():
        return fit
    if (free >= fit.free).all():
        solver = fitted.one_step.solver_freeing(fitted.dif_positions(item)[is_free].ravel(), free)
        return maximise(fit.point, free, _TOLERANCE, solver)
    return maximise(fit.point.likelihood.at(constrained(fit.model, fit.point.vector, free)), free, _TOLERANCE)


def one_step(fitted: FittedModel) -> Calibrated:
    effects = Effects.of(fitted)
    return Calibrated(effects, effects.parameters, np.ones(len(fitted.responses.items), bool))


def concurrent(fitted: FittedModel, stage: str) -> tuple[Calibrated, Array]:
    """Free each item in turn. Also gives the objective of each of those fits."""
    model = fitted.fit.model
    estimates = fitted.dif_estimates
    parameters = np.empty((model.groups, model.items.size))

    def freed(item: int) -> tuple[Estimate, float, bool]:
        refit = refit_with(fitted, item, fitted.responses.comparable[:, item])
        own = slice(model.items.first[item], model.items.first[item + 1])
        parameters[:, own] = refit.point.local[:, own]
        values = refit.point.vector[fitted.dif_positions(item)].ravel()
        return estimates[item]._replace(values=values), refit.point.objective, refit.converged

    refitted, objectives, settled = zip(*thread_map(freed, range(len(estimates)), stage), strict=True)
    calibrated = Calibrated(Effects(fitted, list(refitted)), parameters, np.array(settled))
    return calibrated, np.array(objectives)


def _alone(store: Store, pair: Responses, spec: ModelSpec, group: int) -> FittedModel:
    if "3pl" in spec.families:  # one group seldom fixes a floor, so both take the pooled ones
        pooled = store.converged_fit(pair, spec).fit
        floors = pooled.model.common(pooled.point.vector)[pooled.model.items.role == Role.GUESS]
        spec = replace(spec, guessing=tuple(floors.tolist()))
    fitted = store.fit(replace(pair.take(pair.grouping.codes == group), groupings=()), spec)
    if not fitted.fit.converged:
        raise FitError(
            f"The separate fit of {pair.grouping.labels[group]} did not converge. Use concurrent calibration."
        )
    return fitted


def _joined(store: Store, pair: Responses, spec: ModelSpec, parameters: Array, stretch: float, shift: float) -> Fit:
    """Two linked fits as one model, in which every item is free and the focal group is N(shift, stretch^2)."""
    model, sample = store.get(build_model, pair, spec)
    to_items = model.table.to_common[: model.items.size]
    vector = divide(to_items.T @ parameters.mean(axis=0), to_items.sum(axis=0))
    vector[model.dif_positions] = (parameters[1] - parameters[0])[model.varying]
    vector[model.table.span[MEANS]] = shift / stretch**2
    vector[model.table.span[VARIANCES]] = (1 - stretch**-2) / 2
    means = np.array([[0], [shift]])
    variances = np.array([1, stretch**2]).reshape(2, 1, 1)
    shares = pair.grouping.sizes / pair.people
    grid = Grid.covering(means, variances, shares, _CURVE_DETAIL / variances.min(axis=0), exact=True)
    return Fit(Likelihood(model, sample, grid).at(vector), np.ones_like(pair.comparable), True, 0)


def _item_covariances(fitted: FittedModel, to_scale: Matrix) -> Array:
    """(varying, varying), on the reference group's scale."""
    model = fitted.fit.model
    to_items = model.jacobian(fitted.fit.point.vector)[: model.items.size]
    rows = dense((to_scale @ to_items)[model.varying])[:, fitted.covariance.active]
    return rows @ fitted.covariance.solve(rows.T)


def separate(store: Store, pair: Responses, spec: ModelSpec, anchor: Array, how: Linking) -> Calibrated:
    """The error of the link itself is left out of the covariances, as in the classical procedure."""
    fits = [store.get(_alone, store, pair, spec, group) for group in (0, 1)]
    model = fits[0].fit.model
    items = model.items
    parameters = np.array([own.fit.point.local[0, : model.items.size] for own in fits])
    # A category that one group never chose has no finite threshold there, and would swamp the link.
    usable = anchor & (pair.answers.by_item(pair.group_counts.min(axis=0) == 0) == 0)
    if usable.sum() < 2:
        raise FitError(
            "Linking needs two anchors with every category in both groups, "
            f"and has {listing(np.array(pair.items)[usable]) or 'none'}."
        )
    stretch, shift = Link(
        items, parameters, difficulties_of(items, parameters), usable, pair.answers.points, how
    ).constants
    maps = [rescaling(items, 1, 0), rescaling(items, stretch, shift)]
    parameters[1] = maps[1] @ parameters[1]
    spreads = np.array([*map(_item_covariances, fits, maps)])
    own = [slice(entries[0], entries[-1] + 1) for entries in model.varying_of]
    covariances = [spreads[:, entries, entries] for entries in own]
    difference = (parameters[1] - parameters[0])[model.varying]
    estimates = [Estimate(difference[entries], a + b, None) for entries, (a, b) in zip(own, covariances, strict=True)]
    effects = Effects(FittedModel(pair, spec, _joined(store, pair, spec, parameters, stretch, shift)), estimates)
    return Calibrated(effects, parameters, np.ones(len(anchor), bool), covariances)
