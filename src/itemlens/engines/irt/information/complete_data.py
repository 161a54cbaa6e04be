"""What the answers would tell of the parameters if each person's ability were known."""

import numpy as np

from itemlens.engines.arrays import Array
from itemlens.engines.irt.likelihood import EStep
from itemlens.engines.irt.model import Model

DAMPING = 0.02
"""Added to the information, to bound whatever the data say nothing about."""


def _density_covariances(point: EStep, values: Array) -> Array:
    """(groups, rows, rows) of (groups, rows, nodes) values, summed over each group's people."""
    centred = values - values @ point.densities[..., None]
    people = point.densities * point.likelihood.sample.group_weights[:, None]
    return (centred * people[:, None]) @ np.swapaxes(centred, 1, 2)


def block_positions(model: Model) -> list[Array]:
    """The local parameters of each kind's items, and then those of the density: (blocks, size) each."""
    return [*(kind.parameters for kind in model.items.kinds), np.arange(model.items.size, model.local_size)[None]]


def complete_blocks(point: EStep) -> list[Array]:
    """Roughly the information within each of `block_positions`: (groups, blocks, size, size) each."""
    likelihood, model, sample = point.likelihood, point.likelihood.model, point.likelihood.sample
    factors, size = model.items.factors, model.density_size
    terms = np.concatenate([np.arange(size), np.tile(np.arange(factors), model.covariates)])
    density = _density_covariances(point, likelihood.density_terms[terms])
    if model.covariates:
        columns = np.repeat(np.arange(1 + model.covariates), [size] + [factors] * model.covariates)
        rows = np.column_stack([np.ones(len(sample.weights)), sample.covariates])
        density *= (rows.T @ rows / len(rows))[np.ix_(columns, columns)]
    return [*point.score_squares(), density[:, None]]


def warp_information(point: EStep) -> tuple[Array, Array]:
    """The information about some warps of the ability scale: with the local parameters, (groups,
    local, warps), and among themselves, (groups, warps, warps). A warp moves one factor by one of a few curves."""
    likelihood, model = point.likelihood, point.likelihood.model
    by_basis, by_density, by_curve = likelihood.slopes
    curves, groups, factors, size = likelihood.warp_curves, model.groups, model.items.factors, model.items.size
    own = slice(size, size + model.density_size)
    crossed = np.zeros((groups, model.local_size, factors, len(curves)))
    at_nodes = np.zeros((groups, factors, factors, curves.shape[1]))
    for kind, response, derivatives in zip(model.items.kinds, point.responses, point.derivatives, strict=True):
        terms = point.local[:, kind.parameters[:, : kind.terms.shape[1]]]
        rises = (terms[:, None, :, None] @ by_basis[:, kind.terms])[..., 0, :]  # groups, factors, items, nodes
        weighted = point.counts[:, kind.cells] * response.by_predictor
        with_parameters = np.einsum("gicn,gicnp->gipn", weighted, derivatives)
        information = (weighted * response.by_predictor).sum(axis=2)
        at_nodes += np.einsum("gfin,ghin->gfhn", rises * information[:, None], rises)
        for factor in range(factors):
            crossed[:, kind.parameters, factor] = (with_parameters * rises[:, factor, :, None]) @ curves.T
    warps = factors * len(curves)
    among = ((at_nodes[:, :, :, None] * curves) @ curves.T).transpose(0, 1, 3, 2, 4).reshape(groups, warps, warps)
    density_rises = np.einsum("gt,ftn->gfn", point.local[:, own], by_density)
    scores = (density_rises[:, :, None] * curves + by_curve).reshape(groups, warps, -1)
    terms = np.broadcast_to(likelihood.density_terms, (groups, *likelihood.density_terms.shape))
    density = _density_covariances(point, np.concatenate([scores, terms], axis=1))
    crossed[:, own] = density[:, warps:, :warps].reshape(groups, -1, factors, len(curves))
    return crossed.reshape(groups, -1, warps), among + density[:, :warps, :warps]


def curvatures(point: EStep) -> list[Array]:
    """For each kind, minus the second derivative of the expected complete-data log-likelihood."""
    likelihood, blocks, step = point.likelihood, [], 1e-5
    for index, kind in enumerate(likelihood.model.items.kinds):
        counts = point.counts[:, kind.cells]
        if kind.family != "3pl" and kind.cells.shape[1] == 2:
            terms = likelihood.basis[kind.terms]
            weight = counts.sum(axis=2) * np.exp(point.responses[index].log_p.sum(axis=2))
            blocks.append((terms * weight[:, :, None]) @ np.swapaxes(terms, 1, 2))
            continue
        columns = []
        for position in kind.parameters.T:
            nudge = np.zeros(likelihood.model.local_size)
            nudge[position] = step
            below, above = (
                kind.gradient(kind.respond(point.local + sign * nudge, likelihood.basis), likelihood.basis, counts)
                for sign in (-1, 1)
            )
            columns.append((below - above) / (2 * step))
        blocks.append(np.stack(columns, axis=-1))
    return blocks
