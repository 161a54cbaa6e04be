"""Maximise the marginal likelihood on one grid.

The steps are those of the EM gradient algorithm (Lange, 1995), accelerated by limited-memory BFGS and shortened until
the objective rises, so that a fit cannot diverge. A fit that crawls all the same turns to Newton's steps.
"""

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from itemlens.engines.arrays import Array
from itemlens.engines.irt.information.observed import MOST_ITEMS_IN_FULL
from itemlens.engines.irt.likelihood import EStep
from itemlens.engines.irt.model import Model
from itemlens.engines.irt.sample import Sample
from itemlens.engines.irt.steps import Solver, expanded_em_solver, newton_solver
from itemlens.parallel import announce, checkpoint

_MOST_STEPS = 500
_LONGEST_STEP = 1.5
_NOTHING_LEFT = 1e-6
_MOST_FOR_NEWTON = 1500
_REMEMBERED_STEPS = 25

History = deque[tuple[Array, Array]]
"""Recent moves, each with the fall in the gradient that it brought."""


@dataclass(frozen=True, eq=False)
class Fit:
    point: EStep
    free: Array
    """(contrasts, items) true where the item may differ between groups."""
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
        """(nodes, targets): the grid of abilities."""
        return self.point.likelihood.grid.nodes

    def by_ability(self, values: Array) -> Array:
        """Values at the E step's nodes, (..., nodes), as (..., abilities, habit nodes)."""
        return values.reshape(*values.shape[:-1], len(self.nodes), -1)

    @cached_property
    def densities(self) -> Array:
        """(groups, nodes): each group's distribution of ability."""
        return self.by_ability(self.point.densities).sum(axis=-1)

    def moments(self) -> tuple[Array, Array]:
        """Each group's ability means, (groups, targets), and covariances, (groups, targets, targets)."""
        means = self.densities @ self.nodes
        centred = self.nodes - means[:, None]
        return means, np.swapaxes(centred * self.densities[..., None], 1, 2) @ centred


def _is_due(step: int, is_small: bool) -> bool:
    """Whether to measure EM's scaling again. It changes most at first, and costs little beside a large E step."""
    return step in (1, 7) or step % 15 == 14 or (not is_small and step % 3 == 0)


def maximise(
    point: EStep, free: Array, tolerance: float, solver: Solver | None = None, most_steps: int | None = None
) -> Fit:
    """Step until the next step promises less than `tolerance`. `solver` applies a known inverse Hessian."""
    model = point.likelihood.model
    active = model.estimated(free)
    is_small = point.likelihood.sample.answers.items <= MOST_ITEMS_IN_FULL and len(active) <= _MOST_FOR_NEWTON
    patience = 40 if model.items.targets < 4 else 120  # Newton's steps are far dearer over thousands of nodes
    history: History = deque(maxlen=_REMEMBERED_STEPS)
    solve = solver
    small_promises = 0
    is_restarted = False
    most_steps = most_steps or _MOST_STEPS
    for step in range(most_steps):
        checkpoint()
        announce("Fitting the item response model")
        if step % patience == patience - 1 and is_small:
            solve = solver = newton_solver(point, active)
            history.clear()
        elif solve is None or (solver is None and _is_due(step, is_small)):
            solve = expanded_em_solver(point, active)
        gradient = point.gradient[active]
        direction = accelerate(gradient, history, solve)
        promise = float(gradient @ direction)
        # EM's step can understate what is left to gain, so one small promise is not yet convergence.
        small_promises = small_promises + 1 if promise < tolerance else 0
        if small_promises > (0 if solver else 2) or promise < min(tolerance, _NOTHING_LEFT):
            return Fit(point, free, True, step)
        following = _line_search(point, active, direction, promise)
        if following is None and is_restarted:
            is_at_boundary = not model.is_valid(_moved(point, active, direction))
            return Fit(point, free, promise < 0.05 or is_at_boundary, step)
        is_restarted = following is None
        if following is None:
            history.clear()
            solve = solver = None
            continue
        moved = (following.vector - point.vector)[active]
        change = gradient - following.gradient[active]
        if moved @ change > 1e-3 * moved @ gradient:  # BFGS needs positive curvature along the move
            history.append((moved, change))
        point = following
    return Fit(point, free, False, most_steps)


def _moved(point: EStep, active: Array, step: Array) -> Array:
    vector = point.vector.copy()
    vector[active] += step
    return vector


def _line_search(point: EStep, active: Array, direction: Array, promise: float) -> EStep | None:
    """Backtrack until Armijo's condition holds."""
    length = min(1.0, _LONGEST_STEP / np.abs(direction).max())
    for _ in range(16):
        vector = _moved(point, active, length * direction)
        if point.likelihood.model.is_valid(vector):
            trial = point.likelihood.at(vector)
            if trial.objective >= point.objective + 1e-4 * length * promise:
                return trial
        length *= 0.35
    return None


def accelerate(gradient: Array, history: History, solve: Solver) -> Array:
    """The two-loop recursion of limited-memory BFGS, with `solve` as its first inverse Hessian."""
    direction = gradient.copy()
    shares = []
    for moved, change in reversed(history):
        shares.append(moved @ direction / (moved @ change))
        direction -= shares[-1] * change
    direction = solve(direction)
    for (moved, change), share in zip(history, reversed(shares), strict=True):
        direction += moved * (share - change @ direction / (moved @ change))
    return direction
