"""Spot, without any model, the items that tell the groups apart far better than the rest do.

Tied across groups, such an item can pull an ability scale onto the group itself, after which every other item looks
unfair and it does not. So searches for anchors start without these items, which may return if they prove fair.
"""

import numpy as np

from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, divide
from itemlens.engines.correlations import oriented_correlations
from itemlens.tuning import TUNING

_CLEAR_ERRORS = 3


def _category_excess(responses: Responses) -> Array:
    """(comparisons, items), positive where one group shuns or favours a category grossly. Impact alone makes the log
    ratio of two groups' counts nearly a line in the category, so this looks for a kink in it."""
    if responses.is_binary.all():
        return np.full(responses.comparable.shape, -1.0)
    answers, counts = responses.answers, responses.answers.padded(responses.group_counts) + 0.5
    kinks = np.abs(np.diff(np.log(counts[1:] / counts[0]), 2))
    share = counts[0].sum(axis=-1, keepdims=True) / (counts[1:] + counts[0]).sum(axis=-1, keepdims=True)
    variance = 1 / ((counts[1:] + counts[0]) * share * (1 - share))
    noise = np.sqrt(variance[..., :-2] + 4 * variance[..., 1:-1] + variance[..., 2:])
    excess = kinks - np.maximum(TUNING.gross_kink, (1 + _CLEAR_ERRORS) * noise)
    return np.where(np.arange(kinks.shape[-1]) < answers.categories[:, None] - 2, excess, -1).max(axis=-1)


def gross_dif(responses: Responses) -> Array:
    """(comparisons, items)"""
    mean, variance = responses.answers.moments(responses.group_counts)
    gaps = (mean[1:] - mean[0]) / np.sqrt((variance[1:] + variance[0]) / 2 + 0.01)
    noise = np.sqrt(divide(1, responses.answered[1:]) + divide(1, responses.answered[0]))
    found, kinks = np.zeros_like(responses.comparable), _category_excess(responses)
    for scale in responses.loads.T:
        # Impact alone gives each item a gap in proportion to how well it measures ability.
        loading = np.zeros(len(scale))
        loading[scale] = oriented_correlations(responses.answers.select(scale))
        loading = np.where(loading < -0.1, -1, 1) * np.maximum(np.abs(loading), 0.15)
        for row, gap, error, kink, comparable in zip(
            found, gaps, noise, kinks, responses.comparable & scale, strict=True
        ):
            if comparable.sum() > 2:
                departure = np.abs(gap - loading * np.median((gap / loading)[comparable]))
                excess = np.maximum(departure - np.maximum(TUNING.gross_difference, _CLEAR_ERRORS * error), kink)
                worst = np.argsort(np.where(comparable, -excess, np.inf), kind="stable")[: comparable.sum() // 3]
                row[worst] |= excess[worst] > 0
    return found
