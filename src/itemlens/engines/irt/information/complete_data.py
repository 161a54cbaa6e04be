"""What the answers would tell of the parameters if each person's latent variables were known."""

import numpy as np

from itemlens.engines.arrays import Array
from itemlens.engines.irt.factors import spline_basis
from itemlens.engines.irt.likelihood import EStep, Likelihood
from itemlens.engines.irt.model import Model

DAMPING = 0.02
"""Added to the information, to bound whatever the data say nothing about."""
_WARP_SPLINES = 2
_NUDGE = 1e-6


def _density_covariances(point: EStep, values: Array) -> Array:
    """(groups, rows, rows) of (groups, rows, nodes) values, summed over each group's people."""
    centred = values - values @ point.densities[..., None]
    people = point.densities * point.likelihood.sample.group_weights[:, None]
    return (centred * people[:, None]) @ np.swapaxes(centred, 1, 2)


def block_positions(model: Model) -> list[Array]:
    """The local parameters of each kind's items, and then those of the density: (blocks, size) each."""
    return [*(kind.parameters for kind in model.items.kinds), np.arange(model.items.size, model.local_size)[None]]


def complete_blocks(point: EStep) -> list[Array]:
    """Roughly the information within each of `block_positions`: (groups, blocks, size, size) each.

    An item's is the sum of its squared scores, and a log-linear density's is the covariance of its terms.
    """
    likelihood = point.likelihood
    covariates = likelihood.model.density.covariates
    terms = np.vstack([likelihood.density_terms, *[likelihood.abilities.T] * covariates])
    density = _density_covariances(point, terms)
    if covariates:
        sizes = [len(likelihood.density_terms), *[likelihood.model.items.targets] * covariates]
        columns = np.repeat(np.arange(1 + covariates), sizes)
        rows = np.column_stack([np.ones(len(likelihood.sample.weights)), likelihood.sample.covariates])
        density *= (rows.T @ rows / len(rows))[np.ix_(columns, columns)]
    by_kind = [curves.score_squares(response, counts) for curves, response, counts in point.by_kind()]
    return [*by_kind, density[:, None]]


def curvatures(point: EStep) -> list[Array]:
    """For each kind, minus the second derivative of the expected complete-data log-likelihood."""
    return [curves.curvature(point.local, response, counts) for curves, response, counts in point.by_kind()]


def _warp_curves(likelihood: Likelihood, abilities: Array) -> Array:
    items = likelihood.model.items
    return spline_basis(abilities, max(items.splines, _WARP_SPLINES if items.targets == 1 else 0))


def warp_information(point: EStep) -> tuple[Array, Array]:
    """The information about some warps of the ability scale: with the local parameters, (groups, local, warps), and
    among themselves, (groups, warps, warps). A warp moves one target by one of a few curves, theta + w c(theta).

    An answer's score for it is (d log P / dz) (dz / d theta) c, and the density's is (d log f / d theta) c + c'.
    """
    likelihood = point.likelihood
    model = likelihood.model
    targets = model.items.targets
    curves = _warp_curves(likelihood, likelihood.abilities)
    nodes = len(likelihood.nodes)
    warps = targets * len(curves)

    crossed = np.zeros((model.groups, model.local_size, targets, len(curves)))
    at_nodes = np.zeros((model.groups, targets, targets, nodes))
    for (own, response, counts), term_rises in zip(point.by_kind(), likelihood.predictor_rises, strict=True):
        kind = own.kind
        predictor = point.local[:, kind.parameters[:, kind.of_argument[0]]]
        rises = (predictor[:, None, :, None] @ term_rises)[..., 0, :]  # groups, targets, items, points
        weighted = counts * response.by_predictor
        information = (weighted * response.by_predictor).sum(axis=2)
        by_point = np.einsum("gfin,ghin->gfhn", rises * information[:, None], rises)
        at_nodes += by_point.reshape(*at_nodes.shape, -1).sum(axis=-1)
        with_parameters = own.summed_scores(response, weighted)
        at_points = curves.repeat(rises.shape[-1] // nodes, axis=1)
        for target in range(targets):
            crossed[:, kind.parameters, target] = (with_parameters * rises[:, target, :, None]) @ at_points.T
    among = ((at_nodes[:, :, :, None] * curves) @ curves.T).transpose(0, 1, 3, 2, 4).reshape(model.groups, warps, warps)

    nudged = [likelihood.nodes + _NUDGE * step for step in np.eye(likelihood.nodes.shape[1])[:targets]]
    by_density = (np.array([model.density.terms(own) for own in nudged]) - likelihood.density_terms) / _NUDGE
    by_curve = (np.array([_warp_curves(likelihood, own[:, :targets]) for own in nudged]) - curves) / _NUDGE
    density_rises = np.einsum("gt,ftn->gfn", point.local[:, model.density.coefficients], by_density)
    scores = (density_rises[:, :, None] * curves + by_curve).reshape(model.groups, warps, -1)
    terms = np.broadcast_to(likelihood.density_terms, (model.groups, *likelihood.density_terms.shape))
    density = _density_covariances(point, np.concatenate([scores, terms], axis=1))
    crossed[:, model.density.coefficients] = density[:, warps:, :warps].reshape(model.groups, -1, targets, len(curves))
    return crossed.reshape(model.groups, -1, warps), among + density[:, :warps, :warps]
