"""Gibbs sweeps for a probit sum of trees (Chipman, George and McCulloch, 2010).

A tree is an array of `NODE` records in heap order: the root is 1, and node i has children 2i and 2i + 1. Rows whose
bin is at most the cut go left. Each row's leaf is held in one byte, so every pass over the rows is a masked vector
loop with no gathers.

The prior of a rule is uniform over the columns that still have a cut inside the node, then over those cuts. Rules
are proposed from this prior, so it cancels from every acceptance ratio. A leaf may hold no rows.
"""

import math

import numpy as np
from numpy import float32, int32, uint8
from numpy.random import Generator

from itemlens.engines.bart.normal import INNER, draw_residuals
from itemlens.engines.jit import kernel

NODE = np.dtype([("column", "i4"), ("cut", "i4"), ("value", "f4"), ("rows", "i4"), ("total", "f8")], align=True)
"""In a leaf, `rows` counts its rows and `total` sums their residuals from the other trees."""
LEAF = -1  # the column of a node that is not split
ROOT = 1
NODES = 256  # what a byte can index: depth 7, which the prior all but never reaches

SPLIT_BASE = 0.95
SPLIT_POWER = 2.0
PRIOR_RANGE = 3.0  # the prior SD of the sum of trees is this over k
K_DEGREES = 1.25  # the hyperprior has density proportional to k ** (K_DEGREES - 1)
MAX_K = 100.0  # untruncated it is improper, and k drifts to infinity on data with no signal

_GROW = 0.3  # the chance of proposing to grow, and also to prune; the rest redraws a rule
_PROPOSALS = 2  # for each tree and sweep: a proposal costs one pass over the rows, a visit about five

_SPLIT_CHANCE = SPLIT_BASE * (1.0 + np.floor(np.log2(np.arange(NODES).clip(1)))) ** -SPLIT_POWER
_LOG_SPLIT = np.log(_SPLIT_CHANCE)
_LOG_STOP = np.log1p(-_SPLIT_CHANCE)


@kernel(**INNER)
def _shift_leaf(residual: np.ndarray, leaf_of: np.ndarray, leaf: uint8, shift: float32) -> float32:
    """Add `shift` to the residuals in a leaf, and return their new sum."""
    total = float32(0)
    for i in range(len(residual)):
        inside = leaf_of[i] == leaf
        shifted = residual[i] + (shift if inside else float32(0))
        residual[i] = shifted
        total += shifted if inside else float32(0)
    return total


@kernel(**INNER)
def _sum_left(
    residual: np.ndarray, leaf_of: np.ndarray, first: uint8, last: uint8, bins: np.ndarray, cut: uint8
) -> tuple[int32, float32]:
    """The count and residual sum of the rows in leaves `first` and `last` that a rule would send left."""
    rows, total = int32(0), float32(0)
    for i in range(len(residual)):
        left = ((leaf_of[i] == first) | (leaf_of[i] == last)) & (bins[i] <= cut)
        value = residual[i]
        rows = int32(rows + int32(left))
        total += value if left else float32(0)
    return rows, total


@kernel(**INNER)
def _move_rows(
    leaf_of: np.ndarray, first: uint8, last: uint8, bins: np.ndarray, cut: uint8, left: uint8, right: uint8
) -> None:
    for i in range(len(leaf_of)):
        leaf = leaf_of[i]
        target = left if bins[i] <= cut else right
        leaf_of[i] = target if (leaf == first) | (leaf == last) else leaf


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
def _list_nodes(tree: np.ndarray, leaves: np.ndarray, twigs: np.ndarray) -> tuple[int, int]:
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
def _open_cuts(tree: np.ndarray, node: int, column: int, cut_counts: np.ndarray) -> tuple[int, int]:
    """The half-open range of a column's cuts that the node's ancestors leave."""
    low, high = 0, cut_counts[column]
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
def _can_split(tree: np.ndarray, node: int, cut_counts: np.ndarray) -> bool:
    if 2 * node < NODES:
        for column in range(len(cut_counts)):
            low, high = _open_cuts(tree, node, column, cut_counts)
            if low < high:
                return True
    return False


@kernel(**INNER)
def _draw_rule(tree: np.ndarray, node: int, cut_counts: np.ndarray, rng: Generator) -> tuple[int, int]:
    while True:
        column = int(rng.random() * len(cut_counts))
        low, high = _open_cuts(tree, node, column, cut_counts)
        if low < high:
            return column, low + int(rng.random() * (high - low))


@kernel(**INNER)
def _split_gain(
    tree: np.ndarray,
    node: int,
    left_rows: int,
    left_total: float,
    cut_counts: np.ndarray,
    precision: float,
) -> float:
    """The log posterior odds of the node's rule against a leaf in its place, with leaf values integrated out."""
    whole, left = precision + tree[node].rows, precision + left_rows
    right = precision + (tree[node].rows - left_rows)
    total = tree[node].total
    gain = left_total * left_total / left + (total - left_total) * (total - left_total) / right - total * total / whole
    gain = 0.5 * (gain + math.log(precision * whole / (left * right))) + _LOG_SPLIT[node] - _LOG_STOP[node]
    for child in range(2 * node, 2 * node + 2):
        if _can_split(tree, child, cut_counts):
            gain += _LOG_STOP[child]
    return gain


@kernel(**INNER)
def _log_prune_to_grow(leaves_before: int, twigs_after: int) -> float:
    """The log chance of proposing to undo a split over that of proposing it. A lone root always tries to grow."""
    return math.log((_GROW if leaves_before == 1 else leaves_before) / twigs_after)


@kernel(**INNER)
def _propose(
    tree: np.ndarray,
    leaf_of: np.ndarray,
    residual: np.ndarray,
    bins: np.ndarray,
    cut_counts: np.ndarray,
    precision: float,
    leaves: np.ndarray,
    twigs: np.ndarray,
    rng: Generator,
) -> None:
    """One Metropolis-Hastings step: split a leaf, prune a twig, or give a twig a new rule."""
    leaf_count, twig_count = _list_nodes(tree, leaves, twigs)
    move = rng.random()
    growing = leaf_count == 1 or move < _GROW
    pruning = not growing and move < 2 * _GROW
    node = leaves[int(rng.random() * leaf_count)] if growing else twigs[int(rng.random() * twig_count)]
    if growing and not _can_split(tree, node, cut_counts):
        return
    here, left, right = tree[node], tree[2 * node], tree[2 * node + 1]
    old_column, old_cut = here.column, here.cut

    if growing:
        first = last = uint8(node)
        parent_is_twig = node != ROOT and tree[node ^ 1].column == LEAF
        log_ratio = _log_prune_to_grow(leaf_count, twig_count + 1 - parent_is_twig)
    else:
        first, last = uint8(2 * node), uint8(2 * node + 1)
        here.rows, here.total = left.rows + right.rows, left.total + right.total
        log_ratio = -_split_gain(tree, node, left.rows, left.total, cut_counts, precision)

    if pruning:
        if rng.random() < math.exp(min(0.0, log_ratio - _log_prune_to_grow(leaf_count - 1, twig_count))):
            here.column = LEAF
            _move_rows(leaf_of, first, last, bins[old_column], uint8(old_cut), uint8(node), uint8(node))
        return

    column, cut = _draw_rule(tree, node, cut_counts, rng)
    here.column, here.cut = column, cut
    rows, total = _sum_left(residual, leaf_of, first, last, bins[column], uint8(cut))
    log_ratio += _split_gain(tree, node, rows, np.float64(total), cut_counts, precision)
    if rng.random() < math.exp(min(0.0, log_ratio)):
        left.column, left.rows, left.total = LEAF, rows, total
        right.column, right.rows, right.total = LEAF, here.rows - rows, here.total - total
        _move_rows(leaf_of, first, last, bins[column], uint8(cut), uint8(2 * node), uint8(2 * node + 1))
    else:
        here.column, here.cut = old_column, old_cut


@kernel(**INNER)
def _update_trees(
    forest: np.ndarray,
    leaf_of: np.ndarray,
    residual: np.ndarray,
    bins: np.ndarray,
    cut_counts: np.ndarray,
    precision: float,
    leaves: np.ndarray,
    twigs: np.ndarray,
    rng: Generator,
    snapshot: np.ndarray,
) -> tuple[int, float]:
    """Redraw each tree given the others and copy it to `snapshot`; return the leaves' count and sum of squares."""
    all_leaves, squares = 0, 0.0
    for t in range(len(forest)):
        tree = forest[t]
        for j in range(_list_nodes(tree, leaves, twigs)[0]):
            leaf = tree[leaves[j]]
            leaf.total = _shift_leaf(residual, leaf_of[t], uint8(leaves[j]), leaf.value)
        for _ in range(_PROPOSALS):
            _propose(tree, leaf_of[t], residual, bins, cut_counts, precision, leaves, twigs, rng)
        for j in range(_list_nodes(tree, leaves, twigs)[0]):
            node = leaves[j]
            leaf = tree[node]
            variance = 1.0 / (precision + leaf.rows)
            leaf.value = leaf.total * variance + math.sqrt(variance) * rng.standard_normal()
            _shift_leaf(residual, leaf_of[t], uint8(node), -leaf.value)
            all_leaves += 1
            squares += leaf.value * leaf.value
            while node:
                snapshot[t, node] = tree[node]
                node //= 2
    return all_leaves, squares


@kernel()
def run_sweeps(
    forest: np.ndarray,
    leaf_of: np.ndarray,
    fit: np.ndarray,
    k: float,
    learn_k: bool,
    bins: np.ndarray,
    cut_counts: np.ndarray,
    sign: np.ndarray,
    rng: Generator,
    uniforms: np.ndarray,
    residual: np.ndarray,
    node_lists: np.ndarray,
    forests: np.ndarray,
    fits: np.ndarray,
    ks: np.ndarray,
) -> None:
    """Advance `forest`, `leaf_of` and `fit` by a sweep for each row of `uniforms`, recording each in the last three."""
    unit_precision = len(forest) / PRIOR_RANGE**2
    for sweep in range(len(uniforms)):
        draw_residuals(fit, sign, uniforms[sweep], residual)
        latent = fits[sweep]  # borrowed until the new fit is known
        for i in range(len(fit)):
            latent[i] = fit[i] + residual[i]
        precision = unit_precision * k * k
        leaf_count, squares = _update_trees(
            forest, leaf_of, residual, bins, cut_counts, precision, node_lists[0], node_lists[1], rng, forests[sweep]
        )
        for i in range(len(fit)):
            fit[i] = latent[i] = latent[i] - residual[i]
        if learn_k:
            # k squared is conditionally gamma; keeping the old k after a draw past the limit truncates it exactly.
            drawn = math.sqrt(2.0 * rng.standard_gamma(0.5 * (leaf_count + K_DEGREES)) / (unit_precision * squares))
            if drawn <= MAX_K:
                k = drawn
        ks[sweep] = k
