"""How a linear predictor becomes category probabilities: graded, partial credit, and with guessing.

Each link takes the predictor z, (..., points), and its shape parameters, (..., shapes).
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from itemlens.engines.arrays import Array

Family = Literal["graded", "gpcm", "3pl"]


class Response(NamedTuple):
    log_p: Array
    """(..., categories, points)"""
    by_predictor: Array
    """The derivative of log_p in z, in the same layout."""
    by_shape: Array
    """(..., categories, points, shapes): the derivative of log_p in each shape parameter."""


def _log_sigmoid(x: Array) -> Array:
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))


def graded_offsets(shape: Array) -> Array:
    """What each threshold adds to the predictor. The shapes are logs of the gaps, which keeps thresholds in order."""
    offsets = np.zeros((*shape.shape[:-1], 1 + shape.shape[-1]))
    np.add.accumulate(-_gaps(shape), axis=-1, out=offsets[..., 1:])
    return offsets


def _gaps(shape: Array) -> Array:
    return np.exp(np.minimum(np.maximum(shape, -30), 5))


def graded_start(counts: Array, stretch: Array | float = 1.0) -> tuple[Array, Array]:
    """The intercept and shapes that reproduce (..., categories) counts, with logits multiplied by `stretch`."""
    smoothed = np.maximum(counts, 0) + 0.25
    below = np.cumsum(smoothed, axis=-1)
    logits = np.log((below[..., -1:] - below[..., :-1]) / below[..., :-1]) * stretch
    return logits[..., 0], np.log(-np.diff(logits, axis=-1))


def graded(z: Array, shape: Array) -> Response:
    """Cumulative logits. With two categories this is the plain logistic curve."""
    return graded_by_point(z, shape[..., None])


def graded_by_point(z: Array, shape: Array) -> Response:
    """As `graded`, with shapes that may differ from point to point: (..., shapes, points)."""
    categories = shape.shape[-2] + 2
    logits = z[..., None, :] + np.swapaxes(graded_offsets(np.swapaxes(shape, -1, -2)), -1, -2)
    log_above = _log_sigmoid(logits)
    above = np.exp(log_above)
    # P(k) = P(at least k) P(at most k) (1 - exp(-gap)), a product that loses no digits in the tails.
    log_p = np.zeros((*z.shape[:-1], categories, z.shape[-1]))
    log_p[..., 1:, :] = log_above
    log_p[..., :-1, :] += log_above - logits
    by_predictor = np.zeros_like(log_p)
    by_predictor[..., 1:, :] = 1 - above
    by_predictor[..., :-1, :] -= above
    by_shape = np.zeros((*log_p.shape, categories - 2))
    gaps = _gaps(shape)
    for k in range(1, categories - 1):
        gap = gaps[..., k - 1, :]
        log_p[..., k, :] += np.log(-np.expm1(-gap))
        by_shape[..., k, :, k - 1] = gap * (above[..., k, :] + 1 / np.expm1(gap))
        by_shape[..., k + 1 :, :, k - 1] = -gap[..., None, :] * by_predictor[..., k + 1 :, :]
    return Response(log_p, by_predictor, by_shape)


def partial_credit_offsets(shape: Array) -> Array:
    return np.concatenate([np.zeros((*shape.shape[:-1], 2)), shape], axis=-1)


def partial_credit(z: Array, shape: Array) -> Response:
    """Adjacent-category logits: category k has weight exp(k z + shape[k - 2])."""
    steps = np.arange(shape.shape[-1] + 2)[:, None]
    log_p = steps * z[..., None, :] + partial_credit_offsets(shape)[..., None]
    log_p -= log_p.max(axis=-2, keepdims=True)
    log_p -= np.log(np.exp(log_p).sum(axis=-2, keepdims=True))
    p = np.exp(log_p)
    by_shape = np.eye(len(steps))[:, None, 2:] - np.swapaxes(p[..., 2:, :], -1, -2)[..., None, :, :]
    return Response(log_p, steps - (steps * p).sum(axis=-2, keepdims=True), by_shape)


def guessing(z: Array, shape: Array) -> Response:
    """A logistic curve above a floor, whose logit is the one shape parameter."""
    log_wrong = log_expit(-shape) + _log_sigmoid(-z)
    log_right = np.logaddexp(log_expit(shape), log_expit(-shape) + _log_sigmoid(z))
    odds_wrong = np.exp(log_wrong - log_right)
    sides = np.stack([-np.ones_like(z), odds_wrong], axis=-2)
    by_shape = sides * expit(shape)[..., None]
    return Response(np.stack([log_wrong, log_right], axis=-2), sides * expit(z)[..., None, :], by_shape[..., None])


LINKS: dict[Family, Callable[[Array, Array], Response]] = {"graded": graded, "gpcm": partial_credit, "3pl": guessing}
