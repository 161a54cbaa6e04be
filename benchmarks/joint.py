"""The error rates and CPU times of docs/joint.md: `python benchmarks/joint.py NAME [REPLICATES]`."""

import argparse
import resource
import time
from collections import defaultdict

import numpy as np
import polars as pl
from measure import SHARED

import itemlens
from itemlens.analysis.run import analyse
from itemlens.engines.mnlfa.lasso import Lasso
from itemlens.methods import Latent
from itemlens.methods.joint.build import classical_model
from itemlens.methods.joint.growing import Limits, grow_tree
from itemlens.methods.joint.held_equal import Scale
from itemlens.methods.joint.moderators import Moderators
from itemlens.models.spec import PLAIN
from itemlens.models.store import Store
from itemlens.settings import Settings
from itemlens.simulation.background import draw_background, with_background

UNFAIR = ["q01", "q02"]
FIVE = {"group": "sex,partnered,region", "continuous": "age,income"}
REAL = {"bfi": "N?", "conspiracist": "resp*", "desc2": "DESC*", "spisa": "i??"}


def read(data, items="q*", **settings):
    return itemlens.check(data, items, **settings)._responses


def report(rates):
    """Each rate with its Monte Carlo error, over the replicates."""
    for name, values in rates.items():
        print(f"{name}: {np.mean(values):.3f} ({np.std(values, ddof=1) / len(values) ** 0.5:.3f}), n={len(values)}")


def curved(people):
    z = (people["age"] - 49) / 18
    return 0.3 * z - 0.4 * (z**2 - 1) + 0.3 * (people["sex"] == "f")


def by_age(people):
    return -0.4 * (people["age"] - 49) / 18


def proxy(replicates, method="latent", schools=False):
    """DIF of 0.4 logits for each SD of age in 2 of 20 items, with guessing and ability that is curved in age."""
    rates = defaultdict(list)
    for seed in range(replicates):
        data = with_background(seed, 3000, 20, curved, by_age, guessing=0.2)
        design = {}
        if schools:  # everyone is there three times, so only the clusters tell how much is known
            data = data[:1000].with_row_index("school").with_columns(pl.col("school") // 10)
            data = pl.concat([data.with_columns(weight=np.random.default_rng(seed).uniform(0.5, 2, 1000))] * 3)
            design = {"weight": "weight", "cluster": "school"}
        responses = read(data, group="sex,partnered", continuous="age", **design)
        analysis = analyse(responses, Settings(joint=True, method=(method,)))
        rows = [row for variable in analysis.variables for row in variable.deciding.rows]
        sets = {
            "proxy": [row for row in rows if row.item in UNFAIR and row.variable == "partnered"],
            "fair items": [row for row in rows if row.item not in UNFAIR],
            "fair items by age": [row for row in rows if row.item not in UNFAIR and row.variable == "age"],
            "age": [row for row in rows if row.item in UNFAIR and row.variable == "age"],
        }
        for name, own in sets.items():
            rates[f"{name}, p < .05"].append(np.mean([row.p < 0.05 for row in own]))
        rates["age, flagged"].append(np.mean([row.flagged for row in sets["age"]]))
    report(rates)


def tree_of(responses):
    """The tree alone, without the tests of each variable that `--method tree` also makes."""
    store = Store()
    spec = Latent().model_spec(responses.grouped_by(responses.grouping), store)
    scale = Scale("", responses, spec, Moderators.of(responses), None)
    return grow_tree(store, scale, Limits(0.05, 50, 3), 1).nodes


def false_splits(replicates):
    def gap(people):
        return (people["sex"] == "f") - 0.5

    def pocket(people):
        return ((people["sex"] == "f") & (people["age"] > 50)) - 0.25

    rates = defaultdict(list)
    for name, ability, guessing in (("gap by sex", gap, 0), ("gap in women over 50, guessing", pocket, 0.2)):
        for people in (2000, 10_000):
            for seed in range(replicates if people == 2000 else replicates // 2):
                nodes = tree_of(read(with_background(seed, people, 20, ability, guessing=guessing), **FIVE))
                rates[f"{name}, {people}: splits"].append(len(nodes) > 1)
                rates[f"{name}, {people}: p < .05"].append(nodes[0].p < 0.05)
    report(rates)


def real_splits(replicates):
    rates = defaultdict(list)
    for name, items in REAL.items():
        data = pl.read_csv(SHARED / f"real/{name}.csv", null_values=["NA", ""], infer_schema_length=None)
        for seed in range(replicates):
            random = data.with_columns(**draw_background(np.random.default_rng(seed), data.height))
            responses = read(random, items, **FIVE)
            rates[f"{name}: splits"].append(len(tree_of(responses)) > 1)
    report(rates | {"all": sum(rates.values(), [])})  # noqa: RUF017


def subgroup(replicates):
    """Three of 20 items are 0.8 logits harder for women over 50, and women are 0.5 SD abler."""

    def dif(people):
        return -0.8 * ((people["sex"] == "f") & (people["age"] > 50))

    rates = defaultdict(list)
    for seed in range(replicates):
        nodes = tree_of(read(with_background(seed, 5000, 20, lambda x: (x["sex"] == "f") / 2, dif, 3), **FIVE))
        by_number = {node.node: node for node in nodes}
        is_found = False
        for leaf in nodes:
            parent = by_number.get(leaf.parent)
            if leaf.variable is None and parent and parent.parent == 1:
                cut = parent.cut or nodes[0].cut or 0
                is_found |= {leaf.rule, parent.rule} == {"sex = f", f"age > {cut:g}"} and abs(cut - 50) <= 3
        rates["a leaf is the women above a cut from 47 to 53"].append(is_found)
        rates["and there are three leaves"].append(is_found and len(nodes) == 5)
    report(rates)


def timed(name, work):
    started = time.process_time()
    work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{name}: {time.process_time() - started:.2f} s of CPU, peak {peak:.0f} MiB")


def speed(_):
    path = SHARED.parent / "reference/mnlfa/mnlfa.csv"
    settings = {"group": "sex,site", "continuous": "age"}
    responses = read(path, "i*", **settings)
    x = Moderators.of(responses).straight
    z = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)

    def whole_path(steps):
        return list(Lasso.of(classical_model(Store(), responses, PLAIN, z), np.ones((6, 20), bool)).path(steps))

    whole_path(2)  # loads the compiled code
    timed("a path of 100 penalties, with refits", lambda: whole_path(100))
    timed("analyze with mnlfa", lambda: itemlens.analyze(path, "i*", method="mnlfa", jobs=1, **settings))
    data = with_background(1, 10_000, 30, curved, lambda x: -0.8 * ((x["sex"] == "f") & (x["age"] > 50)), 3)
    responses = read(data, **FIVE)
    timed("a tree of two splits", lambda: print(len(tree_of(responses)), "nodes"))
    timed("analyze with tree", lambda: itemlens.analyze(data, "q*", method="tree", jobs=1, **FIVE))


def large(_):
    data = with_background(1, 100_000, 60, curved, by_age, 6)
    settings = FIVE | {"group": "sex,partnered,region,urban"}
    timed("--joint at 100,000 x 60 x 6", lambda: itemlens.analyze(data, "q*", joint=True, jobs=1, **settings))


STUDIES = {
    "proxy": proxy,
    "proxy-mnlfa": lambda replicates: proxy(replicates, "mnlfa"),
    "proxy-clusters": lambda replicates: proxy(replicates, schools=True),
    "false-splits": false_splits,
    "real-splits": real_splits,
    "subgroup": subgroup,
    "speed": speed,
    "large": large,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=STUDIES)
    parser.add_argument("replicates", type=int, nargs="?", default=100)
    arguments = parser.parse_args()
    timed("in all", lambda: STUDIES[arguments.name](arguments.replicates))
