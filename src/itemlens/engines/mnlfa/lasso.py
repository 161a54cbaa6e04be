"""The lasso (Belzak and Bauer, 2020): maximise  log-likelihood - tau x sum of |effect|  along falling tau.

Each step maximises a quadratic in place of the likelihood (proximal Newton; Lee, Sun and Saunders, 2014). The other
parameters are profiled out of it, and the effects are found by coordinate descent. Each set of nonzero effects is
refitted without the penalty, and judged by  BIC = -2 log-likelihood + log(people) x effects.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from itemlens.engines.arrays import Array
from itemlens.engines.mnlfa.information import rough_information
from itemlens.engines.mnlfa.maximise import PEOPLE_FOR_STEPS, line_search, maximise, solver_of
from itemlens.engines.mnlfa.model import Point
from itemlens.errors import FitError

SMALLEST_SHARE = 0.02
"""Of the tau at which the first effect enters, where the path ends."""
_PATH_TOLERANCE = 1e-2
_MOST_STEPS = 60
"""A fit from the last one takes a handful, unless an estimate is running away."""


class Step(NamedTuple):
    tau: float
    point: Point
    refit: Point
    bic: float


@dataclass(frozen=True, eq=False)
class Lasso:
    start: Point
    """The fit with no effects."""
    allowed: Array
    """(effects, items) true where an effect may enter."""
    information: Array
    profile: Array
    """(other parameters, allowed effects): how those follow a change in these."""
    inverse: Array
    curvature: Array

    @classmethod
    def of(cls, point: Point, allowed: Array) -> "Lasso":
        start = maximise(point, np.zeros_like(allowed), _PATH_TOLERANCE)
        information = rough_information(start, allowed, PEOPLE_FOR_STEPS)
        others = len(information) - allowed.sum()
        inverse = np.linalg.inv(information[:others, :others])
        profile = -inverse @ information[:others, others:]
        curvature = information[others:, others:] + information[others:, :others] @ profile
        return cls(start, allowed, information, profile, inverse, curvature)

    def fit(self, point: Point, tau: float, tolerance: float = _PATH_TOLERANCE) -> Point:
        positions = point.moderated.estimated(self.allowed)

        def penalised(own: Point) -> float:
            return own.objective - tau * np.abs(own.effects).sum()

        for _ in range(_MOST_STEPS):
            gradient = point.gradient[positions]
            by_other, by_effect = np.split(gradient, [len(self.inverse)])
            current = point.effects[self.allowed]
            from itemlens.engines.mnlfa.kernel import descend  # Numba is slow to import

            effects = descend(self.curvature, by_effect + by_other @ self.profile, current, tau)
            move = effects - current
            direction = np.concatenate([self.inverse @ by_other + self.profile @ move, move])
            promise = gradient @ direction - tau * (np.abs(effects).sum() - np.abs(current).sum())
            following = line_search(point, positions, direction, promise, penalised) if promise > tolerance else None
            if following is None:  # the last step is taken whole, since a shortened one leaves no effect at zero
                vector = point.vector.copy()
                vector[positions] += direction if promise <= tolerance else 0
                return point.moderated.at(vector)
            point = following
        raise FitError("The lasso did not converge.")

    def refit(self, point: Point, start: Point | None = None) -> Point:
        """Without the penalty, on the nonzero effects of `point`."""
        free = point.effects != 0
        kept = np.append(np.ones(len(self.inverse), bool), free[self.allowed])
        solve = solver_of(self.information[np.ix_(kept, kept)])
        return maximise(start or point, free, _PATH_TOLERANCE, solve, _MOST_STEPS)

    def step(self, point: Point, tau: float, last: Step | None = None, tolerance: float = _PATH_TOLERANCE) -> Step:
        point = self.fit(point, tau, tolerance)
        if last and np.array_equal(last.point.effects != 0, point.effects != 0):
            return Step(tau, point, last.refit, last.bic)
        refit = self.refit(point, last and last.refit)
        price = np.log(len(point.moderated.codes)) * np.count_nonzero(point.effects)
        return Step(tau, point, refit, price - 2 * refit.log_likelihood)

    def path(self, steps: int) -> Iterator[Step]:
        """At evenly falling log tau, for as long as the data can bear the effects that enter."""
        gradient = self.start.gradient[self.start.moderated.estimated(self.allowed)]
        by_other, by_effect = np.split(gradient, [len(self.inverse)])
        first = 1.01 * np.abs(by_effect + by_other @ self.profile).max(initial=1e-6)
        last = None
        for tau in (first * np.geomspace(1, SMALLEST_SHARE, steps)).tolist():
            try:
                last = self.step(last.point if last else self.start, tau, last)
            except FitError:
                if last is None:
                    raise
                return
            yield last
