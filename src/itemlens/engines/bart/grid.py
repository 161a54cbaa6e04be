"""The average effect of treatment at each point of an ability grid, for each draw of a forest.

A leaf is a box: some arms, a run of grid points, and a set of rows. Its value is added where that run starts and
taken off where it ends, so a leaf costs the same for any length of grid, and a running sum recovers the fits.
"""

import numpy as np
from numpy import float32, uint8

from itemlens.engines.bart.cuts import Binned
from itemlens.engines.bart.normal import INNER, LOOP, normal_cdf
from itemlens.engines.bart.tree import ROOT, next_leaf
from itemlens.engines.jit import kernel
from itemlens.parallel import slices

TREATMENT, ABILITY, FIRST_COVARIATE = 0, 1, 2  # the order of the columns
_BOTH_ARMS = 2
_BLOCK = 2048  # cells at a time, so that the working arrays stay in cache


class EffectGrid:
    """Rows that share all their covariate bins have the same fits, so they are merged into weighted cells."""

    def __init__(self, columns: Binned, grid: np.ndarray, weights: np.ndarray) -> None:
        cells, cell_of = np.unique(columns.bins[FIRST_COVARIATE:], axis=1, return_inverse=True)
        order = np.argsort(grid)
        shares = np.array([np.bincount(cell_of.ravel(), weights[:, g] / weights[:, g].sum()) for g in order])
        grid_bins = np.searchsorted(columns.cuts[ABILITY], grid[order])
        self._points_left_of = np.searchsorted(grid_bins, np.arange(len(columns.cuts[ABILITY])), side="right")
        self._rank = np.argsort(order)
        self._blocks = [
            (np.ascontiguousarray(cells[:, block]), np.ascontiguousarray(shares[:, block], np.float32))
            for block in slices(cells.shape[1], _BLOCK)
        ]

    def effects(self, forests: np.ndarray) -> np.ndarray:
        """The weighted mean difference in probability (draws x grid) for `forests` (draws x trees x nodes)."""
        points = len(self._rank)
        effects = np.zeros((len(forests), points))
        for cells, shares in self._blocks:
            steps = np.zeros((points + 1, 3, cells.shape[1]), np.float32)
            common_steps = np.zeros((points + 1, 3), np.float32)
            values = np.empty(cells.shape[1], np.float32)
            _add_effects(forests, cells, shares, self._points_left_of, steps, common_steps, values, effects)
        return effects[:, self._rank]


@kernel(**INNER)
def _add_leaf(
    tree: np.ndarray,
    node: int,
    cells: np.ndarray,
    points_left_of: np.ndarray,
    steps: np.ndarray,
    common_steps: np.ndarray,
    values: np.ndarray,
) -> None:
    value = tree[node].value
    points = len(steps) - 1
    arm = _BOTH_ARMS
    start = 0
    stop = points
    everyone = True
    while node > ROOT:
        parent = tree[node // 2]
        right = node % 2 == 1
        if parent.column == TREATMENT:
            arm = node % 2
        elif parent.column == ABILITY and right:
            start = max(start, points_left_of[parent.cut])
        elif parent.column == ABILITY:
            stop = min(stop, points_left_of[parent.cut])
        else:
            bins = cells[parent.column - FIRST_COVARIATE]
            cut = uint8(parent.cut)
            for i in range(len(values)):
                so_far = value if everyone else values[i]
                values[i] = so_far if (bins[i] > cut) == right else float32(0)
            everyone = False
        node //= 2
    if start >= stop:
        return
    if everyone:
        common_steps[start, arm] += value
        common_steps[stop, arm] -= value
        return
    _add_scaled(steps[start, arm], values, float32(1))
    if stop < points:
        _add_scaled(steps[stop, arm], values, float32(-1))


@kernel(**INNER)
def _add_scaled(target: np.ndarray, values: np.ndarray, scale: float32) -> None:
    for i in range(len(target)):
        target[i] += scale * values[i]


@kernel(**INNER)
def _mean_difference(parts: np.ndarray, common: np.ndarray, shares: np.ndarray) -> float32:
    untreated = parts[0]
    treated = parts[1]
    both = parts[_BOTH_ARMS]
    common_untreated = common[0] + common[_BOTH_ARMS]
    common_treated = common[1] + common[_BOTH_ARMS]
    total = float32(0)
    for i in range(len(shares)):
        with_treatment = normal_cdf(both[i] + (treated[i] + common_treated))
        total += shares[i] * (with_treatment - normal_cdf(both[i] + (untreated[i] + common_untreated)))
    return total


@kernel(**LOOP)
def _add_effects(
    forests: np.ndarray,
    cells: np.ndarray,
    shares: np.ndarray,
    points_left_of: np.ndarray,
    steps: np.ndarray,
    common_steps: np.ndarray,
    values: np.ndarray,
    effects: np.ndarray,
) -> None:
    """`steps` (points + 1 x arms x cells) and `common_steps`, for leaves with no covariate rule, are working space."""
    for draw in range(len(forests)):
        for point in range(len(shares)):
            for arm in range(3):
                common_steps[point, arm] = 0
                step = steps[point, arm]
                for i in range(len(step)):
                    step[i] = 0
        for t in range(forests.shape[1]):
            tree = forests[draw, t]
            node = next_leaf(tree, np.int64(0))
            while node:
                _add_leaf(tree, node, cells, points_left_of, steps, common_steps, values)
                node = next_leaf(tree, node)
        for point in range(len(shares)):
            effects[draw, point] += _mean_difference(steps[point], common_steps[point], shares[point])
            for arm in range(3):
                common_steps[point + 1, arm] += common_steps[point, arm]
                _add_scaled(steps[point + 1, arm], steps[point, arm], float32(1))
