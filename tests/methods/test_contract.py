"""What must hold for every registered method."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from helpers import FAST, analyzed, close, row_of, rows_of, same_results, simulated, unfair_items
from hypothesis import given, settings
from hypothesis import strategies as st

import itemlens
from itemlens.methods import REGISTRY
from itemlens.methods.base import Feature

SAMPLE = simulated(people=1200, items=7, dif_items=1, dif=1.8, gap=0.3, lowest_slope=1.2)
ITEMS = pl.col("^item.*$")
pytestmark = pytest.mark.parametrize("name", REGISTRY)


def run(name, data=None, sample=SAMPLE, **settings):
    return analyzed(sample, data, method=FAST.get(name, name), **settings)


@cache
def baseline(name):
    return run(name)


def test_finds_the_unfair_item_and_its_direction(name):
    row = row_of(baseline(name), unfair_items(SAMPLE)[0])
    assert row["higher_for"] == "reference"
    assert row["ci_low"] < row["effect"] < row["ci_high"] < 0
    assert (row["decision"] == "review") == (name != "breslow-day")  # which tests only for non-uniform DIF


def test_item_order(name):
    backwards = run(name, items=SAMPLE.settings["items"][::-1]).table.reverse()
    assert backwards["decision"].equals(baseline(name).table["decision"])
    close(backwards["effect", "p"], baseline(name).table["effect", "p"], 1e-4)


def test_row_order(name):
    same_results(run(name, SAMPLE.data.sample(fraction=1, shuffle=True, seed=0)), baseline(name), 1e-4)


def test_group_swap_flips_the_sign(name):
    swapped, table = run(name, reference="focal").table, baseline(name).table
    # These weight by the focal group, or measure in the reference group's units, so only their signs must flip.
    if name not in ("std", "irt-lrt", "irt-wald", "raju", "separable", "separable-forest", "separable-bart"):
        close(swapped["effect"], -table["effect"], 5e-3)
    is_clear = table["effect"].abs() > 2 * table["se"]
    assert ((swapped["effect"] * table["effect"]).filter(is_clear) < 0).all()
    unfair = unfair_items(SAMPLE)[0]
    assert swapped.filter(item=unfair)["decision", "higher_for"].equals(
        table.filter(item=unfair)["decision", "higher_for"]
    )


def test_any_number_of_jobs(name):
    assert run(name, jobs=1).table.equals(run(name, jobs=3).table)


def test_coding_from_one(name):
    assert run(name, SAMPLE.data.with_columns(ITEMS + 1)).table.equals(baseline(name).table)


def test_constant_item(name):
    table = run(name, SAMPLE.data.with_columns(easy=1), items=["easy", *SAMPLE.settings["items"]]).table
    assert (table["decision"][0], table["flagged"][0]) == ("not testable", False)
    assert table[1:].equals(baseline(name).table)


SHAPES = {
    Feature.ORDERED: {"model": "graded", "categories": 4},
    Feature.CONTINUOUS: {"groups": 0},
    Feature.DESIGN: {"schools": 60},
    Feature.FACTORS: {"factors": 2},
}


@pytest.mark.parametrize("feature", SHAPES)
def test_supports_or_refuses(name, feature):
    sample = simulated(people=900, items=8, dif_items=1, dif=2, lowest_slope=1.2, **SHAPES[feature])
    if feature not in REGISTRY[name].supports:
        with pytest.raises(itemlens.InputError, match=f"{name} does not support {feature.value}"):
            run(name, sample=sample)
        return
    result = run(name, sample=sample)
    assert row_of(result, unfair_items(sample)[0])["ci_high"] < 0
    if feature is Feature.DESIGN:
        same_results(run(name, sample.data.with_columns(pl.col("weight") * 1234.5), sample), result, 1e-6)


def test_three_groups_with_missing_answers_and_booklets(name):
    sample = simulated(people=1500, items=9, groups=3, booklets=3, missing=0.05, dif_items=1, dif=2)
    table = run(name, sample=sample).table
    assert table["focal"].unique(maintain_order=True).to_list() == ["focal1", "focal2", "(all)"]
    assert table.height == 27
    assert (table.filter(item=unfair_items(sample)[0])["effect"].head(2) < 0).all()


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.integers(4, 90), st.integers(1, 6), st.sampled_from([0, 0.1, 0.6]), st.integers(2, 3))
def test_any_small_table_gives_a_valid_result_or_our_error(name, seed, people, items, missing, groups):
    rng = np.random.default_rng(seed)
    top = rng.integers(1, 4 if Feature.ORDERED in REGISTRY[name].supports else 2, items)
    scores = rng.binomial(
        top, 1 / (1 + np.exp(rng.normal(0, 2, items) - rng.normal(0, 2) * rng.normal(size=(people, 1))))
    )
    scores = np.where(rng.random(scores.shape) < missing, np.nan, scores)
    data = pl.DataFrame(scores).with_columns(g=rng.integers(groups, size=people))
    try:
        result = itemlens.analyze(data, group="g", method=FAST.get(name, name))
    except itemlens.InputError:
        return
    table = rows_of(result)
    assert table.height == items * table["focal"].n_unique()
    assert table.filter(pl.col("p").is_between(0, 1).not_() | (pl.col("q") < pl.col("p") - 1e-12)).is_empty()
    assert table.filter((pl.col("ci_low") > pl.col("effect")) | (pl.col("ci_high") < pl.col("effect"))).is_empty()
    assert table.filter(pl.col("decision") == "not testable", pl.col("note").is_null()).is_empty()
    assert table.filter(pl.col("decision") == "review", ~pl.col("flagged")).is_empty()
    assert table.filter(pl.col("decision") == "pass", pl.col("n_focal") < 20).is_empty()
    assert f"Decided by {table['method'][0]}." in " ".join(repr(result).split())
