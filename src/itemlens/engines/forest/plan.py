"""What a forest is told: the target, how rows are drawn, and when a node may split.

These are named tuples of fixed types, so that the grower is compiled once for every kind of forest.
"""

from typing import NamedTuple

import numpy as np


class Target(NamedTuple):
    response: np.ndarray
    """(rows, outputs) float32. Splits reduce its squared error, which for class indicators is the Gini index."""
    treatment: np.ndarray
    """(rows,) float32 for a causal forest, whose splits separate the slopes of response on it. Otherwise empty."""
    weights: np.ndarray
    """(rows,) float32."""
    values: np.ndarray
    """(rows, values) float64. A leaf predicts their weighted mean."""


class Sampling(NamedTuple):
    pool: np.ndarray
    """The rows that a tree may learn from, stratum by stratum; uint32."""
    bounds: np.ndarray
    """Where each stratum starts in the pool, and where the last ends."""
    draws: np.ndarray
    """How many rows a tree draws from each stratum."""
    replace: bool
    honest: bool
    """Half of the draws choose the splits and the other half fill the leaves."""


class Rules(NamedTuple):
    mtry: int
    """Columns tried at a node."""
    vary_mtry: bool = False
    """Draw their number from a Poisson distribution with mean `mtry`."""
    min_split: int = 2
    """Draws that a node needs to be split."""
    min_leaf: int = 1
    """Distinct rows in a child; in a causal tree, on each side of the parent's mean treatment."""
    min_share: float = 0.0
    """A child's share of its parent's rows; in a causal tree, of the treatment's sum of squares."""
    vote: bool = False
    """A leaf gives its whole vote to its largest class."""


def checked(features: np.ndarray, weights: np.ndarray | None, **columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Features as floats and weights with mean 1. Kernels check no bounds, so shapes are checked here."""
    features = np.asarray(features, dtype=float)
    if features.ndim != 2 or 0 in features.shape:
        raise ValueError(f"features must have rows and columns, not shape {features.shape}")
    weights = np.ones(len(features)) if weights is None else np.asarray(weights, dtype=float)
    for name, column in {"weights": weights, **columns}.items():
        if np.shape(column) != (len(features),) or not np.isfinite(column).all():
            raise ValueError(f"{name} must hold one finite number for each of the {len(features)} rows")
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError("weights must not be negative, or all zero")
    return features, weights / weights.mean()


def class_target(labels: np.ndarray, classes: int, weights: np.ndarray) -> Target:
    indicators = (labels[:, None] == np.arange(classes)).astype(float)
    # With two classes either indicator ranks the splits as both do.
    response = indicators[:, 1:] if classes == 2 else indicators
    return Target(_single(response), _single(np.empty(0)), _single(weights), indicators)


def value_target(values: np.ndarray, weights: np.ndarray) -> Target:
    values = np.array(values, dtype=float)[:, None]
    return Target(_standardised(values), _single(np.empty(0)), _single(weights), values)


def causal_target(outcome: np.ndarray, treatment: np.ndarray, weights: np.ndarray) -> Target:
    """Leaves hold the four moments from which the slope of outcome on treatment follows."""
    moments = np.column_stack([treatment, outcome, treatment * outcome, treatment**2])
    return Target(_standardised(outcome[:, None]), _standardised(treatment), _single(weights), moments)


def sampling(
    allowed: np.ndarray,
    *,
    replace: bool = True,
    fraction: float = 1.0,
    honest: bool = False,
    balance: np.ndarray | None = None,
) -> Sampling:
    """Draw `fraction` of the rows where `allowed` is true, equally from each class of `balance` if that is given."""
    rows = np.flatnonzero(allowed)
    if len(rows) < 1 + honest:
        raise ValueError("too few rows with a positive weight to grow a tree")
    if honest and replace:
        raise ValueError("honest trees draw without replacement, so that their halves share no row")
    strata = [rows] if balance is None else [rows[balance[rows] == label] for label in np.unique(balance[rows])]
    sizes = [len(stratum) for stratum in strata]
    each = max(int(fraction * len(rows) / len(strata)), 1 + honest)
    draws = np.full(len(strata), each if replace else min(each, *sizes), dtype=np.int64)
    pool = np.concatenate(strata).astype(np.uint32)
    return Sampling(pool, np.cumsum([0, *sizes], dtype=np.int64), draws, replace, honest)


def _single(values: np.ndarray) -> np.ndarray:
    return np.array(values, dtype=np.float32, order="C")


def _standardised(values: np.ndarray) -> np.ndarray:
    """Splits do not depend on origin or unit, but sums in single precision would."""
    return _single((values - values.mean()) / (values.std() or 1.0))
