"""Maximise the marginal likelihood.

The steps are those of the EM gradient algorithm, accelerated by limited-memory BFGS and shortened until the
objective rises, so that a fit cannot diverge. A fit that crawls all the same turns to Newton's steps.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from itemlens.engines.arrays import Array
from itemlens.engines.irt.information.observed import MOST_ITEMS_IN_FULL
from itemlens.engines.irt.likelihood import EStep, Likelihood
from itemlens.engines.irt.model import Model
from itemlens.engines.irt.quadrature import Grid
from itemlens.engines.irt.sample import Sample
from itemlens.engines.irt.start import starting_vector
from itemlens.engines.irt.steps import Solver, expanded_em_solver, newton_solver
from itemlens.parallel import announce, checkpoint

_MOST_STEPS = 500
_LONGEST_STEP = 1.5
_NOTHING_LEFT = 1e-6
_MOST_GRIDS = 4
_FURTHEST_MEAN, _WIDEST_SD = 3.0, 2.0
_MOST_FOR_NEWTON = 1500


@dataclass(frozen=True, eq=False)
class Fit:
    point: EStep
    free: Array
    """(contrasts, items) true where the item is untied."""
    converged: bool
    steps: int

    @property
    def model(self) -> Model:
        return self.point.likelihood.model

    @property
    def sample(self) -> Sample:
        return self.point.likelihood.sample

    @property
    def nodes(self) -> Array:
        return self.point.likelihood.grid.nodes

    def moments(self) -> tuple[Array, Array]:
        """Each group's ability means, (groups, factors), and covariances, (groups, factors, factors)."""
        return moments(self.point.densities, self.nodes)


def moments(densities: Array, nodes: Array) -> tuple[Array, Array]:
    means = densities @ nodes
    centred = nodes - means[:, None]
    return means, np.swapaxes(centred * densities[..., None], 1, 2) @ centred


def estimate(model: Model, sample: Sample, free: Array, exact: bool, start: Fit | None = None) -> Fit:
    """Fit the model, moving to a better grid where the estimates call for one.

    `exact` is for parameters and likelihoods that are reported. Tests by one-step estimates need fewer digits.
    """
    if start is None:
        vector = starting_vector(model, sample, free)
        factors = model.items.factors
        standard = np.zeros((1, factors)), np.eye(factors)[None], np.ones(1)
        grid = Grid.covering(*standard, 1.3 * _peak_information(model, sample, vector), exact)
        likelihood = Likelihood(model, sample, grid)
    else:
        likelihood, kept = start.point.likelihood, model.estimated(free)
        vector = np.zeros_like(start.point.vector)
        vector[kept] = start.point.vector[kept]
    rough = max(0.01, model.items.size / 10_000)
    tolerance, steps = (1e-7 if model.items.factors < 4 else 1e-4) if exact else rough, 0
    shares = sample.group_weights / sample.group_weights.sum()
    point, grids = likelihood.at(vector), 1
    # A first rough fit tells whether the grid will do, before any effort goes into the last digits.
    target = tolerance if start else max(tolerance, 0.3) if model.items.factors > 1 else tolerance
    while True:
        fit = maximise(point, free, target)
        steps += fit.steps
        means, covariances = _to_cover(fit)
        wanted = Grid.covering(means, covariances, shares, _peak_information(model, sample, fit.point.vector), exact)
        if grids < _MOST_GRIDS and not fit.point.likelihood.grid.serves_for(wanted):
            point, grids = Likelihood(model, sample, wanted).at(fit.point.vector), grids + 1
        elif target > tolerance:
            point, target = fit.point, tolerance
        else:
            return Fit(fit.point, free, fit.converged, steps)


def _to_cover(fit: Fit) -> tuple[Array, Array]:
    """The groups' moments, within bounds if the curves bend. Such a model's unit is arbitrary, and it can gain a little
    by piling a group at the edge of the grid; a grid that followed would lead it out without end."""
    means, covariances = fit.moments()
    if fit.model.items.bends:
        variances, axes = np.linalg.eigh(covariances)
        means = means.clip(-_FURTHEST_MEAN, _FURTHEST_MEAN)
        covariances = (axes * np.minimum(variances, _WIDEST_SD**2)[:, None]) @ np.swapaxes(axes, 1, 2)
    return means, covariances + 1e-3 * np.eye(fit.model.items.factors)


def maximise(point: EStep, free: Array, tolerance: float, solver: Solver | None = None) -> Fit:
    """Climb until the next step promises less than `tolerance`. `solver` applies a known inverse Hessian."""
    model = point.likelihood.model
    active = model.estimated(free)
    history: deque[tuple[Array, Array]] = deque(maxlen=25)
    solve, settled, is_fresh = solver, 0, False
    is_small = point.likelihood.sample.answers.items <= MOST_ITEMS_IN_FULL and len(active) <= _MOST_FOR_NEWTON
    patience = 40 if model.items.factors < 4 else 120  # Newton's steps are far dearer over thousands of nodes
    for step in range(_MOST_STEPS):
        checkpoint()
        announce("Fitting the item response model")
        if step % patience == patience - 1 and is_small:
            solve = solver = newton_solver(point, active)
            history.clear()
        elif solve is None or (
            solver is None and (step in (1, 7) or step % 15 == 14 or (not is_small and step % 3 == 0))
        ):
            solve = expanded_em_solver(point, active)
        gradient = point.gradient[active]
        direction = _accelerated(gradient, history, solve)
        promise = float(gradient @ direction)
        # EM's step can understate what is left to gain, so one small promise is not yet convergence.
        settled = settled + 1 if promise < tolerance else 0
        if settled > (0 if solver else 2) or promise < min(tolerance, _NOTHING_LEFT):
            return Fit(point, free, True, step)
        following = _line_search(point, active, direction, promise)
        if following is None:
            if is_fresh:
                return Fit(point, free, promise < 0.05 or not model.is_valid(_moved(point, active, direction)), step)
            history.clear()
            solve, solver, is_fresh = None, None, True
            continue
        is_fresh = False
        moved, change = (following.vector - point.vector)[active], gradient - following.gradient[active]
        if moved @ change > 1e-3 * moved @ gradient:
            history.append((moved, change))
        point = following
    return Fit(point, free, False, _MOST_STEPS)


def _moved(point: EStep, active: Array, step: Array) -> Array:
    vector = point.vector.copy()
    vector[active] += step
    return vector


def _line_search(point: EStep, active: Array, direction: Array, promise: float) -> EStep | None:
    length = min(1.0, _LONGEST_STEP / np.abs(direction).max())
    for _ in range(16):
        vector = _moved(point, active, length * direction)
        if point.likelihood.model.is_valid(vector):
            trial = point.likelihood.at(vector)
            if trial.objective >= point.objective + 1e-4 * length * promise:
                return trial
        length *= 0.35
    return None


def _accelerated(gradient: Array, history: deque[tuple[Array, Array]], solve: Solver) -> Array:
    direction, shares = gradient.copy(), []
    for moved, change in reversed(history):
        shares.append(moved @ direction / (moved @ change))
        direction -= shares[-1] * change
    direction = solve(direction)
    for (moved, change), share in zip(history, reversed(shares), strict=True):
        direction += moved * (share - change @ direction / (moved @ change))
    return direction


def _peak_information(model: Model, sample: Sample, vector: Array) -> Array:
    """The information in a typical person's answers, where along the diagonal of ability the test gives most."""
    items, answers = model.items, sample.original
    common = vector[model.item_column]
    diagonal = np.linspace(-3, 3, 13)[:, None] * np.ones(items.factors)
    answered = answers.by_item(answers.cell_counts) / answers.people
    information = items.predictor_information(common, diagonal) * answered[:, None]
    slopes = np.clip(items.slopes(common), -6, 6)
    peak = ((slopes**2).sum(axis=1) @ information).argmax()
    return slopes.T @ (slopes * information[:, peak, None])
