"""An order of people and items that depends on the data alone, so that sorting a file changes no random result."""

import zlib

import numpy as np

from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array


def item_order(responses: Responses) -> Array:
    return np.argsort(np.array(responses.items, dtype=object))


def label_codes(responses: Responses) -> Array:
    """Each person's group, numbered in the order of the labels' text and not with the reference first."""
    return np.argsort(np.argsort(np.array(responses.grouping.labels, dtype=object)))[responses.grouping.codes]


def person_order(responses: Responses) -> Array:
    answers = responses.answers
    cells = zip(answers.item_of_cell, answers.category_of_cell, strict=True)
    prints = answers.person_sums(
        np.array([zlib.crc32(f"{responses.items[item]}={k}".encode()) ** 2 % 2**31 for item, k in cells])
    )
    measured = [responses.grouping.values, responses.ability]
    keys = [values for values in measured if values is not None]
    keys += [] if responses.covariates is None else list(responses.covariates.values.T)
    return np.lexsort([*keys, prints, label_codes(responses)])


def folds(responses: Responses, count: int, seed: np.random.SeedSequence) -> Array:
    """Random folds of equal size, each with its share of every group."""
    order = person_order(responses)
    shuffled = order[np.random.default_rng(seed).permutation(len(order))]
    fold = np.empty(len(order), np.int64)
    fold[shuffled[np.argsort(label_codes(responses)[shuffled], kind="stable")]] = np.arange(len(order)) % count
    return fold
