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


def _category_excess(responses: Responses, references: Array, focals: Array) -> Array:
    """(comparisons, items), positive where one group shuns or favours a category grossly. Impact alone makes the log
    ratio of two groups' counts nearly a line in the category, so this looks for a kink in it."""
    answers = responses.answers
    if responses.is_binary.all():
        return np.full((len(focals), answers.items), -1.0)
    reference = answers.padded(references) + 0.5
    focal = answers.padded(focals) + 0.5
    kinks = np.abs(np.diff(np.log(focal / reference), 2))
    share = reference.sum(axis=-1, keepdims=True) / (focal + reference).sum(axis=-1, keepdims=True)
    variance = 1 / ((focal + reference) * share * (1 - share))
    noise = np.sqrt(variance[..., :-2] + 4 * variance[..., 1:-1] + variance[..., 2:])
    excess = kinks - np.maximum(TUNING.gross_kink, (1 + _CLEAR_ERRORS) * noise)
    return np.where(np.arange(kinks.shape[-1]) < answers.categories[:, None] - 2, excess, -1).max(axis=-1)


def _gross(responses: Responses, references: Array, focals: Array, comparable: Array) -> Array:
    """From the two sides' (comparisons, cells) counts. At most a third of a scale's items are gross."""
    answers = responses.answers
    reference_mean, reference_variance = answers.moments(references)
    focal_mean, focal_variance = answers.moments(focals)
    gaps = (focal_mean - reference_mean) / np.sqrt((focal_variance + reference_variance) / 2 + 0.01)
    noise = np.sqrt(divide(1, answers.by_item(focals, -1)) + divide(1, answers.by_item(references, -1)))
    kinks = _category_excess(responses, references, focals)
    found = np.zeros_like(comparable)
    for scale in responses.loads.T:
        # Impact alone gives each item a gap in proportion to how well it measures ability.
        loading = np.zeros(len(scale))
        loading[scale] = oriented_correlations(answers.select(scale))
        loading = np.where(loading < -0.1, -1, 1) * np.maximum(np.abs(loading), 0.15)
        for row, gap, error, kink, own in zip(found, gaps, noise, kinks, comparable & scale, strict=True):
            if own.sum() > 2:
                departure = np.abs(gap - loading * np.median((gap / loading)[own]))
                excess = np.maximum(departure - np.maximum(TUNING.gross_difference, _CLEAR_ERRORS * error), kink)
                worst = np.argsort(np.where(own, -excess, np.inf), kind="stable")[: own.sum() // 3]
                row[worst] |= excess[worst] > 0
    return found


def gross_dif(responses: Responses) -> Array:
    """(comparisons, items)"""
    counts = responses.group_counts
    return _gross(responses, counts[:1], counts[1:], responses.comparable)


def gross_departures(responses: Responses) -> Array:
    """(labels, items): each group against all the others. An item that it alone saw has no consensus to keep to."""
    counts = responses.group_counts
    is_alone = (responses.answered > 0) & ~responses.shared
    return is_alone | _gross(responses, counts.sum(axis=0) - counts, counts, responses.shared)
