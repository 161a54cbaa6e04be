"""How well held-out predictions, from any model, match the truth. Rows with no prediction (NaN) are left out."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ClassAccuracy:
    error: float
    confusion: np.ndarray
    """(classes, classes) summed weights; rows are the true classes."""
    class_errors: np.ndarray
    """(classes,) NaN for a class with no rows."""
    auc: float
    """With more than two classes, the mean over classes of each one's AUC against the rest."""


@dataclass(frozen=True)
class ValueAccuracy:
    mean_squared_error: float
    r_squared: float


def class_accuracy(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None = None) -> ClassAccuracy:
    """`probabilities` is (rows, classes). A tie for the most likely class is shared among the tied classes."""
    labels, probabilities, weights = _predicted(labels, probabilities, weights)
    truth = (labels[:, None] == np.arange(probabilities.shape[1])) * weights[:, None]
    winners = probabilities == probabilities.max(axis=1, keepdims=True)
    confusion = truth.T @ (winners / winners.sum(axis=1, keepdims=True))
    sizes = truth.sum(axis=0)
    present = np.flatnonzero(sizes)
    areas = [_auc(probabilities[:, k], truth[:, k], weights - truth[:, k]) for k in present if len(present) > 1]
    return ClassAccuracy(
        error=float(1 - np.trace(confusion) / sizes.sum()),
        confusion=confusion,
        class_errors=1 - np.diag(confusion) / np.where(sizes > 0, sizes, np.nan),
        auc=float(np.mean(areas)) if areas else np.nan,
    )


def value_accuracy(values: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None = None) -> ValueAccuracy:
    values, predictions, weights = _predicted(values, predictions, weights)
    error = float(np.average((values - predictions) ** 2, weights=weights))
    variance = float(np.average((values - np.average(values, weights=weights)) ** 2, weights=weights))
    return ValueAccuracy(error, 1 - error / variance if variance > 0 else np.nan)


def _predicted(
    truth: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    predictions = np.asarray(predictions, dtype=float)
    weights = np.ones(len(truth)) if weights is None else np.asarray(weights, dtype=float)
    kept = ~np.isnan(predictions).reshape(len(truth), -1).any(axis=1) & (weights > 0)
    if not kept.any():
        raise ValueError("no row has both a prediction and a positive weight")
    return np.asarray(truth)[kept], predictions[kept], weights[kept]


def _auc(scores: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> float:
    """The chance that a row of the class outscores a row outside it, a tie counting half."""
    level = np.unique(scores, return_inverse=True)[1]
    inside = np.bincount(level, inside)
    outside = np.bincount(level, outside)
    return float(inside @ (np.cumsum(outside) - outside / 2) / (inside.sum() * outside.sum()))
