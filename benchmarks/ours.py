"""Time itemlens through its Python interface, on a frame in memory: ours.py DATA.parquet CASE.json. Prints JSON."""

import json
import sys
import time

import polars as pl

import itemlens

data, case = pl.read_parquet(sys.argv[1]), json.loads(sys.argv[2])


def run(frame):
    if case["verb"] == "fit":
        fit = itemlens.fit(frame, **case["settings"])
        return fit, fit.parameters
    result = itemlens.analyze(frame, **case["settings"])
    return result, result.table


def values(result, table):
    name, _, column = case["compare"].rpartition(".")
    if column in ("", "log_likelihood"):
        return [result.log_likelihood] if column else []
    if column == "difficulty_gaps":
        reference, focal = result.tables["group_parameters"].partition_by("group")
        return (focal["difficulty"] - reference["difficulty"]).to_list()
    if column == "slopes":
        return table.select(pl.sum_horizontal("^slope_F.$")).to_series().to_list()
    return (result.tables[name] if name else table.filter(method=table["method"][0]))[column].fill_null(0).to_list()


run(data.sample(min(data.height, 600), seed=0))  # loads the libraries and compiled code, as the peers' imports do
times = []
while len(times) < 5 and sum(times) < 1:
    started = time.perf_counter()
    outcome = run(data)
    times.append(time.perf_counter() - started)
print(json.dumps({"seconds": min(times), "values": values(*outcome)}))
