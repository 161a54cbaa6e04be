"""The two kinds of outcome that a forest predicts, so that its users need not tell them apart."""

from dataclasses import dataclass

import numpy as np

from itemlens.engines.forest.plan import Target, class_target, value_target


@dataclass(frozen=True)
class Classes:
    """Routing carries every class but the first, whose share is what remains."""

    observed: np.ndarray
    count: int

    @property
    def outputs(self) -> int:
        return self.count - 1

    def target(self, rows: np.ndarray | slice, weights: np.ndarray) -> Target:
        return class_target(self.observed[rows], self.count, weights)

    def routed(self, leaf_values: np.ndarray) -> np.ndarray:
        return leaf_values[:, 1:]

    def predictions(self, totals: np.ndarray, trees: int) -> np.ndarray:
        return np.concatenate([trees - totals.sum(axis=-1, keepdims=True), totals], axis=-1).clip(min=0) / trees

    def squared_error(self, predictions: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        return np.square(predictions - (self.observed[rows, None, None] == np.arange(self.count))).sum(axis=-1)

    def error(self, predictions: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        return predictions.argmax(axis=-1) != self.observed[rows, None]


@dataclass(frozen=True)
class Values:
    """Routing sums in single precision, so it carries distances from `origin`."""

    observed: np.ndarray
    origin: float
    outputs = 1

    def target(self, rows: np.ndarray | slice, weights: np.ndarray) -> Target:
        return value_target(self.observed[rows], weights)

    def routed(self, leaf_values: np.ndarray) -> np.ndarray:
        return leaf_values - self.origin

    def predictions(self, totals: np.ndarray, trees: int) -> np.ndarray:
        return totals.astype(float) / trees + self.origin

    def squared_error(self, predictions: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        return np.square(predictions[..., 0] - self.observed[rows, None])

    error = squared_error


def outcome_of(target: np.ndarray, classify: bool) -> Classes | Values:
    target = np.asarray(target)
    if not classify:
        return Values(target, float(target.mean()))
    if target.min() < 0 or target.max() < 1 or (target != target.astype(int)).any():
        raise ValueError("classes must be numbered 0, 1, ..., and there must be at least two")
    return Classes(target.astype(int), int(target.max()) + 1)
