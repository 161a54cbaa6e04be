"""Approximate inverse Hessians, which scale the optimiser's steps."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from itemlens.engines.arrays import Array, Matrix, block_diagonal, dense, diagonal
from itemlens.engines.irt.information import FullInformation, positive_inverse
from itemlens.engines.irt.likelihood import Point

Solver = Callable[[Array], Array]
_DAMPING = 0.02
"""Added to the information, to bound the first steps of parameters that the data say nothing about."""
_MOST_WARPS = 48


def solver_of(matrix: Matrix) -> Solver:
    if not sparse.issparse(matrix):
        return np.linalg.inv(matrix).__matmul__
    options = {"SymmetricMode": True}
    return splu(sparse.csc_array(matrix), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).solve


def _prior_curvature(point: Point, active: Array) -> Matrix:
    return point.likelihood.model.prior_curvature(point.vector)[active][:, active]


def newton_solver(point: Point, active: Array) -> Solver:
    """Costs as much as a dozen steps, and pays where the likelihood has a long, flat ridge."""
    model = point.likelihood.model
    hessian = FullInformation(point).through(model.jacobian(point.vector)[:, active]) + _prior_curvature(point, active)
    return positive_inverse(dense(hessian), model.prior_precision.min()).__matmul__


def _density_covariances(point: Point, values: Array) -> Array:
    """(groups, rows, rows) of (groups, rows, nodes) values, summed over each group's people."""
    centred = values - values @ point.densities[..., None]
    people = point.densities * point.likelihood.sample.group_weights[:, None]
    return (centred * people[:, None]) @ np.swapaxes(centred, 1, 2)


def _complete_information(point: Point) -> Matrix:
    """Roughly the information about all local parameters were abilities known."""
    likelihood, model, sample = point.likelihood, point.likelihood.model, point.likelihood.sample
    factors, size = model.items.factors, model.density_size
    terms = np.concatenate([np.arange(size), np.tile(np.arange(factors), model.covariates)])
    density = _density_covariances(point, likelihood.density_terms[terms])
    if model.covariates:
        columns = np.repeat(np.arange(1 + model.covariates), [size] + [factors] * model.covariates)
        rows = np.column_stack([np.ones(len(sample.weights)), sample.covariates])
        density *= (rows.T @ rows / len(rows))[np.ix_(columns, columns)]
    positions = [kind.parameters for kind in model.items.kinds] + [model.items.size + np.arange(len(terms))[None]]
    return block_diagonal(positions, [*point.score_squares(), density[:, None]], model.local_size)


def _warp_information(point: Point) -> tuple[Array, Array]:
    """The information were abilities known about some warps of the ability scale: with the local parameters, (groups,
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


def expanded_em_solver(point: Point, active: Array) -> Solver:
    """EM's own scaling, less what would be spent on warps of the ability scale if those were estimated too.

    Plain EM crawls where the items' curves can stand in for such a warp, since known abilities would pin the scale
    and answers do not. This is parameter expansion (Liu, Rubin and Wu, 1998), by Woodbury's identity.
    """
    jacobian = point.likelihood.model.jacobian(point.vector)[:, active]
    information = jacobian.T @ (_complete_information(point) @ jacobian) + _prior_curvature(point, active)
    solve = solver_of(information + diagonal(np.full(len(active), _DAMPING)))
    crossed, among = _warp_information(point)
    groups, _, warps = crossed.shape
    # Of a few groups, each has warps of its own; many share theirs.
    sharing = np.eye(groups) if groups * warps <= _MOST_WARPS else np.ones((groups, 1))
    crossed = jacobian.T @ (crossed[:, :, None] * sharing[:, None, :, None]).reshape(jacobian.shape[0], -1)
    among = np.einsum("gkl,gs,gt->sktl", among, sharing, sharing).reshape(crossed.shape[1], -1)
    through = solve(crossed)
    lifted = through @ positive_inverse(among * (1 + 1e-4) - crossed.T @ through, _DAMPING)
    return lambda gradient: solve(gradient) + lifted @ (gradient @ through)
