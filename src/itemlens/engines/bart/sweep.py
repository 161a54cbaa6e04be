"""Gibbs sweeps for a probit sum of trees (Chipman, George and McCulloch, 2010)."""

import math

import numpy as np
from numpy import uint8
from numpy.random import Generator

from itemlens.engines.bart.moves import grow_prune_or_change, revise_rules
from itemlens.engines.bart.normal import INNER, draw_residuals
from itemlens.engines.bart.rows import shift_leaf
from itemlens.engines.bart.tree import list_nodes
from itemlens.engines.jit import kernel

PRIOR_RANGE = 3.0  # the prior SD of the sum of trees is this over k
K_DEGREES = 1.25  # the hyperprior has density proportional to k ** (K_DEGREES - 1)
MAX_K = 100.0  # untruncated it is improper, and k drifts to infinity on data with no signal

# For each tree and sweep. Taking a tree out of the fit and putting it back costs as much as five proposals.
_PROPOSALS = 3


@kernel(**INNER)
def _update_trees(
    forest: np.ndarray,
    leaf_of: np.ndarray,
    residual: np.ndarray,
    bins: np.ndarray,
    cut_counts: np.ndarray,
    precision: float,
    scratch: tuple[np.ndarray, ...],
    rng: Generator,
    snapshot: np.ndarray,
) -> tuple[int, float]:
    """Redraw each tree given the others and copy it to `snapshot`; return the leaves' count and sum of squares."""
    leaves, twigs, trial, trial_leaf_of = scratch
    all_leaves = 0
    squares = 0.0
    for t in range(len(forest)):
        tree = forest[t]
        for j in range(list_nodes(tree, leaves, twigs)[0]):
            leaf = tree[leaves[j]]
            leaf.total = shift_leaf(residual, leaf_of[t], uint8(leaves[j]), leaf.value)
        for _ in range(_PROPOSALS):
            grow_prune_or_change(tree, leaf_of[t], residual, bins, cut_counts, precision, leaves, twigs, rng)
        revise_rules(tree, leaf_of[t], residual, bins, cut_counts, precision, twigs, trial, trial_leaf_of, rng)
        for j in range(list_nodes(tree, leaves, twigs)[0]):
            node = leaves[j]
            leaf = tree[node]
            variance = 1.0 / (precision + leaf.rows)
            leaf.value = leaf.total * variance + math.sqrt(variance) * rng.standard_normal()
            shift_leaf(residual, leaf_of[t], uint8(node), -leaf.value)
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
    scratch: tuple[np.ndarray, ...],
    forests: np.ndarray,
    fits: np.ndarray,
    ks: np.ndarray,
) -> None:
    """Advance `forest`, `leaf_of` and `fit` by a sweep for each row of `uniforms`.

    `forests`, `fits` and `ks` receive evenly spaced draws, as many as they are long.
    """
    unit_precision = len(forest) / PRIOR_RANGE**2
    for sweep in range(len(uniforms)):
        draw = sweep * len(ks) // len(uniforms)
        draw_residuals(fit, sign, uniforms[sweep], residual)
        latent = fits[draw]  # borrowed until the new fit is known
        for i in range(len(fit)):
            latent[i] = fit[i] + residual[i]
        precision = unit_precision * k * k
        leaf_count, squares = _update_trees(
            forest, leaf_of, residual, bins, cut_counts, precision, scratch, rng, forests[draw]
        )
        for i in range(len(fit)):
            fit[i] = latent[i] = latent[i] - residual[i]
        if learn_k:
            # k squared is conditionally gamma; keeping the old k after a draw past the limit truncates it exactly.
            drawn = math.sqrt(2.0 * rng.standard_gamma(0.5 * (leaf_count + K_DEGREES)) / (unit_precision * squares))
            if drawn <= MAX_K:
                k = drawn
        ks[draw] = k
