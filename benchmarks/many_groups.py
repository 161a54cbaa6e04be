"""How well the default recovers twelve groups' means, when every group has five unfair items of twenty.

    python benchmarks/many_groups.py FOLDER [DATA_SETS]

FOLDER holds the design: groups_truth.csv (group, mean, sd) and groups_truth_items.csv (group, item, a, b, b_shift).
The RMSE is in SDs of the first group, as linking methods report means, after the average error is taken out.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

import itemlens

PEOPLE = 500
LITTLE_DIF = 0.15
"""The SD of a shift in difficulty that every item has in every group."""
CONDITIONS = {"five unfair items": (1, 0), "and a little DIF everywhere": (1, 1), "a little DIF alone": (0, 1)}


def one_data_set(groups, items, has_unfair, has_little, seed):
    rng = np.random.default_rng([seed, has_unfair, has_little])
    items = items.sort("group", "item")
    a, b, shift = (items[name].to_numpy().reshape(len(groups), 1, -1) for name in ("a", "b", "b_shift"))
    shift = has_unfair * shift + has_little * rng.normal(0, LITTLE_DIF, shift.shape)
    mean, sd = groups["mean"].to_numpy(), groups["sd"].to_numpy()
    ability = rng.normal(mean[:, None], sd[:, None], (len(groups), PEOPLE))
    chances = expit(a * (ability[..., None] - b - shift))
    answers = (rng.random(chances.shape) < chances).reshape(len(groups) * PEOPLE, -1).astype(int)
    data = pl.DataFrame(answers, schema=items["item"].unique().sort().to_list())
    data = data.with_columns(group=groups["group"].to_numpy().repeat(PEOPLE))

    tables = itemlens.analyze(data, group="group", method="latent").tables
    found = tables["groups"].sort("group")
    p = tables["departures"].sort("group", "item")["p"].to_numpy()
    is_fair = shift.ravel() == 0
    truth = (mean - mean.mean()) / np.sqrt((sd**2).mean())
    rank = 1 + (truth > truth[:, None]).sum(axis=1)

    def squared_error(column):
        from_first = (found[column].to_numpy() - found[column][0]) / found["sd"][0]
        return np.var(from_first - (mean - mean[0]) / sd[0])

    return {
        "rmse": squared_error("mean"),
        "rmse_ignoring_dif": squared_error("mean_ignoring_dif"),
        "rmse_as_reported": np.mean((found["mean"].to_numpy() - truth) ** 2),
        "coverage": np.mean(np.abs(found["mean"].to_numpy() - truth) < 1.96 * found["se"].to_numpy()),
        "rank_coverage": np.mean((found["rank_low"].to_numpy() <= rank) & (rank <= found["rank_high"].to_numpy())),
        "fair_cells_below_05": np.mean(p[is_fair] < 0.05) if is_fair.any() else None,
    }


def main(folder, data_sets="100"):
    groups = pl.read_csv(Path(folder) / "groups_truth.csv")
    items = pl.read_csv(Path(folder) / "groups_truth_items.csv")
    for name, condition in CONDITIONS.items():
        rows = pl.DataFrame([one_data_set(groups, items, *condition, seed) for seed in range(int(data_sets))])
        means = rows.mean().with_columns(pl.col("^rmse.*$").sqrt()).row(0, named=True)
        print(name, {key: value and round(value, 3) for key, value in means.items()}, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
