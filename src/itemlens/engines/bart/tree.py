"""The layout of one tree, and its prior.

A tree is an array of `NODE` records in heap order: the root is 1, and node i has children 2i and 2i + 1. Rows whose
bin is at most the cut go left. The prior of a rule is uniform over all columns, then over that column's cuts inside
the node. A tree with a rule on a column that has no cut left is ruled out. That is how dbarts, which the published
algorithm runs on, treats a binary column; sharing a used-up column's chance among the others would make interactions
with the treatment likelier, and so widen the posterior of its effect. A leaf may hold no rows.
"""

import math

import numpy as np
from numpy.random import Generator

from itemlens.engines.bart.normal import INNER
from itemlens.engines.jit import kernel

NODE = np.dtype([("column", "i4"), ("cut", "i4"), ("value", "f4"), ("rows", "i4"), ("total", "f8")], align=True)
"""In a leaf, `rows` counts its rows and `total` sums their residuals from the other trees."""
LEAF = -1  # the column of a node that is not split
ROOT = 1
NODES = 256  # what a byte can index: depth 7, which the prior all but never reaches

SPLIT_BASE = 0.95
SPLIT_POWER = 2.0
IMPOSSIBLE = -1e30  # stands for log(0), since fast arithmetic assumes that there are no infinities

_SPLIT_CHANCE = SPLIT_BASE * (1.0 + np.floor(np.log2(np.arange(NODES).clip(1)))) ** -SPLIT_POWER
LOG_SPLIT = np.log(_SPLIT_CHANCE)
LOG_STOP = np.log1p(-_SPLIT_CHANCE)
NO_CUT = -1


@kernel(**INNER)
def next_leaf(tree: np.ndarray, node: int) -> int:
    """The leaf to the right of `node`. Zero stands both before the first leaf and after the last."""
    if node:
        while node % 2:
            node //= 2
        if not node:
            return 0
    node += 1
    while tree[node].column != LEAF:
        node *= 2
    return node


@kernel(**INNER)
def list_nodes(tree: np.ndarray, leaves: np.ndarray, twigs: np.ndarray) -> tuple[int, int]:
    """List the leaves, and the twigs (nodes with two leaves as children), and return how many there are."""
    leaf_count = twig_count = 0
    node = next_leaf(tree, np.int64(0))
    while node:
        leaves[leaf_count] = node
        leaf_count += 1
        if node % 2 == 0 and tree[node + 1].column == LEAF:
            twigs[twig_count] = node // 2
            twig_count += 1
        node = next_leaf(tree, node)
    return leaf_count, twig_count


@kernel(**INNER)
def list_splits(tree: np.ndarray, splits: np.ndarray) -> int:
    """List the nodes that are split, parents first, and return how many there are."""
    splits[0] = ROOT
    done = 0
    count = int(tree[ROOT].column != LEAF)
    while done < count:
        for child in range(2 * splits[done], 2 * splits[done] + 2):
            if tree[child].column != LEAF:
                splits[count] = child
                count += 1
        done += 1
    return count


@kernel(**INNER)
def _open_cuts(tree: np.ndarray, node: int, column: int, cut_counts: np.ndarray) -> tuple[int, int]:
    """The half-open range of a column's cuts that the node's ancestors leave."""
    low = 0
    high = cut_counts[column]
    while node > ROOT:
        parent = tree[node // 2]
        if parent.column == column:
            if node % 2:
                low = max(low, parent.cut + 1)
            else:
                high = min(high, parent.cut)
        node //= 2
    return low, high


@kernel(**INNER)
def draw_rule(tree: np.ndarray, node: int, cut_counts: np.ndarray, rng: Generator) -> tuple[int, int]:
    """A column and a cut from their prior; the cut is NO_CUT if the column has none left."""
    column = int(rng.random() * len(cut_counts))
    low, high = _open_cuts(tree, node, column, cut_counts)
    return column, low + int(rng.random() * (high - low)) if low < high else NO_CUT


@kernel(**INNER)
def log_rule_prior(tree: np.ndarray, splits: np.ndarray, cut_counts: np.ndarray) -> float:
    """The part of the log prior that differs between trees of one shape."""
    total = 0.0
    for node in splits:
        low, high = _open_cuts(tree, node, np.int64(tree[node].column), cut_counts)
        if not low <= tree[node].cut < high:
            return IMPOSSIBLE
        total -= math.log(high - low)
    return total
