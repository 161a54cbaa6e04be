"""Passes over the rows. Each row's leaf is held in one byte, so each pass is a masked vector loop with no gathers."""

import numpy as np
from numpy import float32, int32, uint8

from itemlens.engines.bart.normal import INNER
from itemlens.engines.jit import kernel


@kernel(**INNER)
def shift_leaf(residual: np.ndarray, leaf_of: np.ndarray, leaf: uint8, shift: float32) -> float32:
    """Add `shift` to the residuals in a leaf, and return their new sum."""
    total = float32(0)
    for i in range(len(residual)):
        inside = leaf_of[i] == leaf
        shifted = residual[i] + (shift if inside else float32(0))
        residual[i] = shifted
        total += shifted if inside else float32(0)
    return total


@kernel(**INNER)
def sum_left(
    residual: np.ndarray, leaf_of: np.ndarray, first: uint8, last: uint8, bins: np.ndarray, cut: uint8
) -> tuple[int32, float32]:
    """The count and residual sum of the rows in leaves `first` and `last` that a rule would send left."""
    rows = int32(0)
    total = float32(0)
    for i in range(len(residual)):
        left = ((leaf_of[i] == first) | (leaf_of[i] == last)) & (bins[i] <= cut)
        value = residual[i]
        rows = int32(rows + int32(left))
        total += value if left else float32(0)
    return rows, total


@kernel(**INNER)
def move_rows(
    leaf_of: np.ndarray, first: uint8, last: uint8, bins: np.ndarray, cut: uint8, left: uint8, right: uint8
) -> None:
    for i in range(len(leaf_of)):
        leaf = leaf_of[i]
        target = left if bins[i] <= cut else right
        leaf_of[i] = target if (leaf == first) | (leaf == last) else leaf
