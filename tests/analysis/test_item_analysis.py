"""Item statistics by group, distractors, and each item's chance of moderate DIF."""

import numpy as np
import polars as pl
import pytest
from helpers import analyzed, benchmark, close, simulated

import itemlens
from itemlens.engines.empirical_bayes import chances_beyond_one

generate = benchmark("after_the_flag")


@pytest.mark.parametrize("is_weighted", [False, True])
def test_item_statistics_are_the_textbook_ones(is_weighted):
    sample = simulated(people=500, items=6, model="graded", gap=0.5)
    data = sample.data.with_columns(pl.col("^item.*$") + 1, w=1 + is_weighted * (pl.int_range(pl.len()) % 3))
    table = analyzed(sample, data, method="mh", weight="w" if is_weighted else None).tables["item_statistics"]
    for (group,), own in data.group_by("group"):
        x = own.select("^item.*$").to_numpy().repeat(own["w"].to_numpy(), axis=0)
        total = x.sum(axis=1)
        found = table.filter(group=group)
        close(found["mean"], x.mean(axis=0), atol=1e-9)
        close(found["difficulty"], (x.mean(axis=0) - 1) / 4, atol=1e-9)
        close(found["rest_correlation"], [np.corrcoef(item, total - item)[0, 1] for item in x.T], atol=1e-9)
        close(found["reliability"], 6 / 5 * (1 - x.var(axis=0).sum() / total.var()), atol=1e-9)


@pytest.mark.parametrize("omitted", ["wrong", "missing"])
def test_omissions_are_counted_and_are_no_distractor(omitted):
    data = generate.with_distractors(1, 3000)
    skips = (pl.col("group") == "focal") & (pl.col("q05") != "A") & (pl.int_range(pl.len()) % 3 == 0)
    data = data.with_columns(q05=pl.when(~skips).then("q05"))
    tables = generate.analyzed(data, key=generate.KEY, omitted=omitted).tables
    close(tables["item_statistics"].filter(item="q05")["omitted"], [0, data["q05"].null_count() / 1500], atol=1e-9)
    options = tables["options"].filter(item="q05")
    assert options.filter(pl.col("q") < 0.05)["option"].to_list() == (["(omitted)"] if omitted == "wrong" else [])
    close(options.select("share_reference", "share_focal").sum(), [[1, 1]], atol=1e-9)


@pytest.mark.parametrize("settings", [{}, {"method": "mh", "weight": "w", "cluster": "school"}])
def test_the_distractor_test_keeps_its_level_under_a_gap_and_finds_a_pull(settings):
    row = pl.int_range(pl.len())
    data = generate.with_distractors(2, 12_000, pull=0.6).with_columns(w=1 + row % 3, school=row // 40)
    options = generate.analyzed(data, key=generate.KEY, **settings).tables["options"]
    fair = options.filter(pl.col("item") != "q20", ~pl.col("is_key"))
    assert 0.7 < (fair["effect"] / fair["se"]).std() < 1.3
    assert abs(np.mean((fair.filter(option="D")["effect"] / fair.filter(option="D")["se"]).to_numpy())) < 3 / 19**0.5
    assert (
        fair.filter(pl.col("item") > "q02")
        .select((pl.col("share_focal") - pl.col("share_reference")).abs().mean())
        .item()
        < 0.01
    )
    pulled = options.filter(item="q20", option="B").row(0, named=True)
    assert abs(pulled["effect"] - 0.6) < 3 * pulled["se"] < 0.4


def test_chances_are_calibrated_on_effects_that_the_prior_does_not_hold():
    rng = np.random.default_rng(1)
    effects = rng.laplace(0, 1, (400, 20)) * rng.uniform(0.2, 1, (400, 1))
    errors = rng.uniform(0.3, 0.8, effects.shape)
    estimates = rng.normal(effects, errors)
    chances = np.array([chances_beyond_one(x, se, 0.0) for x, se in zip(estimates, errors, strict=True)])
    for low in (0.1, 0.4, 0.7):
        band = (chances > low) & (chances < low + 0.2)
        assert abs(np.mean(np.abs(effects[band]) >= 1) - chances[band].mean()) < 0.08


def test_no_item_is_certain_when_nothing_shows_and_a_lone_large_one_is_not_shrunk_away():
    assert chances_beyond_one(np.zeros(16), np.ones(16), 0.5).min() > 0.005
    assert chances_beyond_one(np.append(np.zeros(39), 3.0), np.full(40, 0.6), 0.5)[-1] > 0.9
    close(chances_beyond_one(np.array([0, 0.1, -0.1, 90]), np.full(4, 1e-3), 0.0), [0, 0, 0, 1], atol=1e-6)


def test_an_inconclusive_scale_still_has_an_order(shared):
    result = itemlens.analyze(shared / "data/real/ceaq.csv", "ceaq*", "gender")
    chances = result.tables["chances"]
    assert chances.height == 16
    assert chances["chance"].is_sorted(descending=True)
    assert chances["chance"].is_between(0.005, 0.7).all()
    assert f"is that of {chances['item'][0]}" in " ".join(repr(result).split())
