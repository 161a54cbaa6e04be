"""Simulated tests from an item bank, fixed or adaptive, and a simulated panel that is measured more than once.

In each, the items that move are the first ones, and they become harder by a number of logits.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit

from itemlens.engines.arrays import Array


class Banked(NamedTuple):
    data: pl.DataFrame
    """Wide for a fixed form. For an adaptive test long, with person, item and score."""
    bank: pl.DataFrame


def _names(items: int) -> list[str]:
    return [f"q{number + 1}" for number in range(items)]


def _nearest(difficulties: Array, wanted: Array) -> Array:
    order = np.argsort(difficulties)
    return order[np.searchsorted((difficulties[order][1:] + difficulties[order][:-1]) / 2, wanted)]


def banked_test(
    rng: np.random.Generator,
    people: int,
    items: int,
    *,
    length: int | None = None,
    gap: float = 1.0,
    dif_items: int = 0,
    drift_items: int = 0,
    shift: float = 0.6,
    guessing: float = 0.0,
    is_skewed: bool = False,
) -> Banked:
    """Two groups of equal size. The items that drift, alike in both, follow those that are harder for the focal group.

    With a `length`, the test adapts: answer k is to the item, of every `length`-th one from k, whose difficulty is
    nearest the running estimate of ability plus some noise, which spreads the items' exposure.
    """
    a = rng.uniform(0.8, 2.0, items).round(3)
    b = rng.normal(-gap / 2, 1, items).round(3)
    bank = pl.DataFrame({"item": _names(items), "a": a, "b": b, "c": np.full(items, guessing)})
    is_focal = np.arange(people) % 2 == 1
    ability = ((rng.gamma(4, size=people) - 4) / 2 if is_skewed else rng.normal(size=people)) - gap * is_focal
    group = pl.Series("group", ["reference", "focal"], pl.Enum(["reference", "focal"])).gather(is_focal.astype(int))

    def answer(item: Array) -> Array:
        has_moved = np.where(item < dif_items, is_focal, item < dif_items + drift_items)
        chance = guessing + (1 - guessing) * expit(a[item] * (ability - b[item]) - shift * has_moved)
        return (rng.random(people) < chance).astype(np.int8)

    if length is None:
        columns = {name: answer(np.array(item)) for item, name in enumerate(_names(items))}
        return Banked(pl.DataFrame({"group": group} | columns), bank)
    estimate = np.zeros(people)
    information = np.ones(people)
    given = np.empty((people, length), np.int16)
    scores = np.empty((people, length), np.int8)
    for step in range(length):
        item = step + length * _nearest(b[step::length], estimate + rng.normal(0, 0.4, people))
        given[:, step] = item
        scores[:, step] = answer(item)
        chance = expit(a[item] * (estimate - b[item]))
        information += a[item] ** 2 * chance * (1 - chance)
        estimate += a[item] * (scores[:, step] - guessing - (1 - guessing) * chance) / information
    person = np.arange(people, dtype=np.int32).repeat(length)
    names = pl.Series(_names(items), dtype=pl.Enum(_names(items))).gather(given.ravel())
    long = {"person": person, "group": group.gather(person), "item": names, "score": scores.ravel()}
    return Banked(pl.DataFrame(long), bank)


def panel(
    rng: np.random.Generator,
    people: int = 500,
    items: int = 10,
    *,
    waves: int = 2,
    categories: int = 5,
    change: float = 0.4,
    shifted_items: int = 0,
    shift: float = 0.6,
    dropout: float = 0.2,
    is_selective: bool = False,
    only_treated: bool = False,
) -> pl.DataFrame:
    """Stacked, with id, wave and arm. The trait correlates 0.7 between any two waves and rises by `change` SDs at each,
    and every item has a factor of its own that lasts, with an SD of 1 logit.

    After each wave a share `dropout` leaves: at random or, if `is_selective`, mostly those who just scored low. With
    `only_treated`, the change and the shift are in the treated arm alone.
    """
    a = rng.uniform(1.2, 2.2, items)
    thresholds = rng.normal(0, 0.5, (items, 1)) + 0.8 * (np.arange(categories - 1) - (categories - 2) / 2)
    lasting = rng.normal(size=people)
    own = rng.normal(size=(people, items))
    is_treated = np.arange(people) % 2 == 1
    is_moved = is_treated | (not only_treated)
    stays = np.ones(people, bool)
    frames = []
    for wave in range(waves):
        trait = 0.7**0.5 * lasting + 0.3**0.5 * rng.normal(size=people) + change * wave * is_moved
        logits = a * trait[:, None] + own + rng.logistic(size=(people, items))
        if wave:
            logits[is_moved, :shifted_items] -= shift
        scores = (logits[..., None] > a[:, None] * thresholds).sum(axis=-1)
        about = {"id": np.arange(people) + 1, "wave": wave + 1, "arm": np.where(is_treated, "treated", "control")}
        frames.append(pl.DataFrame(about | dict(zip(_names(items), scores.T, strict=True))).filter(stays))
        total = scores.sum(axis=1)
        loyalty = rng.normal(size=people) + ((total - total.mean()) / total.std() if is_selective else 0)
        stays &= loyalty >= np.quantile(loyalty[stays], dropout)
    return pl.concat(frames)
