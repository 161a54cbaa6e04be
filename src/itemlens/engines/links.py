"""How a linear predictor becomes category probabilities: graded, partial credit, and with guessing.

Each link takes the predictor z, (..., points), and its shapes, (..., shapes, points or 1). The predictor and the shapes
are together the link's *arguments*.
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
    scores: Array
    """(..., arguments, categories, points): the derivative of log_p in the predictor, and then in each shape."""

    @property
    def by_predictor(self) -> Array:
        return self.scores[..., 0, :, :]

    @property
    def by_shape(self) -> Array:
        """(..., categories, points, shapes)"""
        return np.moveaxis(self.scores[..., 1:, :, :], -3, -1)


def _log_sigmoid(x: Array) -> Array:
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))


def _gaps(shape: Array) -> Array:
    """The shapes of a graded item are the logs of the gaps between its thresholds, which keeps those in order."""
    return np.exp(np.minimum(np.maximum(shape, -30), 5))


def central_pivot(gaps: int) -> Array:
    """(gaps,) the share of each gap that lies between the first threshold and the middle of the thresholds."""
    return np.clip(gaps / 2 - np.arange(gaps), 0, 1)


def _offset_weights(pivot: Array) -> Array:
    """(thresholds, gaps): offset_k = sum over gaps g of (pivot_g - [g < k]) gap_g."""
    return pivot - np.tri(len(pivot) + 1, len(pivot), -1)


def graded_offsets(shape: Array) -> Array:
    """What each threshold of `centred_graded` adds to the predictor, from (..., shapes)."""
    return _gaps(shape) @ _offset_weights(central_pivot(shape.shape[-1])).T


def graded_offset_slopes(shape: Array) -> Array:
    """(..., thresholds, shapes, points): the derivatives of those offsets, from (..., shapes, points)."""
    return _offset_weights(central_pivot(shape.shape[-2]))[..., None] * _gaps(shape)[..., None, :, :]


def graded_start(counts: Array, stretch: Array | float = 1.0) -> tuple[Array, Array]:
    """The first threshold's logit and the shapes that reproduce (..., categories) counts, stretched by a factor."""
    smoothed = np.maximum(counts, 0) + 0.25
    below = np.cumsum(smoothed, axis=-1)
    logits = np.log((below[..., -1:] - below[..., :-1]) / below[..., :-1]) * stretch
    return logits[..., 0], np.log(-np.diff(logits, axis=-1))


def _cumulative_logits(z: Array, shape: Array, pivot: Array) -> Response:
    """P(Y > k) = logistic(z + offset_k). With two categories this is the plain logistic curve.

    P(Y = k) = P(Y >= k) P(Y <= k) (1 - exp(-gap_k)), a product that loses no digits in the tails.
    """
    gaps = _gaps(shape)
    count = len(pivot)
    logits = z[..., None, :] + _offset_weights(pivot) @ gaps if count else z[..., None, :]
    log_above = _log_sigmoid(logits)
    above = np.exp(log_above)

    log_p = np.zeros((*z.shape[:-1], count + 2, z.shape[-1]))
    log_p[..., 1:, :] = log_above
    log_p[..., :-1, :] += log_above - logits
    log_p[..., 1:-1, :] += np.log(-np.expm1(-gaps))

    scores = np.zeros((*z.shape[:-1], 1 + count, *log_p.shape[-2:]))
    by_predictor = scores[..., 0, :, :]
    by_predictor[..., 1:, :] = 1 - above
    by_predictor[..., :-1, :] -= above
    for g in range(count):
        gap = gaps[..., g, :]
        moved = pivot[g] - (np.arange(count + 2) > g + 1)
        np.multiply(by_predictor, moved[:, None] * gap[..., None, :], out=scores[..., 1 + g, :, :])
        scores[..., 1 + g, g + 1, :] += gap * (above[..., g + 1, :] + 1 / np.expm1(gap))
    return Response(log_p, scores)


def graded(z: Array, shape: Array) -> Response:
    """Proportional odds, for regressions: z is the first threshold's logit, and the shapes are (..., shapes)."""
    return _cumulative_logits(z, shape[..., None], np.zeros(shape.shape[-1]))


def centred_graded(z: Array, shape: Array) -> Response:
    """Samejima's model, where z is the logit at the middle threshold. A rare end category then moves no other
    threshold, and a factor that widens all gaps leaves the middle of the scale in place."""
    return _cumulative_logits(z, shape, central_pivot(shape.shape[-2]))


def partial_credit_offsets(shape: Array) -> Array:
    """(..., categories) from (..., shapes)"""
    return np.concatenate([np.zeros((*shape.shape[:-1], 2)), shape], axis=-1)


def partial_credit(z: Array, shape: Array) -> Response:
    """Adjacent-category logits: P(Y = k) is proportional to exp(k z + shape_(k - 2))."""
    steps = np.arange(shape.shape[-2] + 2)[:, None]
    log_p = steps * z[..., None, :]
    log_p[..., 2:, :] += shape
    log_p -= log_p.max(axis=-2, keepdims=True)
    log_p -= np.log(np.exp(log_p).sum(axis=-2, keepdims=True))
    statistics = np.vstack([steps.T, np.eye(len(steps))[2:]])
    means = statistics @ np.exp(log_p)
    return Response(log_p, statistics[:, :, None] - means[..., None, :])


def guessing(z: Array, shape: Array) -> Response:
    """P(right) = c + (1 - c) logistic(z), where the one shape is the logit of c."""
    floor = shape[..., 0, :]
    log_wrong = log_expit(-floor) + _log_sigmoid(-z)
    log_right = np.logaddexp(log_expit(floor), log_expit(-floor) + _log_sigmoid(z))
    sides = np.stack([-np.ones_like(z), np.exp(log_wrong - log_right)], axis=-2)
    scores = np.stack([sides * expit(z)[..., None, :], sides * expit(shape)], axis=-3)
    return Response(np.stack([log_wrong, log_right], axis=-2), scores)


LINKS: dict[Family, Callable[[Array, Array], Response]] = {
    "graded": centred_graded,
    "gpcm": partial_credit,
    "3pl": guessing,
}
