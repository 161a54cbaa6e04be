"""Error rates of `alignment` and of the invariance tests: alignment.py PART [REPLICATES], where PART is
flags, means, ratios or splits."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measure import SHARED as DATA
from real_scales import prepared
from scipy.special import expit

import itemlens

ALIGNMENT = {"method": "alignment", "invariance": "never", "jobs": 1}
SPLIT_SCALES = 5
SHOWN = (
    "name",
    "condition",
    "groups",
    "method",
    "failed",
    "fair_tests",
    "false_flag_rate",
    "false_review_rate",
    "power",
)


def _study(grid, replicates):
    plan = {"title": "Alignment", "replicates": replicates, "analysis": {"method": "alignment"}, "grid": grid}
    with tempfile.TemporaryDirectory() as folder:
        itemlens.run_study(plan, Path(folder) / "study", jobs=1)
        with pl.Config(tbl_cols=-1, tbl_rows=-1, tbl_width_chars=300):
            print(pl.read_csv(Path(folder) / "study" / "summary.csv").select(SHOWN))


def flags(replicates):
    """Groups of unequal size and ability."""
    unequal = {"people": 2000, "gap": 1.0, "focal_share": 0.25}
    grid = [
        unequal | {"name": "binary", "dif_items": [0, 4]},
        unequal | {"name": "graded", "model": "graded", "items": 10, "dif_items": 2},
        {"name": "schools", "people": 2000, "gap": 1.0, "schools": 80},
        {"name": "six groups", "people": 3000, "gap": 1.0, "groups": 6},
    ]
    _study(grid, replicates)


def splits(replicates):
    """The first real scales of at least 1,000 people."""
    grid = []
    with tempfile.TemporaryDirectory() as folder:
        for scale in pl.read_csv(DATA / "real/scales.csv").iter_rows(named=True):
            file, people = prepared(scale, Path(folder))
            if people >= 1000 and len(grid) < SPLIT_SCALES:
                condition = {"name": scale["scale"], "design": "split", "file": str(file), "items": scale["items"]}
                grid.append(condition | {"groups": [2, 6]})
        _study(grid, replicates)


def means(replicates):
    """Six groups of 500 x 20: fair; with three items shifted by 0.6 in each, either way; with small DIF everywhere."""
    truth = np.linspace(-0.75, 0.75, 6)
    for kind in ("fair", "sparse", "everywhere"):
        errors, ses = [], []
        for seed in range(replicates):
            rng = np.random.default_rng(seed)
            shifts = rng.normal(0, 0.15, (6, 20)) if kind == "everywhere" else np.zeros((6, 20))
            if kind == "sparse":
                shifts[np.arange(18) // 3, np.arange(18)] = rng.choice([-0.6, 0.6], 18)
            group = np.arange(6).repeat(500)
            ability = rng.normal(truth[group])[:, None]
            chances = expit(rng.uniform(0.8, 2, 20) * (ability - rng.normal(0, 0.8, 20) - shifts[group]))
            data = pl.DataFrame(1 * (rng.random(chances.shape) < chances)).with_columns(group=group)
            table = itemlens.analyze(data, group="group", **ALIGNMENT | {"method": "alignment:fixed=2"}).tables
            moved = table["aligned_groups"].sort("group").filter(~pl.col("fixed"))
            errors.append(moved["mean"].to_numpy() - np.delete(truth - truth[2], 2))
            ses.append(moved["mean_se"].to_numpy())
        covered = np.mean(np.abs(errors) < 1.96 * np.array(ses))
        print(f"{kind}: RMSE {np.sqrt(np.mean(np.square(errors))):.3f}, SE {np.mean(ses):.3f}, covered {covered:.3f}")


def ratios(replicates):
    """Fair items in sampled schools, with informative weights and school effects on the items."""
    tables = []
    for seed in range(replicates):
        sample = itemlens.simulate(seed=seed, people=2000, items=10, gap=1.0, schools=80)
        result = itemlens.analyze(sample.data, **sample.settings, method="mh", invariance="always", jobs=1)
        tables.append(result.tables["invariance"].filter(pl.col("model").is_in(["metric", "scalar"])))
    ratio = pl.col("chi_square") / pl.col("df")
    print(
        pl.concat(tables, how="vertical_relaxed")
        .group_by("model")
        .agg(rejected=(pl.col("p") < 0.05).mean(), scaled=ratio.mean(), unscaled=(ratio * pl.col("scaling")).mean())
    )


if __name__ == "__main__":
    {part.__name__: part for part in (flags, means, ratios, splits)}[sys.argv[1]](int([*sys.argv, 100][2]))
