"""Name the shape of a difference between two groups' curves."""

from typing import NamedTuple

import numpy as np

from itemlens.engines.arrays import Array, divide
from itemlens.tuning import TUNING


class Shape(NamedTuple):
    pattern: Array
    unsigned: Array
    """The mean absolute difference; NaN where the pattern is uniform."""


def shape_of(difference: Array, weights: Array, varies: Array) -> Shape:
    """From (items, points) differences and weights, and whether each item's difference significantly varies."""
    weights = divide(weights, weights.sum(axis=-1, keepdims=True))
    unsigned = (weights * np.abs(difference)).sum(axis=-1)
    signed = (weights * difference).sum(axis=-1)
    crosses = unsigned - np.abs(signed) >= 2 * TUNING.crossing_share * unsigned
    pattern = np.where(varies, np.where(crosses, "crossing", "non-uniform"), "uniform").astype(object)
    return Shape(pattern, np.where(varies, unsigned, np.nan))


def varies(uniform_p: Array, non_uniform_p: Array) -> Array:
    """A plainly uniform effect is called non-uniform only on strong evidence."""
    return (non_uniform_p < TUNING.non_uniform_level) | ((non_uniform_p < 0.05) & (non_uniform_p < uniform_p))
