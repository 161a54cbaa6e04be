"""Name the shape of a difference between two groups' curves."""

from typing import NamedTuple

import numpy as np

from itemlens.engines.arrays import Array, divide

_CROSSING_SHARE = 0.15
"""Curves cross when at least this share of the area between them lies on the smaller side."""


class Shape(NamedTuple):
    pattern: Array
    unsigned: Array
    """The mean absolute difference; NaN where the pattern is uniform."""


def shape_of(difference: Array, weights: Array, varies: Array) -> Shape:
    """From (items, points) differences and weights, and whether each item's difference significantly varies."""
    weights = divide(weights, weights.sum(axis=-1, keepdims=True))
    unsigned, signed = (weights * np.abs(difference)).sum(axis=-1), (weights * difference).sum(axis=-1)
    crosses = unsigned - np.abs(signed) >= 2 * _CROSSING_SHARE * unsigned
    pattern = np.where(varies, np.where(crosses, "crossing", "non-uniform"), "uniform").astype(object)
    return Shape(pattern, np.where(varies, unsigned, np.nan))


def varies(uniform_p: Array, non_uniform_p: Array) -> Array:
    """A plainly uniform effect is called non-uniform only on strong evidence."""
    return (non_uniform_p < 0.01) | ((non_uniform_p < 0.05) & (non_uniform_p < uniform_p))
