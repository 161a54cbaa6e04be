"""The figures of docs/banks.md and docs/occasions.md, on simulated data.

python benchmarks/banks.py rates|occasions REPLICATES [CONDITION ...]
python benchmarks/banks.py speed
python benchmarks/banks.py million FOLDER
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

import itemlens
from itemlens.simulation.programmes import banked_test, panel

LONG = {"long": "person,item,score"}
BANKS = {
    "2000x30": {"people": 2000, "items": 30, "dif_items": 3, "drift_items": 3},
    "20000x15": {"people": 20_000, "items": 15, "dif_items": 2, "drift_items": 2},
    "20000x15-3pl": {"people": 20_000, "items": 15, "dif_items": 2, "drift_items": 2, "guessing": 0.2},
    "20000x15-skewed": {"people": 20_000, "items": 15, "dif_items": 2, "drift_items": 2, "is_skewed": True},
    "20000x15-fair": {"people": 20_000, "items": 15, "guessing": 0.2},
    "adaptive-90": {"people": 20_000, "items": 90, "length": 15, "dif_items": 6, "drift_items": 6},
    "adaptive-150": {"people": 20_000, "items": 150, "length": 15, "dif_items": 10, "drift_items": 10},
}
PANELS = {
    "ratings": {"shifted_items": 2},
    "ratings-selective": {"shifted_items": 2, "is_selective": True},
    "binary": {"shifted_items": 2, "items": 20, "categories": 2},
    "binary-1": {"shifted_items": 2, "items": 20, "categories": 2, "shift": 1.0},
    "arms": {"shifted_items": 2, "only_treated": True, "shift": 1.2},
}


def mean_of(values):
    """With its Monte Carlo error, over replicates."""
    return f"{np.mean(values):.3f} ({np.std(values, ddof=1) / np.sqrt(len(values)):.3f})"


def show(name, replicates):
    print(name, f"{len(replicates)} replicates", flush=True)
    for measure in replicates[0]:
        print(f"  {measure}: {mean_of([own[measure] for own in replicates if own[measure] is not None])}", flush=True)


def numbered(table):
    return table.with_columns(number=pl.col("item").str.slice(1).cast(int), low=pl.col("p") < 0.05)


def bank_replicate(rng, condition):
    data, bank = banked_test(rng, **condition)
    dif = condition.get("dif_items", 0)
    moved = dif + condition.get("drift_items", 0)
    layout = LONG if "length" in condition else {}
    methods = ["latent"] if moved else ["latent", "rdif:rounds=0"]
    result = itemlens.analyze(data, group="group", bank=bank, method=methods, invariance="never", jobs=1, **layout)
    rows = numbered(result.table)
    latent = rows.filter(method="latent")
    drift = numbered(result.tables["linking"].filter(kind="item"))
    number = pl.col("number")
    rates = {
        "DIF, fair items p < .05": latent.filter(number > dif)["low"].mean(),
        "drift, stable items p < .05": drift.filter(number > moved)["low"].mean(),
    }
    if not moved:
        return rates | {"RDIF, fair items p < .05": rows.filter(pl.col("method") != "latent")["low"].mean()}
    unfair = latent.filter(number <= dif)
    exposed = unfair.filter(pl.min_horizontal("n_reference", "n_focal") >= 500)
    return rates | {
        "DIF, drifted items p < .05": latent.filter(number > dif, number <= moved)["low"].mean(),
        "DIF p < .05": unfair["low"].mean(),
        "DIF flagged": unfair["flagged"].mean(),
        "DIF flagged, with 500 answers from each group": exposed["flagged"].mean(),
        "drift flagged": drift.filter(number > dif, number <= moved)["flagged"].mean(),
    }


def panel_replicate(rng, condition):
    by_arm = condition.get("only_treated", False)
    data = panel(rng, **condition)
    result = itemlens.analyze(
        data,
        "q*",
        "arm" if by_arm else None,
        reference="arm=control" if by_arm else None,
        id="id",
        time="wave",
        method="latent",
        invariance="never",
        jobs=1,
    )
    rows = numbered(result.tables["shift_by_group"] if by_arm else result.table)
    is_shifted = pl.col("number") <= condition["shifted_items"]
    change = result.tables["change"].row(-1, named=True)
    return {
        "fair items p < .05": rows.filter(~is_shifted)["low"].mean(),
        "shift p < .05": rows.filter(is_shifted)["low"].mean(),
        "shift flagged": rows.filter(is_shifted)["flagged"].mean(),
        "change covered": change["without_shifted_low"] <= 0.4 <= change["without_shifted_high"],
        "bias without the shifted items": change["without_shifted"] - 0.4,
        "bias with them": change["with_shifted"] - 0.4,
    }


def simulate(replicate, conditions, count, *names):
    for name in names or conditions:
        seeds = [[list(conditions).index(name), number] for number in range(int(count))]
        show(name, [replicate(np.random.default_rng(seed), conditions[name]) for seed in seeds])


def speed():
    data, bank = banked_test(np.random.default_rng(0), 20_000, 60, dif_items=3, guessing=0.2)
    for method in (None, "rdif:rounds=0", "rdif"):
        times = []
        for _ in range(3):
            start = time.process_time()
            itemlens.analyze(data, group="group", bank=bank, method=method, jobs=1)
            times.append(time.process_time() - start)
        print(f"20,000 x 60, {method or 'default'}: {min(times):.2f} s of CPU")


def million(folder):
    folder = Path(folder)
    if not (folder / "adaptive.parquet").exists():
        data, bank = banked_test(np.random.default_rng(0), 1_000_000, 2000, length=20, dif_items=40, drift_items=40)
        data.write_parquet(folder / "adaptive.parquet")
        bank.write_csv(folder / "bank.csv")
        del data
    flags = ["--long", LONG["long"], "--group", "group", "--bank", "bank.csv", "--out", "review", "--jobs", "1"]
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "itemlens", "analyze", "adaptive.parquet", *flags], cwd=folder)
    usage = os.wait4(child.pid, 0)[2]
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{cpu:.0f} s of CPU, {time.perf_counter() - start:.0f} s in all, {usage.ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    job, *arguments = sys.argv[1:]
    {
        "rates": lambda *own: simulate(bank_replicate, BANKS, *own),
        "occasions": lambda *own: simulate(panel_replicate, PANELS, *own),
        "speed": speed,
        "million": million,
    }[job](*arguments)
