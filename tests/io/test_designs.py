"""Strata and replicate weights against R's survey, and groups that come from few clusters."""

import json

import numpy as np
import polars as pl
import pytest
from asking import asks, notes, responses, scale
from helpers import ORACLES, close

import itemlens
from itemlens.engines.design import stratum_contrasts

DATA = pl.read_csv(ORACLES / "designs.csv")
SURVEY = json.loads((ORACLES / "designs.json").read_text())
FLAGS = "--items q* --group g --weight w --replicate-weights rw*"


def replicated(kind, noise=0.0):
    factors = np.array(SURVEY[kind]["factors"], float)[DATA["school"].to_numpy() - 1]
    factors *= 1 + noise * np.random.default_rng(0).normal(size=factors.shape)
    return DATA.with_columns(**{f"rw{number}": own * DATA["w"].to_numpy() for number, own in enumerate(factors.T)})


def standard_error(data, **design):
    result = itemlens.analyze(data, "q*", "g", reference="reference", method="mh", purify=False, weight="w", **design)
    row = result.table.row(0, named=True)
    assert "delta" in row["effect_scale"].lower()
    return row["se"] / 2.35


@pytest.mark.parametrize("kind", ["brr", "fay", "jk1", "jk2", "sdr", "bootstrap"])
def test_each_type_of_replicates(kind):
    close(standard_error(replicated(kind), replicate_weights="rw*", replicate_type=kind), SURVEY[kind]["se"], rtol=1e-6)


@pytest.mark.parametrize("noise", [0, 0.02], ids=["exact", "each replicate adjusted"])
@pytest.mark.parametrize("kind", ["brr", "fay", "jk1", "jk2", "sdr"])
def test_the_weights_prove_their_type(kind, noise):
    told = responses(replicated(kind), f"{FLAGS} --replicate-type {kind}")
    assert responses(replicated(kind, noise), FLAGS).design.replicate_factor == told.design.replicate_factor


def test_weights_that_prove_no_type_are_asked_about():
    assert list(asks(replicated("bootstrap"), FLAGS, "do not show which scheme")) == ["--replicate-type bootstrap"]
    assert list(asks(replicated("jkn"), FLAGS, "do not show which scheme")) == ["--replicate-scale 0.5"]
    close(
        standard_error(replicated("jkn"), replicate_weights="rw*", replicate_scale=0.5), SURVEY["jkn"]["se"], rtol=1e-6
    )


def test_a_type_that_the_weights_contradict_is_pointed_out():
    assert "suggests a multiplier of 0.969" in notes(responses(replicated("jk1"), f"{FLAGS} --replicate-type brr"))


def test_replicates_given_as_factors():
    factors = replicated("fay").with_columns((pl.col("^rw.*$") / pl.col("w")).name.keep())
    close(standard_error(factors, replicate_weights="rw*"), SURVEY["fay"]["se"], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "design"),
    [
        ("pairs", {"strata": "stratum", "cluster": "school"}),
        ("pairs", {"strata": "stratum", "cluster": "half"}),
        ("regions", {"strata": "region", "cluster": "school"}),
        ("people_in_regions", {"strata": "region"}),
    ],
)
def test_strata(name, design):
    close(standard_error(DATA.with_columns(half=pl.col("school") % 2), **design), SURVEY[name], rtol=1e-6)


def test_degrees_of_freedom_and_a_stratum_of_one():
    read = responses(DATA, "--items q* --group g --strata region --cluster school")
    assert read.design.df == SURVEY["regions_df"]
    assert "region 5: one cluster in the stratum" in notes(read)


def test_a_cluster_with_nobody_in_the_comparison_counts_as_zero():
    data = DATA.with_columns(pl.when(pl.col("school") != 5).then("g"), other=pl.int_range(640) % 2)
    result = itemlens.analyze(
        data, "q*", ["g", "other"], method="mh", purify=False, weight="w", strata="stratum", cluster="school"
    )
    close(result.table["se"][0] / 2.35, SURVEY["subsample"], rtol=1e-6)


def test_contrasts_give_the_sum_of_squares_within_strata():
    rng = np.random.default_rng(0)
    strata = rng.permutation(np.repeat(np.arange(6), [2, 3, 5, 8, 13, 100]))
    totals = rng.normal(size=len(strata))
    expected = sum(np.var(totals[strata == h], ddof=1) * (strata == h).sum() for h in range(6))
    close(((stratum_contrasts(strata).T @ totals) ** 2).sum(), expected, rtol=1e-12)


def in_schools(minority_schools, seed=0):
    """Sixty schools of 25, each of which teaches each item more or less well."""
    rng = np.random.default_rng(seed)
    school = np.arange(1500) // 25
    feeling = rng.normal(size=(1500, 1)) + 0.5 * rng.normal(size=(60, 8))[school] + rng.logistic(size=(1500, 8))
    data = pl.DataFrame(1 * (feeling > 0), scale().columns[:8], orient="row")
    return data.with_columns(school=school, g=np.where(school < minority_schools, "minority", "majority"))


@pytest.mark.parametrize("schools", [1, 3])
def test_a_group_in_very_few_clusters_has_no_interval(schools):
    result = itemlens.analyze(in_schools(schools), "q*", "g", cluster="school")
    assert set(result.table["decision"]) == {"inconclusive"}
    assert result.table["se", "ci_low", "p"].null_count().row(0) == (16, 16, 16)
    assert result.table["note"].str.contains(f"minority comes from about {schools} cluster").all()
    assert result.impact["gap_with_flagged_low"].to_list() == [None]


def test_a_group_in_five_clusters_has_an_interval_that_covers():
    tables = [
        itemlens.analyze(in_schools(5, seed), "q*", "g", cluster="school", method="mh", purify=False).table
        for seed in range(50)
    ]
    table = pl.concat(tables)
    missed = (table["ci_low"] > 0) | (table["ci_high"] < 0)
    # Of 400 intervals, 20 are expected to miss, with an SD of 4.4.
    assert 7 <= missed.sum() <= 33
    assert (table["p"] < 0.05).sum() <= 33
