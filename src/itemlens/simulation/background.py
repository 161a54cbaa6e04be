"""Simulated answers from people whose background variables go together."""

from collections.abc import Callable

import numpy as np
import polars as pl
from scipy.special import expit

from itemlens.engines.arrays import Array

Background = dict[str, Array]


def draw_background(rng: np.random.Generator, people: int) -> Background:
    """`partnered` is a proxy of age (r near .6), and `sex` leans on it a little. The rest are independent."""
    age = rng.integers(18, 81, people)
    return {
        "age": age,
        "sex": np.where(rng.random(people) < expit((age - 49) / 60), "f", "m"),
        "partnered": np.where(rng.random(people) < expit((age - 49) / 10), "yes", "no"),
        "region": rng.choice(["north", "south", "west"], people),
        "income": rng.normal(size=people).round(2),
        "urban": rng.choice(["town", "country"], people),
    }


def with_background(
    seed: int,
    people: int,
    items: int,
    ability: Callable[[Background], Array | float] = lambda _: 0.0,
    dif: Callable[[Background], Array | float] = lambda _: 0.0,
    unfair: int = 2,
    guessing: float = 0.0,
    categories: int = 2,
) -> pl.DataFrame:
    """`ability` gives each person's mean, and `dif` the logits that they gain on each of the first `unfair` items.

    P(Y > k) = guessing + (1 - guessing) logistic(a (theta - b) + dif - threshold_k), with log a ~ N(0.2, 0.25^2) and b
    uniform from -1.5 to 1.5.
    """
    rng = np.random.default_rng(seed)
    background = draw_background(rng, people)
    theta = ability(background) + rng.normal(size=people)
    thresholds = np.arange(categories - 1) - (categories - 2) / 2
    gains = dif(background)
    answers = {}
    for item in range(items):
        logit = np.exp(rng.normal(0.2, 0.25)) * (theta - rng.uniform(-1.5, 1.5)) + (gains if item < unfair else 0)
        chances = guessing + (1 - guessing) * expit(logit[:, None] - thresholds)
        answers[f"q{item + 1:02}"] = (rng.random((people, 1)) < chances).sum(axis=1, dtype=np.int8)
    return pl.DataFrame(background | answers)
