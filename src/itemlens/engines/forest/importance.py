"""Breiman's forest, and its loss on the training data when one column is shuffled, without refitting."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from itemlens.engines.forest.batches import grow_forest, out_of_bag_means
from itemlens.engines.forest.binning import find_bins
from itemlens.engines.forest.outcome import outcome_of
from itemlens.engines.forest.plan import Rules, checked, sampling
from itemlens.engines.forest.what_if import Router
from itemlens.parallel import child_seed, slices, thread_map

ROWS_A_PIECE = 500


@dataclass(frozen=True)
class ShuffleImportance:
    base_loss: float
    """Classification error or mean squared error on the training data. It is often exactly 0 for classes."""
    shuffled_loss: np.ndarray
    """(columns, repeats) the same loss after each shuffle."""
    out_of_bag: np.ndarray
    """(rows, classes) shares of the votes, or (rows,) predictions; NaN for a row that every tree drew."""


def shuffle_importance(
    features: np.ndarray,
    target: np.ndarray,
    *,
    classify: bool,
    seed: np.random.SeedSequence,
    weights: np.ndarray | None = None,
    trees: int = 500,
    repeats: int = 10,
    mtry: int | None = None,
    stage: str = "",
) -> ShuffleImportance:
    """With the defaults of R's randomForest: bootstrap samples; for classes (numbered from 0), sqrt(p) columns a node,
    full depth and majority votes; for values, p / 3 columns a node and no split of five draws or fewer.
    """
    features, weights = checked(features, weights, target=target)
    if repeats < 1:
        raise ValueError("repeats must be at least 1")
    rows, width = features.shape
    outcome = outcome_of(target, classify)
    if mtry is None:
        mtry = math.isqrt(width) if classify else max(width // 3, 1)
    rules = Rules(int(mtry), min_split=2 if classify else 6, vote=bool(classify))
    bins = find_bins(features)
    codes = bins.encode(features)
    offsets = bins.offsets
    columns, new_codes, setting_of = _shuffles(codes, repeats, np.random.default_rng(child_seed(seed, 0)))
    totals = np.zeros((rows, len(columns) + 1, outcome.outputs), dtype=np.float32)
    pieces = slices(rows, ROWS_A_PIECE)

    def route(router: Router, done: int, piece: slice) -> None:
        if classify and 2 * done > trees:
            # No later tree can overturn a majority of the whole forest, so such a setting need not be routed again.
            settled = _has_majority(totals[piece, :-1], done, trees)
            np.copyto(new_codes[piece], codes.T[piece][:, columns], where=settled)
        router.add(totals[piece], codes.T[piece], columns[:, None], new_codes[piece, :, None])

    def grow_and_route() -> Iterator[np.ndarray]:
        plan = outcome.target(slice(None), weights), sampling(weights > 0), rules
        done = 0
        for batch in grow_forest(codes, offsets, *plan, trees=trees, seed=child_seed(seed, 1), stage=stage):
            list(thread_map(partial(route, Router.of(batch, offsets, outcome.routed(batch.values)), done), pieces))
            done += batch.trees
            yield batch.out_of_bag

    def summed_losses(piece: slice) -> np.ndarray:
        errors = outcome.error(outcome.predictions(totals[piece], trees), piece)
        shuffled = np.take_along_axis(errors, setting_of[piece], axis=1)
        return (weights[piece, None] * np.column_stack([shuffled, errors[:, -1]])).sum(axis=0)

    out_of_bag = out_of_bag_means(grow_and_route())
    losses = np.sum(list(thread_map(summed_losses, pieces)), axis=0) / rows
    return ShuffleImportance(
        float(losses[-1]), losses[:-1].reshape(width, repeats), out_of_bag if classify else out_of_bag[:, 0]
    )


def _has_majority(votes: np.ndarray, done: int, trees: int) -> np.ndarray:
    """`votes` are those of `done` trees, for every class but the first."""
    return 2 * np.maximum(votes.max(axis=-1), done - votes.sum(axis=-1)) > trees


def _shuffles(codes: np.ndarray, repeats: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The settings that cover all shuffles: their columns, their (rows, settings) codes, and the setting that each
    row takes in each shuffle, (rows, columns x repeats).

    A column with few codes needs one setting for each code, however often it is shuffled.
    """
    width, rows = codes.shape
    columns: list[int] = []
    new_codes = []
    setting_of = np.empty((rows, width, repeats), dtype=np.min_scalar_type(width * repeats))
    for column, observed in enumerate(codes):
        shuffled = np.column_stack([observed[rng.permutation(rows)] for _ in range(repeats)])
        low = int(observed.min())
        high = int(observed.max())
        if high - low < repeats:
            new_codes.append(np.tile(np.arange(low, high + 1).astype(np.uint8), (rows, 1)))
            setting_of[:, column] = shuffled.astype(int) - low + len(columns)
        else:
            new_codes.append(shuffled)
            setting_of[:, column] = np.arange(repeats) + len(columns)
        columns += [column] * new_codes[-1].shape[1]
    return np.array(columns), np.hstack(new_codes), setting_of.reshape(rows, -1)
