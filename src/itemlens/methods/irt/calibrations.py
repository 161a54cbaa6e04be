"""Two groups' item parameters on one scale: fitted together on the anchors, or fitted apart and linked."""

from dataclasses import dataclass, replace

import numpy as np

from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, Matrix, dense
from itemlens.engines.irt.estimate import Fit, estimate, maximise
from itemlens.engines.irt.information.covariance import Estimate
from itemlens.engines.irt.items import GUESS
from itemlens.engines.irt.likelihood import Likelihood
from itemlens.engines.irt.linking import Linking, link, rescaling
from itemlens.engines.irt.quadrature import Grid
from itemlens.errors import FitError, listing
from itemlens.models.effects import Effects
from itemlens.models.fitted import FittedModel
from itemlens.models.parameters import readable
from itemlens.models.spec import ModelSpec, build_model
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


def toggled(fitted: FittedModel, item: int, untie: Array) -> Fit:
    """The fit with one item's ties changed to the (comparisons,) mask `untie`, started from the given fit."""
    fit = fitted.fit
    free = fit.free.copy()
    free[:, item] = untie
    if (free >= fit.free).all():
        return (
            fit
            if (free == fit.free).all()
            else maximise(fit.point, free, _TOLERANCE, fitted.covariance.solver_untying(item, free))
        )
    vector, kept = np.zeros_like(fit.point.vector), fit.model.estimated(free)
    vector[kept] = fit.point.vector[kept]
    return maximise(fit.point.likelihood.at(vector), free, _TOLERANCE)


def one_step(fitted: FittedModel) -> Calibrated:
    effects = Effects.of(fitted)
    return Calibrated(effects, effects.parameters, np.ones(len(fitted.responses.items), bool))


def concurrent(fitted: FittedModel, stage: str) -> tuple[Calibrated, Array]:
    """Untie each item in turn. Also gives the objective of each of those fits."""
    model, estimates = fitted.fit.model, fitted.covariance.item_estimates
    parameters = np.empty((model.groups, model.items.size))

    def untied(item: int) -> tuple[Estimate, float, bool]:
        refit = toggled(fitted, item, fitted.responses.comparable[:, item])
        own = model.items.item_of == item
        parameters[:, own] = refit.point.local[:, : model.items.size][:, own]
        values = refit.point.vector[model.dif_positions[:, model.varying_of[item]]].ravel()
        return estimates[item]._replace(values=values), refit.point.objective, refit.converged

    refitted, objectives, settled = zip(*thread_map(untied, range(len(estimates)), stage), strict=True)
    return Calibrated(Effects(fitted, list(refitted)), parameters, np.array(settled)), np.array(objectives)


def _alone(store: Store, pair: Responses, spec: ModelSpec, group: int) -> FittedModel:
    own = replace(pair.take(pair.grouping.codes == group), groupings=())
    model, sample = build_model(own, spec)
    if (is_floor := model.items.role == GUESS).any():  # one group seldom fixes a floor, so both take the pooled ones
        pooled = store.converged_fit(pair, spec).fit
        model = replace(model, known_guessing=pooled.point.local[0, : model.items.size][is_floor])
    fit = estimate(model, sample, np.zeros((0, len(own.items)), bool), exact=True)
    if not fit.converged:
        raise FitError(
            f"The separate fit of {pair.grouping.labels[group]} did not converge. Use concurrent calibration."
        )
    return FittedModel(own, fit)


def _joined(store: Store, pair: Responses, spec: ModelSpec, parameters: Array, stretch: float, shift: float) -> Fit:
    """Two linked fits as one model, in which every item is untied."""
    model, sample = store.get(build_model, pair, spec)
    vector = np.zeros(len(model.prior_mean))
    vector[model.item_column] = parameters.mean(axis=0)
    vector[model.dif_positions] = (parameters[1] - parameters[0])[model.varying]
    vector[model.span["groups"]] = shift / stretch**2, (1 - stretch**-2) / 2
    means, variances = np.array([[0], [shift]]), np.array([1, stretch**2]).reshape(2, 1, 1)
    grid = Grid.covering(
        means, variances, pair.grouping.sizes / pair.people, _CURVE_DETAIL / variances.min(axis=0), True
    )
    return Fit(Likelihood(model, sample, grid).at(vector), np.ones_like(pair.comparable), True, 0)


def _item_covariances(fitted: FittedModel, to_scale: Matrix) -> Array:
    """(varying, varying), on the reference group's scale."""
    model = fitted.fit.model
    rows = dense((to_scale @ model.jacobian(fitted.fit.point.vector)[: model.items.size])[model.varying])
    return rows @ fitted.covariance.solve(rows.T)


def separate(store: Store, pair: Responses, spec: ModelSpec, anchor: Array, how: Linking) -> Calibrated:
    """The error of the link itself is left out of the covariances, as in the classical procedure."""
    fits = [store.get(_alone, store, pair, spec, group) for group in (0, 1)]
    model = fits[0].fit.model
    items, parameters = model.items, np.array([own.fit.point.local[0, : model.items.size] for own in fits])
    # A category that one group never chose has no finite threshold there, and would swamp the link.
    usable = anchor & (pair.answers.by_item(pair.group_counts.min(axis=0) == 0) == 0)
    if usable.sum() < 2:
        raise FitError(
            "Linking needs two anchors with every category in both groups, "
            f"and has {listing(np.array(pair.items)[usable]) or 'none'}."
        )
    columns = readable(items, parameters, pair.factors)
    difficulties = np.hstack([values[:, usable] for name, values in columns.items() if name.startswith("difficulty")])
    stretch, shift = link(
        items, parameters, difficulties[:, ~np.isnan(difficulties[0])], usable, pair.answers.points, how
    )
    maps = [rescaling(items, 1, 0), rescaling(items, stretch, shift)]
    parameters[1] = maps[1] @ parameters[1]
    spreads = np.array([*map(_item_covariances, fits, maps)])
    own = [slice(entries[0], entries[-1] + 1) for entries in model.varying_of]
    covariances = [spreads[:, entries, entries] for entries in own]
    difference = (parameters[1] - parameters[0])[model.varying]
    estimates = [Estimate(difference[entries], a + b, None) for entries, (a, b) in zip(own, covariances, strict=True)]
    effects = Effects(FittedModel(pair, _joined(store, pair, spec, parameters, stretch, shift)), estimates)
    return Calibrated(effects, parameters, np.ones(len(anchor), bool), covariances)
