"""Honest regression and causal forests (Athey, Tibshirani and Wager, 2019), with the defaults of R's grf."""

import math

import numpy as np

from itemlens.engines.forest.batches import grow_forest, out_of_bag_means
from itemlens.engines.forest.binning import find_bins
from itemlens.engines.forest.plan import Rules, Target, causal_target, checked, sampling, value_target

BINS = 64
MIN_SHARE = 0.05
NO_VARIANCE = 1e-10


def regression_forest(
    features: np.ndarray,
    target: np.ndarray,
    *,
    seed: np.random.SeedSequence,
    weights: np.ndarray | None = None,
    trees: int = 500,
    min_node: int = 5,
    mtry: int | None = None,
    bins: int = BINS,
    stage: str = "",
) -> np.ndarray:
    """Out-of-bag E[target | features], (rows,). Nodes of `min_node` rows or fewer are not split."""
    features, weights = checked(features, weights, target=target)
    rules = Rules(_mtry(features, mtry), vary_mtry=True, min_split=int(min_node) + 1, min_share=MIN_SHARE)
    return _local_means(features, value_target(target, weights), rules, trees, bins, seed, stage)[:, 0]


def causal_forest(
    features: np.ndarray,
    outcome: np.ndarray,
    treatment: np.ndarray,
    expected_outcome: np.ndarray,
    propensity: np.ndarray,
    *,
    seed: np.random.SeedSequence,
    weights: np.ndarray | None = None,
    trees: int = 2000,
    min_node: int = 5,
    mtry: int | None = None,
    bins: int = BINS,
    stage: str = "",
) -> np.ndarray:
    """Out-of-bag effects of the treatment, (rows,), given out-of-bag E[outcome | x] and E[treatment | x].

    A child keeps `min_node` rows on each side of its parent's mean treatment. A row among whose neighbours the
    treatment does not vary gets the overall effect, or 0 if it varies nowhere: judging overlap is left to the caller.
    """
    features, weights = checked(
        features,
        weights,
        outcome=outcome,
        treatment=treatment,
        expected_outcome=expected_outcome,
        propensity=propensity,
    )
    target = causal_target(
        np.subtract(outcome, expected_outcome, dtype=float), np.subtract(treatment, propensity, dtype=float), weights
    )
    leaf = int(min_node)
    rules = Rules(_mtry(features, mtry), vary_mtry=True, min_split=4 * leaf, min_leaf=leaf, min_share=MIN_SHARE)
    overall = np.average(target.values, axis=0, weights=weights)
    floor = NO_VARIANCE * np.mean(np.square(treatment, dtype=float))
    local = _local_means(features, target, rules, trees, bins, seed, stage)
    return _slopes(local, floor, _slopes(overall[None], floor, 0.0)[0])


def _mtry(features: np.ndarray, asked: int | None) -> int:
    columns = features.shape[1]
    return min(math.ceil(math.sqrt(columns) + 20), columns) if asked is None else int(asked)


def _local_means(
    features: np.ndarray, target: Target, rules: Rules, trees: int, limit: int, seed: np.random.SeedSequence, stage: str
) -> np.ndarray:
    bins = find_bins(features, limit)
    halves = sampling(target.weights > 0, replace=False, fraction=0.5, honest=True)
    batches = grow_forest(
        bins.encode(features), bins.offsets, target, halves, rules, trees=trees, seed=seed, stage=stage
    )
    means = out_of_bag_means(batch.out_of_bag for batch in batches)
    return np.where(np.isnan(means), np.average(target.values, axis=0, weights=target.weights), means)


def _slopes(moments: np.ndarray, floor: float, fallback: float) -> np.ndarray:
    treatment, outcome, product, square = moments.T
    variance = square - treatment**2
    return np.divide(
        product - treatment * outcome, variance, out=np.full(len(moments), fallback), where=variance > floor
    )
