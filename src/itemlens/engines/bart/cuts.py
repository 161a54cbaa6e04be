"""The places where a tree may split each column.

They are evenly spaced, as in dbarts, because they are part of the prior: cuts at quantiles would put the whole tail
of ability in one bin, and so force the same effect on the outer points of a grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MAX_CUTS = 100


@dataclass(frozen=True)
class Binned:
    bins: np.ndarray  # columns x rows, uint8: how many of the column's cuts lie below the value
    cuts: tuple[np.ndarray, ...]  # ascending, for each column


def bin_evenly(columns: Sequence[np.ndarray], rows: int) -> Binned:
    if any(column.shape != (rows,) for column in columns):
        raise ValueError(f"Every predictor must hold one value for each of the {rows} rows.")
    cuts = tuple(_cuts_of(column) for column in columns)
    bins = np.empty((len(columns), rows), np.uint8)
    for index, column in enumerate(columns):
        bins[index] = np.searchsorted(cuts[index], column)
    return Binned(bins, cuts)


def _cuts_of(column: np.ndarray) -> np.ndarray:
    values = np.unique(column).astype(float)
    if not np.isfinite(values).all():
        raise ValueError("A predictor holds a missing or infinite value; fill it in or leave the row out.")
    if len(values) <= MAX_CUTS + 1:
        return (values[:-1] + values[1:]) / 2
    return np.linspace(values[0], values[-1], MAX_CUTS + 2)[1:-1]
