"""Proportional-odds regression (logistic, for two categories) on a table of counts, for many items at once."""

from dataclasses import dataclass

import numpy as np

from itemlens.engines.arrays import Array
from itemlens.engines.links import graded, graded_start

NO_PENALTY = 1e-9
_MOST_STEPS = 60


@dataclass(frozen=True, eq=False)
class Regression:
    coefficients: Array
    """(items, columns + shapes): the design's columns, of which the first is the intercept, then the log gaps."""
    covariance: Array
    objective: Array
    """(items,) the log-likelihood less the penalty."""
    scores: Array
    """(items, categories, rows, coefficients): the derivative of one person's log-likelihood."""


def proportional_odds(
    counts: Array, design: Array, penalty: Array | float, start: Regression | None = None
) -> Regression:
    """Fit (items, categories, rows) counts on a (rows, columns) design by Fisher scoring with step halving.

    `penalty` is the ridge on the columns after the intercept. `start` is a fit on the first few columns;
    starting there means that the likelihood ratio between the two cannot be negative.
    """
    (items, categories, _), columns = counts.shape, design.shape[1]
    size = columns + categories - 2
    coefficients = np.zeros((items, size))
    if start is None:
        coefficients[:, 0], coefficients[:, columns:] = graded_start(counts.sum(axis=2))
    else:
        known = start.coefficients.shape[1] - (categories - 2)
        coefficients[:, :known], coefficients[:, columns:] = np.split(start.coefficients, [known], axis=1)
    ridge = np.full((items, size), NO_PENALTY)
    ridge[:, 1:columns] = penalty
    totals = counts.sum(axis=1, keepdims=True)

    def evaluate(at: Array) -> tuple[Array, Array, Array]:
        response = graded(at[:, :columns] @ design.T, at[:, columns:])
        scores = np.concatenate([response.by_predictor[..., None] * design, response.by_shape], axis=-1)
        objective = (counts * response.log_p).sum(axis=(1, 2)) - (ridge * at**2).sum(axis=1) / 2
        return objective, scores, totals * np.exp(response.log_p)

    objective, scores, expected = evaluate(coefficients)
    length = np.ones(items)
    for _ in range(_MOST_STEPS):
        flat = scores.reshape(items, -1, size)
        gradient = (counts.reshape(items, 1, -1) @ flat)[:, 0] - ridge * coefficients
        information = np.swapaxes(flat * expected.reshape(items, -1, 1), 1, 2) @ flat
        floor = ridge + 1e-13 * np.abs(np.diagonal(information, axis1=1, axis2=2))
        covariance = np.linalg.inv(information + floor[..., None] * np.eye(size))
        step = (covariance @ gradient[..., None])[..., 0]
        if ((step * gradient).sum(axis=1) * length < 1e-9).all():
            break
        trial = coefficients + step * (length * np.minimum(1, 5 / (np.abs(step).max(axis=1) + 1e-300)))[:, None]
        tried = evaluate(trial)
        better = tried[0] >= objective
        length = np.where(better, np.minimum(2 * length, 1), length / 4)
        for current, new in zip((coefficients, objective, scores, expected), (trial, *tried), strict=True):
            current[better] = new[better]
    return Regression(coefficients, covariance, objective, scores)
