"""Grow a forest on threads in batches, which the caller uses and drops."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from itemlens.engines.forest.grower import CHILD, LANES, RESPONSE, Scratch, grow_trees
from itemlens.engines.forest.plan import Rules, Sampling, Target
from itemlens.parallel import slices, thread_map

MOST_TREES = 50
"""In a batch; few enough to stay in the processor's cache while rows are routed through them."""
MOST_WORK = 6_000_000
"""Rows times passes over them in a batch; about 0.2 s."""


@dataclass(frozen=True)
class Batch:
    trees: int
    nodes: np.ndarray
    """(nodes, 4), as `grower` describes them. The first `trees` are the roots."""
    values: np.ndarray
    """(nodes, values) predictions; zero except at leaves."""
    out_of_bag: np.ndarray
    """(rows, values + 1) sums of the predictions of the trees that did not draw a row, and their number."""


def grow_forest(
    codes: np.ndarray,
    offsets: np.ndarray,
    target: Target,
    sampling: Sampling,
    rules: Rules,
    *,
    trees: int,
    seed: np.random.SeedSequence,
    predicted: np.ndarray | None = None,
    stage: str = "",
) -> Iterator[Batch]:
    """`predicted` is true for the rows that need out-of-bag predictions; by default, all."""
    if min(trees, rules.mtry, rules.min_leaf) < 1:
        raise ValueError("the number of trees, mtry and the leaf size must be at least 1")
    rows, values = target.values.shape
    wanted = np.ones(rows, dtype=bool) if predicted is None else predicted
    seeds = seed.generate_state(trees, np.uint64)
    most_leaves = int(sampling.draws.sum()) // rules.min_leaf + 1

    def grow(piece: slice) -> Batch:
        count = piece.stop - piece.start
        nodes = np.empty((count * 2 * most_leaves, 4), dtype=np.int32)
        means = np.empty((len(nodes), values))
        out_of_bag = np.zeros((rows, values + 1))
        work = _scratch(offsets, target, sampling, most_leaves)
        size = grow_trees(codes, offsets, target, sampling, rules, wanted, seeds[piece], work, nodes, means, out_of_bag)
        return Batch(count, nodes[:size].copy(), np.where(nodes[:size, CHILD, None], 0, means[:size]), out_of_bag)

    passes = (min(rules.mtry, len(codes)) + 3) * _width(target) // LANES
    return thread_map(grow, slices(trees, min(MOST_TREES, MOST_WORK // (rows * passes))), stage)


def out_of_bag_means(sums: Iterable[np.ndarray]) -> np.ndarray:
    """(rows, values) from the batches' sums; NaN for a row that every tree drew."""
    total = np.asarray(sum(sums))
    return total[:, :-1] / np.where(total[:, -1:] > 0, total[:, -1:], np.nan)


def _width(target: Target) -> int:
    return -(-(RESPONSE + target.response.shape[1]) // LANES) * LANES


def _scratch(offsets: np.ndarray, target: Target, sampling: Sampling, depth: int) -> Scratch:
    rows, values = target.values.shape
    return Scratch(
        random=np.empty(1, dtype=np.uint64),
        pool=np.empty_like(sampling.pool),
        drawn=np.empty((2, rows), dtype=np.int32),
        rows=np.empty((4, rows + 1), dtype=np.uint32),
        spans=np.empty((depth + 2, 2, 3), dtype=np.int64),
        waiting=np.empty(depth + 2, dtype=np.int64),
        columns=np.empty(len(offsets) - 1, dtype=np.uint32),
        terms=_aligned_zeros(rows, _width(target)),
        histogram=_aligned_zeros(offsets[-1], _width(target)),
        occupied=np.empty(np.diff(offsets).max() + 1, dtype=np.uint32),
        sums=_aligned_zeros(2, _width(target)),
        mean=np.empty(values),
    )


def _aligned_zeros(rows: int, width: int) -> np.ndarray:
    """Vector additions are much slower where they straddle two cache lines."""
    room = np.zeros(rows * width + LANES, dtype=np.float32)
    start = -room.ctypes.data // room.itemsize % LANES
    return room[start : start + rows * width].reshape(rows, width)
