"""Seconds and peak memory of the default on many simulated groups: many_groups_speed.py CASE."""

import resource
import sys
import time

import numpy as np
import polars as pl
from scipy.special import expit

import itemlens

CASES = {
    "12": {"groups": 12, "people": 500, "items": 20},
    "120": {"groups": 120, "people": 500, "items": 20},
    "25-small": {"groups": 25, "people": 40, "items": 20},
    "250-small": {"groups": 250, "people": 40, "items": 20},
    "survey": {"groups": 80, "people": 6000, "items": 200, "blocks": 10, "replicates": 80},
}


def simulated_groups(groups, people, items, blocks=1, replicates=0):
    """A tenth of the cells are unfair. With blocks of items, a person takes two. Replicates are Fay's, with k = 0.5."""
    rng = np.random.default_rng(1)
    slope = rng.uniform(0.8, 2, items)
    difficulty = rng.normal(0, 0.9, items)
    names = [f"i{item:03}" for item in range(items)]
    parts = []
    for group in range(groups):
        shift = 0.6 * rng.choice([-1, 0, 1], items, p=[0.05, 0.9, 0.05])
        ability = rng.normal(rng.normal(0, 0.5), rng.uniform(0.85, 1.15), (people, 1))
        answers = (rng.random((people, items)) < expit(slope * (ability - difficulty - shift))).astype(np.float32)
        answers[(np.arange(items) * blocks // items - np.arange(people)[:, None]) % blocks > 1] = np.nan
        part = pl.DataFrame(answers, schema=names, nan_to_null=True).cast(pl.Int8).with_columns(group=pl.lit(group))
        if replicates:
            weight = rng.uniform(0.5, 1.5, people).astype(np.float32)
            factors = rng.choice([-0.5, 0.5], (replicates, replicates)).astype(np.float32)
            half = np.where(rng.random(people) < 0.5, -1, 1).astype(np.float32)[:, None]
            weights = weight[:, None] * (1 + half * factors[rng.integers(replicates, size=people)])
            part = part.with_columns(weight=weight).hstack(pl.DataFrame(weights, [f"r{k}" for k in range(replicates)]))
        parts.append(part)
    return pl.concat(parts)


def main(case):
    data = simulated_groups(**CASES[case])
    design = {"weight": "weight", "replicate_weights": "r*", "fay": 0.5} if "weight" in data.columns else {}
    itemlens.analyze(simulated_groups(3, 200, 8), group="group", method="latent")  # imports, and compiled code
    start = time.perf_counter()
    result = itemlens.analyze(data, group="group", items="i*", method="latent", **design)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    flagged = result.tables["departures"]["flagged"].mean()
    print(f"{case}: {seconds:.1f} s, {peak:.0f} MiB; {flagged:.1%} of cells flagged")


if __name__ == "__main__":
    main(sys.argv[1])
