"""Columns of numbers as one-byte codes: 0 for a missing value, then 1, 2, ... in order of size."""

from dataclasses import dataclass

import numpy as np

MAX_BINS = 255


@dataclass(frozen=True)
class Bins:
    edges: tuple[np.ndarray, ...]
    """For each column, the values at which one bin ends and the next begins."""

    @property
    def offsets(self) -> np.ndarray:
        """Where each column starts in a list of every column's codes, and where the list ends."""
        return np.cumsum([0] + [len(edges) + 2 for edges in self.edges], dtype=np.int64)

    def encode_column(self, column: int, values: np.ndarray) -> np.ndarray:
        codes = (np.searchsorted(self.edges[column], values) + 1).astype(np.uint8)
        codes[np.isnan(values)] = 0
        return codes

    def encode(self, features: np.ndarray) -> np.ndarray:
        """(columns, rows) codes for (rows, columns) features."""
        return np.stack([self.encode_column(column, values) for column, values in enumerate(features.T)])


def find_bins(features: np.ndarray, limit: int = MAX_BINS) -> Bins:
    """A bin for each distinct value of a column, or quantile bins where there are more than `limit` values."""
    if not 2 <= limit <= MAX_BINS:
        raise ValueError(f"bins must be from 2 to {MAX_BINS}, not {limit}")
    return Bins(tuple(_edges(values, limit) for values in features.T))


def _edges(values: np.ndarray, limit: int) -> np.ndarray:
    ordered = np.sort(values[np.isfinite(values)])
    steps = np.flatnonzero(ordered[1:] != ordered[:-1])
    if len(steps) >= limit:
        nearest = np.searchsorted(steps, np.arange(1, limit) * len(ordered) // limit - 1)
        steps = steps[np.unique(nearest.clip(max=len(steps) - 1))]
    return ordered[steps] / 2 + ordered[steps + 1] / 2
