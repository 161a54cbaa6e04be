"""Maximise a moderated likelihood: by limited-memory BFGS, from the inverse of the people's squared scores."""

from collections import deque
from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from itemlens.engines.arrays import Array
from itemlens.engines.irt.maximise import History, accelerate
from itemlens.engines.irt.steps import Solver
from itemlens.engines.mnlfa.information import rough_information
from itemlens.engines.mnlfa.model import Point
from itemlens.errors import FitError
from itemlens.parallel import announce

_MOST_STEPS = 300
PEOPLE_FOR_STEPS = 10_000
_LONGEST_STEP = 1.5
_FRESH_SCALING_EVERY = 12
_SHORTEST_STEP = 1e-6
_STALLED_PROMISE = 0.05
"""A fit that can rise no further, and is promised less than this, has converged."""


def solver_of(information: Array) -> Solver:
    factor = cho_factor(information, check_finite=False)
    return lambda gradient: cho_solve(factor, gradient, check_finite=False)


def line_search(
    point: Point, positions: Array, direction: Array, promise: float, objective: Callable[[Point], float]
) -> Point | None:
    """Backtrack until Armijo's condition holds."""
    length = min(1.0, _LONGEST_STEP / np.abs(direction).max())
    while length > _SHORTEST_STEP:
        vector = point.vector.copy()
        vector[positions] += length * direction
        trial = point.moderated.at(vector)
        is_valid = point.moderated.model.is_valid(trial.common)
        if is_valid and objective(trial) >= objective(point) + 0.1 * length * promise:
            return trial
        length *= 0.4
    return None


def maximise(
    point: Point, free: Array, tolerance: float, solve: Solver | None = None, most_steps: int = _MOST_STEPS
) -> Point:
    """With the effects of the (effects, items) mask `free`, until the next step promises less than `tolerance`."""
    moderated = point.moderated
    positions = moderated.estimated(free)
    if point.effects[~free].any():
        vector = point.vector.copy()
        vector[moderated.effects[~free]] = 0
        point = moderated.at(vector)
    history: History = deque(maxlen=2 * _FRESH_SCALING_EVERY)
    for step in range(1, most_steps):
        announce("Fitting the joint model")
        if solve is None or step % _FRESH_SCALING_EVERY == 0:
            solve = solver_of(rough_information(point, free, PEOPLE_FOR_STEPS))
        gradient = point.gradient[positions]
        direction = accelerate(gradient, history, solve)
        promise = float(gradient @ direction)
        if promise < tolerance:
            return point
        following = line_search(point, positions, direction, promise, lambda own: own.objective)
        if following is None and not history:
            if promise < _STALLED_PROMISE:
                return point
            break
        if following is None:
            history.clear()
            continue
        moved = (following.vector - point.vector)[positions]
        change = gradient - following.gradient[positions]
        if moved @ change > 1e-3 * moved @ gradient:  # BFGS needs positive curvature along the move
            history.append((moved, change))
        point = following
    raise FitError("The model of all the background variables together did not converge.")
