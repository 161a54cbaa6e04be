"""Turn responses and their moderators into the engine's moderated model, at a point to start from."""

from dataclasses import replace

import numpy as np

from itemlens import limits
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, dense, standardised
from itemlens.engines.irt.likelihood import Likelihood
from itemlens.engines.irt.model import Model
from itemlens.engines.irt.quadrature import Grid
from itemlens.engines.mnlfa.model import INTERCEPT, SLOPE, Moderated, Moderation, Point, Regression
from itemlens.methods.joint.moderators import Moderators, Term
from itemlens.models.covariates import covariate_basis, whitened
from itemlens.models.fitted import FittedModel
from itemlens.models.omissions import omission_covariates
from itemlens.models.spec import ModelSpec
from itemlens.models.store import Store
from itemlens.tuning import TUNING

_FLAT_SD = 100.0
_SUBGROUP_REACH = 0.6
"""In SDs: the grid also covers subgroups this far from the mean."""
_LEAST_SHARE = 0.4
"""Of ability's variance. It bounds a starting value, and no estimate."""
_PER_COLUMN = 0.5
"""The default's priors are for the gap between two groups, which is two SDs of a column."""


def _common_fit(store: Store, responses: Responses, spec: ModelSpec) -> FittedModel:
    """Of everyone as one group."""
    nuisances = tuple(nuisance for nuisance in spec.nuisances if nuisance.kind != "omitting")
    pooled = store.get(Responses.as_one_group, responses)
    return store.fit(pooled, replace(spec, covariates="unused", nuisances=nuisances, builds_on=None))


def _start(
    fitted: FittedModel, regressions: list[Regression], moderation: Moderation, is_normal: bool = False
) -> Point:
    responses = fitted.responses
    limits.require_at_most(
        len(responses.items) * len(moderation.moves),
        limits.JOINT_EFFECTS,
        "Effects of background variables on items",
        "Use fewer variables, merge their labels, or analyse fewer items at once.",
    )
    fit = fitted.fit
    targets = fit.model.items.targets
    information = np.maximum(np.quantile(fitted.person_scores.se, 0.1, axis=0) ** -2.0 - 1, 0)
    means = _SUBGROUP_REACH * np.outer([-1, 1], np.ones(targets))
    covariances = np.tile(fit.model.correlation(fit.point.vector), (2, 1, 1))
    grid = Grid.covering(means, covariances, np.full(2, 0.5), np.diag(information), exact=is_normal)
    design = responses.design and responses.design.scaled(np.full(responses.people, 1 / responses.weights.mean()))
    codes = np.ascontiguousarray(dense(responses.answers.codes))
    common = Likelihood(fit.model, fit.sample, grid)
    moderated = Moderated(common, codes, design, tuple(regressions), moderation, is_normal)
    return moderated.at(np.append(fit.point.vector, np.zeros(moderated.size - len(fit.point.vector))))


def _with_trends(start: Point, fitted: FittedModel) -> Point:
    """Start each target's mean from the regression of the common fit's scores, corrected for their unreliability.

    The variance that is left becomes the unit of the density, so that the common fit's curves stay right as they are.
    """
    moderated = start.moderated
    scores = fitted.person_scores
    grid = moderated.common.grid
    vector = start.vector.copy()
    log_weights = grid.log_weights.copy()
    for target, (estimate, reliability) in enumerate(zip(scores.estimate.T, scores.reliability, strict=True)):
        columns = moderated.regressions[target].columns
        slopes = np.linalg.lstsq(columns.T @ columns, columns.T @ estimate)[0] / max(reliability, _LEAST_SHARE)
        left = max(1 - (columns @ slopes).var(), _LEAST_SHARE)
        vector[moderated.spans[target]] = slopes / left
        log_weights += (1 - 1 / left) * grid.nodes[:, target] ** 2 / 2
    common = replace(moderated.common, grid=replace(grid, log_weights=log_weights))
    return replace(moderated, common=common).at(vector)


def ability_regressions(model: Model, means: Array, spreads: Array, shapes: Array) -> list[Regression]:
    """Of the density's terms, on columns of unit variance: its lines, its products, and its spline terms."""
    density = model.density
    first = density.items.size
    spline_sds = np.repeat(TUNING.density_spline_sds[: density.splines], density.items.targets)
    return [
        *(Regression(term - first, means, _PER_COLUMN * TUNING.mean_sd) for term in density.lines),
        *(Regression(term - first, spreads, _PER_COLUMN * TUNING.variance_sd) for term in density.products),
        *(
            Regression(term - first, shapes, _PER_COLUMN * sd)
            for term, sd in zip(density.curved, spline_sds, strict=True)
        ),
    ]


def _habit_regressions(fitted: FittedModel, columns: Array) -> list[Regression]:
    """A difference in a habit of answering is no item's DIF."""
    density = fitted.fit.model.density
    habits = [nuisance for nuisance in fitted.spec.nuisances if nuisance.habit]
    return [
        Regression(density.habit(number)[0] - density.items.size, columns, _PER_COLUMN * TUNING.mean_sd)
        for number, nuisance in enumerate(habits)
        if nuisance.may_differ
    ]


def effect_columns(moderators: Moderators) -> tuple[Array, Array]:
    """Each effect's column, and what it moves. Every column moves the intercept, and the main ones the slope too."""
    main = np.flatnonzero(moderators.part == Term.MAIN)
    columns = np.append(np.arange(len(moderators.part)), main)
    return columns, np.repeat([INTERCEPT, SLOPE], [len(moderators.part), len(main)])


def item_moderation(columns: Array, moves: Array) -> Moderation:
    return Moderation(columns, moves, np.where(moves == SLOPE, TUNING.slope_dif_sd, TUNING.intercept_dif_sd))


def flexible_model(
    store: Store, responses: Responses, spec: ModelSpec, moderators: Moderators, with_effects: bool = True
) -> Point:
    """The default's model. Ability follows the variables by splines and products, or a trend would pass for DIF."""
    fitted = _common_fit(store, responses, spec)
    basis = covariate_basis(moderators.straight)
    means = basis.columns
    if any(nuisance.kind == "omitting" for nuisance in spec.nuisances):
        means = np.hstack([means, omission_covariates(responses)])
    lines = basis.columns[:, : basis.linear]
    regressions = ability_regressions(fitted.fit.model, means, whitened(standardised(moderators.values)), lines)
    columns, moves = effect_columns(moderators) if with_effects else np.empty((2, 0), int)
    moderation = item_moderation(moderators.centred[:, columns], moves)
    return _with_trends(_start(fitted, regressions + _habit_regressions(fitted, lines), moderation), fitted)


def classical_model(store: Store, responses: Responses, spec: ModelSpec, columns: Array) -> Point:
    """theta ~ N(x'g, exp(x'h)), with each column's effect on the intercepts, and then each one's on the slopes."""
    fitted = _common_fit(store, responses, ModelSpec("ml", nuisances=spec.nuisances))
    regressions = [Regression(term, columns, _FLAT_SD) for term in (0, 1)]
    moves = np.repeat([INTERCEPT, SLOPE], columns.shape[1])
    moderation = Moderation(np.hstack([columns, columns]), moves, np.full(len(moves), _FLAT_SD))
    return _start(fitted, regressions + _habit_regressions(fitted, columns), moderation, is_normal=True)
