"""Choose anchors from each item's estimated shift between two groups, when many items may lean one way.

Moving one group's ability by c moves every item's shift by its slope times c, so the shifts are known only up to c.
The anchors are the largest set of items that agree on a c: the one that minimises the anchors' squared z-scores
plus a price for each item left out. The price falls as more items go, like Benjamini and Hochberg's thresholds.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from itemlens.engines.arrays import Array, divide

_LEVEL = 0.1
_TOLERATED_LOGITS = 0.04
"""Added to each standard error, so that a huge sample does not reject every anchor over trifles."""
_CLOSE = 4.0
_WORTH_CHANGING = 0.5


class Alignment(NamedTuple):
    anchor: Array
    rival: Array | None
    """Mostly different items that would fit about as well."""


def fewest_anchors(items: int) -> int:
    return min(max(2, -(-items // 5)), items)


def anchor_precision(se: Array, slope: Array, anchor: Array) -> tuple[Array, Array]:
    """What each item tells of the scale, and the share of all that is known of it that the other items tell."""
    precision = anchor * (slope / se) ** 2
    return precision, 1 - np.minimum(divide(precision, precision.sum()), 0.5)


def align(shift: Array, se: Array, slope: Array, anchor: Array) -> Alignment:
    """`shift` and `se` compare each item with the other items of the current `anchor` set."""
    items = len(shift)
    others = anchor_precision(se, slope, anchor)[1]
    shift, se = shift * others, np.sqrt(se**2 * others + _TOLERATED_LOGITS**2)
    implied = divide(shift, slope)[np.abs(slope) > 0.25 * np.median(np.abs(slope))]
    if not len(implied):
        return Alignment(anchor, None)
    offsets = np.concatenate([np.quantile(implied, np.linspace(0, 1, 201)), np.linspace(-0.2, 0.2, 41)])
    squares = ((shift - slope * offsets[:, None]) / se) ** 2
    order = np.argsort(-squares, axis=1, kind="stable")
    prices = np.append(0, np.cumsum(ndtri(_LEVEL * np.arange(1, items + 1) / items / 2) ** 2))
    kept_squares = np.cumsum(np.take_along_axis(squares, order, axis=1)[:, ::-1], axis=1)[:, ::-1]
    losses = (kept_squares + prices[:-1])[:, : items - fewest_anchors(items) + 1]
    sets, loss = np.argsort(order, axis=1) >= losses.argmin(axis=1)[:, None], losses.min(axis=1)
    best = sets[loss.argmin()]
    if anchor.any() and squares[:, anchor].sum(axis=1).min() + prices[(~anchor).sum()] < loss.min() + _WORTH_CHANGING:
        best = anchor
    is_rival = (2 * (sets & best).sum(axis=1) < np.minimum(sets.sum(axis=1), best.sum())) & (loss < loss.min() + _CLOSE)
    return Alignment(best, sets[np.where(is_rival, loss, np.inf).argmin()] if is_rival.any() else None)
