"""Metropolis-Hastings steps for one tree, with its leaf values integrated out.

`residual` is what the other trees leave unexplained, and `precision` is the prior precision of a leaf value.
"""

import math

import numpy as np
from numpy import uint8
from numpy.random import Generator

from itemlens.engines.bart.normal import INNER
from itemlens.engines.bart.rows import move_rows, sum_left
from itemlens.engines.bart.tree import (
    IMPOSSIBLE,
    LEAF,
    LOG_SPLIT,
    LOG_STOP,
    NO_CUT,
    NODES,
    ROOT,
    draw_rule,
    list_nodes,
    list_splits,
    log_rule_prior,
    next_leaf,
)
from itemlens.engines.jit import kernel

_GROW = 0.35  # the chance of proposing to grow, and also to prune; the rest gives a twig a new rule
_SWAP = 0.3  # the chance that a revision swaps two rules
_REDRAW = 0.2  # that it draws a new rule; the rest slides a cut
_SLIDE = 6  # the most cuts that a slide passes
_ANY_BIN = uint8(255)


@kernel(**INNER)
def _log_evidence(rows: int, total: float, precision: float) -> float:
    """The log likelihood of a leaf's residuals, up to a constant that every partition of the rows shares."""
    return 0.5 * (total * total / (precision + rows) - math.log(1.0 + rows / precision))


@kernel(**INNER)
def _accepts(log_ratio: float, rng: Generator) -> bool:
    return log_ratio >= 0.0 or rng.random() < math.exp(log_ratio)


@kernel(**INNER)
def _split_gain(tree: np.ndarray, node: int, left_rows: int, left_total: float, precision: float) -> float:
    """The log posterior odds of the node's rule against a leaf in its place."""
    rows = np.int64(tree[node].rows)
    total = tree[node].total
    gain = _log_evidence(left_rows, left_total, precision) + _log_evidence(
        rows - left_rows, total - left_total, precision
    )
    log_prior = LOG_SPLIT[node] + 2 * LOG_STOP[2 * node] - LOG_STOP[node]
    return gain - _log_evidence(rows, total, precision) + log_prior


@kernel(**INNER)
def _log_prune_to_grow(leaves_before: int, twigs_after: int) -> float:
    """The log chance of proposing to undo a split over that of proposing it. A lone root always tries to grow."""
    return math.log((_GROW if leaves_before == 1 else leaves_before) / twigs_after)


@kernel(**INNER)
def grow_prune_or_change(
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
    """Split a leaf, prune a twig, or give a twig a new rule. Rules come from their prior, which therefore cancels."""
    leaf_count, twig_count = list_nodes(tree, leaves, twigs)
    move = rng.random()
    growing = leaf_count == 1 or move < _GROW
    pruning = not growing and move < 2 * _GROW
    node = leaves[int(rng.random() * leaf_count)] if growing else twigs[int(rng.random() * twig_count)]
    if 2 * node >= NODES or not len(cut_counts):
        return
    here = tree[node]
    left = tree[2 * node]
    right = tree[2 * node + 1]
    old_column = here.column
    old_cut = here.cut

    if growing:
        first = last = uint8(node)
        parent_is_twig = node != ROOT and tree[node ^ 1].column == LEAF
        log_ratio = _log_prune_to_grow(leaf_count, twig_count + 1 - parent_is_twig)
    else:
        first = uint8(2 * node)
        last = uint8(2 * node + 1)
        here.rows = left.rows + right.rows
        here.total = left.total + right.total
        log_ratio = -_split_gain(tree, node, left.rows, left.total, precision)

    if pruning:
        if _accepts(log_ratio - _log_prune_to_grow(leaf_count - 1, twig_count), rng):
            here.column = LEAF
            move_rows(leaf_of, first, last, bins[old_column], uint8(old_cut), uint8(node), uint8(node))
        return

    column, cut = draw_rule(tree, node, cut_counts, rng)
    if cut == NO_CUT:
        return
    here.column = column
    here.cut = cut
    rows, total = sum_left(residual, leaf_of, first, last, bins[column], uint8(cut))
    log_ratio += _split_gain(tree, node, rows, np.float64(total), precision)
    if _accepts(log_ratio, rng):
        left.column = LEAF
        left.rows = rows
        left.total = total
        right.column = LEAF
        right.rows = here.rows - rows
        right.total = here.total - total
        move_rows(leaf_of, first, last, bins[column], uint8(cut), uint8(2 * node), uint8(2 * node + 1))
    else:
        here.column = old_column
        here.cut = old_cut


@kernel(**INNER)
def revise_rules(
    tree: np.ndarray,
    leaf_of: np.ndarray,
    residual: np.ndarray,
    bins: np.ndarray,
    cut_counts: np.ndarray,
    precision: float,
    splits: np.ndarray,
    trial: np.ndarray,
    trial_leaf_of: np.ndarray,
    rng: Generator,
) -> None:
    """Keep the shape, and swap a rule with its parent's, redraw it, or slide its cut.

    With many rows a useful split is never pruned, so without this the rules above it could never change.
    """
    splits = splits[: list_splits(tree, splits)]
    if not len(splits):
        return
    trial[ROOT] = tree[ROOT]
    for node in splits:
        trial[2 * node] = tree[2 * node]
        trial[2 * node + 1] = tree[2 * node + 1]

    node = splits[int(rng.random() * len(splits))]
    here = trial[node]
    move = rng.random()
    log_ratio = 0.0
    if move < _SWAP and node != ROOT:
        here.column = tree[node // 2].column
        here.cut = tree[node // 2].cut
        trial[node // 2].column = tree[node].column
        trial[node // 2].cut = tree[node].cut
    elif move > 1.0 - _REDRAW:
        here.column, here.cut = draw_rule(tree, np.int64(ROOT), cut_counts, rng)
        if here.cut == NO_CUT:
            return
        log_ratio = math.log(cut_counts[here.column] / cut_counts[tree[node].column])
    else:
        step = int(rng.random() * 2 * _SLIDE) - _SLIDE
        here.cut += step + (step >= 0)
    log_prior = log_rule_prior(trial, splits, cut_counts)
    if log_prior == IMPOSSIBLE:
        return
    log_ratio += log_prior - log_rule_prior(tree, splits, cut_counts)

    for i in range(len(trial_leaf_of)):
        trial_leaf_of[i] = ROOT
    for node in splits:
        rule = trial[node]
        source = uint8(node)
        move_rows(
            trial_leaf_of, source, source, bins[rule.column], uint8(rule.cut), uint8(2 * node), uint8(2 * node + 1)
        )
    node = next_leaf(tree, np.int64(0))
    while node:
        old = tree[node]
        new = trial[node]
        new.rows, new.total = sum_left(residual, trial_leaf_of, uint8(node), uint8(node), bins[0], _ANY_BIN)
        log_ratio += _log_evidence(np.int64(new.rows), new.total, precision)
        log_ratio -= _log_evidence(np.int64(old.rows), old.total, precision)
        node = next_leaf(tree, node)

    if _accepts(log_ratio, rng):
        tree[ROOT] = trial[ROOT]
        for node in splits:
            tree[2 * node] = trial[2 * node]
            tree[2 * node + 1] = trial[2 * node + 1]
        for i in range(len(leaf_of)):
            leaf_of[i] = trial_leaf_of[i]
