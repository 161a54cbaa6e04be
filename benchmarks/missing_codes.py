"""How often real and simulated scales are refused, and how often codes put into them are caught.

Run as `python benchmarks/missing_codes.py [SEED]`.
"""

import sys

import numpy as np
import polars as pl
from measure import SHARED, markdown

import itemlens
from itemlens.io.names import Names

CODES = {
    "0 beside 1-5": (5, 1, [0]),
    "6 beside 1-5": (5, 1, [6]),
    "8 and 9 beside 1-7": (7, 1, [8, 9]),
    "-1 and -2 beside 0-2": (3, 0, [-1, -2]),
}
"""Categories, the lowest score, and the codes."""


def real_scales():
    for file, items in pl.read_csv(SHARED / "real/scales.csv")["file", "items"].rows():
        data = pl.read_csv(SHARED / file, infer_schema_length=None)
        answers = data.select(Names(data.columns, file).find([items], "items")).to_numpy().astype(float)
        yield np.where(answers == answers.round(), answers, np.nan)


def simulated_scale(rng, people=None, categories=None, lowest=None, fondness=(0, 0, 0.15, 0.3)):
    """Graded answers, varied in length, strength, skew, wording, dimensions and habits of answering."""
    people = people or rng.choice([200, 300, 500, 1000, 3000])
    categories = categories or rng.choice([3, 3, 4, 5, 5, 6, 7, 9, 11])
    items = rng.choice([3, 4, 5, 6, 8, 10, 15, 20, 30])
    traits = rng.choice([1, 1, 1, 2, 3]) if items >= 8 else 1
    trait = 0.8 * rng.normal(size=(people, traits)) + 0.6 * rng.normal(size=(people, 1))
    if rng.random() < 0.25:
        trait = (np.exp(trait / 2) - 1.13) / 0.6
    slopes = rng.uniform(*[(0.5, 1.2), (1, 2), (1, 2), (1.5, 3.5)][rng.integers(4)], items)
    slopes[rng.random(items) < rng.choice([0, 0, 0.3, 0.5])] *= -1
    feeling = trait[:, np.arange(items) % traits] * slopes + rng.logistic(size=(people, items))
    feeling += rng.choice([0, 0, 0.5, 1]) * rng.normal(size=(people, 1))
    feeling += rng.normal(rng.choice([0, 0, -1.5, 1.5, -3]), 0.6, items)
    cuts = np.sort(
        np.linspace(-1, 1, categories - 1) * rng.uniform(1, 3.5) + rng.normal(0, 0.2, (items, categories - 1))
    )
    cuts = cuts * np.exp(rng.choice(fondness) * rng.normal(size=(people, 1, 1)))
    answers = (feeling[..., None] > cuts).sum(axis=-1).astype(float)
    careless = rng.random(people) < rng.choice([0, 0, 0.02, 0.05])
    answers[careless] = rng.integers(categories, size=(careless.sum(), items))
    answers[rng.random(answers.shape) < rng.choice([0, 0, 0.05])] = np.nan
    if lowest is None:
        lowest = rng.choice([0, 1, 1, -(categories // 2) if categories % 2 else 1])
    return answers + lowest


def with_codes(rng, answers, codes, is_habit=False):
    """In 1% to 5% of cells: at random, or mostly from a few people."""
    chance = rng.uniform(0.01, 0.05) * (rng.gamma(0.5, 2, (len(answers), 1)) if is_habit else 1)
    return np.where(rng.random(answers.shape) < chance, rng.choice(codes, answers.shape), answers)


def refusal(answers):
    try:
        itemlens.check(pl.DataFrame(answers, orient="row"), progress=False)
    except itemlens.InputError as error:
        return str(error)
    return ""


def is_caught(answers, codes):
    offered = refusal(answers).partition("add --missing ")[2].partition(" ")[0].strip(".,;'").rpartition("=")[2]
    return set(offered.split(",")) == set(map(str, codes))


def row(what, outcomes):
    outcomes = [*map(bool, outcomes)]
    return what, f"{sum(outcomes):,} of {len(outcomes):,}", f"{np.mean(outcomes):.1%}"


def rows(rng):
    real = list(real_scales())
    sizes = [200] * 10 + [300, 500, 1000] * 3 + [10**6]
    yield row("Refused: real scales, 200 people to all", (refusal(rng.permutation(x)[:n]) for x in real for n in sizes))
    yield row("Refused: simulated scales", (refusal(simulated_scale(rng)) for _ in range(500)))
    fond = (refusal(simulated_scale(rng, fondness=[0.6])) for _ in range(200))
    yield row("Refused: simulated, with a strong fondness for the ends", fond)
    ratings = [x for x in real if np.nanmax(x) > 1 and len(x) >= 1000]
    beside = {
        "one below": lambda x: [int(np.nanmin(x)) - 1],
        "one above": lambda x: [int(np.nanmax(x)) + 1],
        "8 and 9": lambda x: [8, 9] if np.nanmax(x) < 8 else [98, 99],
        "-1 and -2": lambda x: [-1, -2],
    }
    for is_habit, how in ((False, ""), (True, ", mostly from a few people")):
        caught = (
            is_caught(with_codes(rng, rng.permutation(x)[:1000], codes(x), is_habit), codes(x))
            for codes in beside.values()
            for x in ratings * 2
        )
        yield row(f"Caught in real scales: {'; '.join(beside)}{how}", caught)
    for name, (categories, lowest, codes) in CODES.items():
        scales = (simulated_scale(rng, 1000, categories, lowest) for _ in range(150))
        yield row(f"Caught in simulated scales: {name}", (is_caught(with_codes(rng, x, codes), codes) for x in scales))


if __name__ == "__main__":
    print(markdown(["Case", "Count", "Share"], list(rows(np.random.default_rng([*map(int, sys.argv[1:]), 0])))))
