"""Split each real scale of ../shared at random, with and without planted DIF: real_scales.py FOLDER [SPLITS [JOBS]]."""

import sys
from pathlib import Path

import polars as pl
from measure import SHARED as DATA

import itemlens

PLANTED_Z = 3.5
"""Planted DIF shrinks with the root of the sample, to about this many standard errors, so that power is not 0 or 1."""


def prepared(scale, folder):
    """The scale's file without imputed cells, and its people."""
    data = pl.read_csv(DATA / scale["file"], infer_schema_length=None)
    data = data.with_columns(pl.when(pl.col(pl.Float64) % 1 == 0).then(pl.col(pl.Float64)).name.keep())
    file = folder / f"{scale['scale']}.csv"
    if not file.exists():
        data.write_csv(file)
    return file, data.height


def study(folder, splits, kind):
    grid = []
    for scale in pl.read_csv(DATA / "real/scales.csv").iter_rows(named=True):
        file, people = prepared(scale, folder)
        condition = {"name": scale["scale"], "design": "split", "file": str(file.absolute()), "items": scale["items"]}
        condition |= {"reverse": scale["reverse"]} if scale["reverse"] else {}
        if kind == "fair":
            grid.append(condition | {"focal_share": [0.5, 0.2]})
        elif kind == "planted":
            grid.append(condition | {"dif_items": 1, "dif": round(PLANTED_Z * 4.4 / people**0.5, 2)})
        else:
            grid.append(condition | {"groups": 6})
    methods = ["latent", "mh"] if kind == "planted" else "latent"
    return {"title": f"Real scales: {kind}", "replicates": splits, "analysis": {"method": methods}, "grid": grid}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    splits = int(sys.argv[2]) if len(sys.argv) > 2 else 200
    jobs = int(sys.argv[3]) if len(sys.argv) > 3 else None
    (folder / "real-data").mkdir(parents=True, exist_ok=True)
    for kind, share in (("fair", 1), ("planted", 0.2), ("groups", 0.1)):
        plan = study(folder / "real-data", max(round(share * splits), 1), kind)
        itemlens.run_study(plan, folder / f"real-{kind}", jobs=jobs)
