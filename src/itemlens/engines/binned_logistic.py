"""Many small logistic regressions at once, on counts in the same bins, with the score test of one more column."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from itemlens.engines.arrays import Array

_PRIOR_SD = 4.0
"""In logits, as for an item's DIF. It keeps the coefficients of a rare outcome finite."""
_MOST_STEPS = 30
_LONGEST_STEP = 2.0


def _information(variances: Array, design: Array) -> Array:
    return (design.T * variances[:, None]) @ design + np.eye(design.shape[1]) / _PRIOR_SD**2


def fit_logistic(events: Array, trials: Array, design: Array) -> Array:
    """(outcomes, columns) coefficients, from (outcomes, bins) counts and a (bins, columns) design."""
    coefficients = np.zeros((len(events), design.shape[1]))
    for _ in range(_MOST_STEPS):
        p = expit(coefficients @ design.T)
        gradient = (events - trials * p) @ design - coefficients / _PRIOR_SD**2
        step = np.linalg.solve(_information(trials * p * (1 - p), design), gradient[..., None])[..., 0]
        longest = np.abs(step).max(axis=1, keepdims=True)
        coefficients += step * _LONGEST_STEP / np.maximum(longest, _LONGEST_STEP)
        if longest.max() < 1e-6:
            break
    return coefficients


class ScoreTest(NamedTuple):
    """With g the tested column less its weighted projection on the design:

    score = sum of g (events - trials p),    information = sum of g^2 trials p (1 - p)
    """

    p: Array
    """(outcomes, bins) under the null hypothesis."""
    g: Array
    score: Array
    information: Array

    @classmethod
    def of(cls, events: Array, trials: Array, design: Array, tested: Array) -> "ScoreTest":
        p = expit(fit_logistic(events, trials, design) @ design.T)
        variances = trials * p * (1 - p)
        projection = np.linalg.solve(_information(variances, design), ((variances * tested) @ design)[..., None])
        g = tested - projection[..., 0] @ design.T
        return cls(p, g, np.vecdot(g, events - trials * p), np.vecdot(g**2, variances))
