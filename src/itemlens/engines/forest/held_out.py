"""Each person's held-out loss, as observed and with each item set in turn to each of its categories.

The folds stand in a circle, and a fold is predicted by trees (and bins) made from the half of the others that follow
it. So of any two people, at most one has a part in the other's loss.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from itemlens.engines.forest.batches import grow_forest
from itemlens.engines.forest.binning import Bins, find_bins
from itemlens.engines.forest.outcome import Classes, Values, outcome_of
from itemlens.engines.forest.plan import Rules, checked, sampling
from itemlens.engines.forest.what_if import Router
from itemlens.parallel import announce, child_seed, slices, thread_map

ROWS_A_PIECE = 500


@dataclass(frozen=True)
class HeldOutLosses:
    prediction: np.ndarray
    """(rows, classes) probabilities, or (rows,) values, as observed."""
    loss: np.ndarray
    """(rows,) float32 squared error as observed; for classes it is summed over them (the Brier score)."""
    loss_if: np.ndarray
    """(rows, categories of all items) float32; item j set to category c is column `starts[j] + c`."""
    starts: np.ndarray
    """(items + 1,)"""


def held_out_losses(
    features: np.ndarray,
    target: np.ndarray,
    fold: np.ndarray,
    categories: Sequence[int] | np.ndarray,
    *,
    classify: bool,
    seed: np.random.SeedSequence,
    weights: np.ndarray | None = None,
    steps: np.ndarray | None = None,
    folds: int = 5,
    trees: int = 500,
    min_leaf: int = 10,
    mtry: int | None = None,
    balanced: bool = True,
    stage: str = "",
) -> HeldOutLosses:
    """The first columns of `features` are the items, scored from 0 to `categories[j] - 1`.

    With `steps` (items, scores), the next columns are scores, and score s moves by `steps[j, s]` for each category
    that item j moves; it stays where the item is missing. Any further columns never change.
    With `balanced`, every class has the same number of draws and the same weight, and so a prior of 1 / classes.
    """
    features, weights = checked(features, weights, target=target, fold=fold)
    rows, width = features.shape
    fold = np.asarray(fold)
    if folds < 3 or folds % 2 == 0 or not np.isin(fold, np.arange(folds)).all():
        raise ValueError("folds must be odd and at least 3, and each row's fold from 0 to folds - 1")
    settings = _Settings.of(np.asarray(categories, dtype=int), steps, width)
    outcome = outcome_of(target, classify)
    rules = Rules(math.isqrt(width) if mtry is None else int(mtry), min_leaf=int(min_leaf))
    prediction = np.empty((rows, outcome.outputs + bool(classify)))
    losses = np.empty((rows, len(settings.item) + 1), dtype=np.float32)

    def predict_fold(held: int) -> None:
        ahead = (fold.astype(int) - held) % folds
        training = np.flatnonzero((ahead >= 1) & (ahead <= folds // 2) & (weights > 0))
        if not len(training):
            raise ValueError(f"the folds that predict fold {held} hold no row with a positive weight")
        count = -(-trees // folds)
        bins, routers = _fit(features, outcome, weights, training, rules, count, balanced, child_seed(seed, held))

        def predict(people: np.ndarray) -> None:
            own = features[people]
            codes = np.ascontiguousarray(bins.encode(own).T)
            new_codes = settings.new_codes(own, bins)
            totals = np.zeros((len(people), losses.shape[1], outcome.outputs), dtype=np.float32)
            for router in routers:
                router.add(totals, codes, settings.columns, new_codes)
            predictions = outcome.predictions(totals, count)
            prediction[people] = predictions[:, -1]
            losses[people] = outcome.squared_error(predictions, people)

        members = np.flatnonzero(ahead == 0)
        list(thread_map(predict, [members[piece] for piece in slices(len(members), ROWS_A_PIECE)]))

    for held in range(folds):
        predict_fold(held)
        if stage:
            announce(stage, held + 1, folds)
    return HeldOutLosses(prediction if classify else prediction[:, 0], losses[:, -1], losses[:, :-1], settings.starts)


def _fit(
    features: np.ndarray,
    outcome: Classes | Values,
    weights: np.ndarray,
    training: np.ndarray,
    rules: Rules,
    trees: int,
    balanced: bool,
    seed: np.random.SeedSequence,
) -> tuple[Bins, list[Router]]:
    features = features[training]
    weights = weights[training]
    labels = None
    if balanced and isinstance(outcome, Classes):
        labels = outcome.observed[training]
        weights = weights * np.bincount(labels)[labels] / np.bincount(labels, weights)[labels]
    bins = find_bins(features)
    offsets = bins.offsets
    everyone = np.ones(len(training), dtype=bool)
    plan = outcome.target(training, weights), sampling(everyone, balance=labels), rules
    batches = grow_forest(bins.encode(features), offsets, *plan, trees=trees, seed=seed, predicted=~everyone)
    return bins, [Router.of(batch, offsets, outcome.routed(batch.values)) for batch in batches]


@dataclass(frozen=True)
class _Settings:
    """One setting for each category of each item."""

    starts: np.ndarray
    item: np.ndarray
    category: np.ndarray
    steps: np.ndarray
    """(settings, scores)"""
    columns: np.ndarray
    """(settings, 1 + scores) the columns that change."""

    @classmethod
    def of(cls, categories: np.ndarray, steps: np.ndarray | None, width: int) -> "_Settings":
        items = len(categories)
        steps = np.empty((items, 0)) if steps is None else np.asarray(steps, dtype=float)
        if steps.ndim != 2 or len(steps) != items or not np.isfinite(steps).all():
            raise ValueError("steps must hold a finite number for each item and score")
        if items + steps.shape[1] > width:
            raise ValueError(f"{items} items and {steps.shape[1]} scores do not fit in {width} columns of features")
        starts = np.cumsum([0, *categories])
        item = np.repeat(np.arange(items), categories)
        columns = np.column_stack([item, np.tile(items + np.arange(steps.shape[1]), (len(item), 1))])
        return cls(starts, item, np.arange(len(item)) - starts[item], steps[item], columns)

    def new_codes(self, features: np.ndarray, bins: Bins) -> np.ndarray:
        items = len(self.starts) - 1
        codes = np.empty((len(features), *self.columns.shape), dtype=np.uint8)
        for item in range(items):
            own = slice(self.starts[item], self.starts[item + 1])
            codes[:, own, 0] = bins.encode_column(item, self.category[own])
        for score, steps in enumerate(self.steps.T):
            moves = np.nan_to_num(self.category - features[:, self.item]) * steps
            codes[:, :, 1 + score] = bins.encode_column(items + score, features[:, items + score, None] + moves)
        return codes
