"""The default test and its consequences. The rates over many data sets are in the study `calibration`."""

import numpy as np
import polars as pl
import pytest
from helpers import analyzed, close, row_of, rows_of, simulated, small, unfair_items
from scipy.special import expit


@pytest.mark.parametrize(
    "scenario", [{}, {"model": "3pl"}, {"shape": "bimodal"}, {"model": "graded"}, {"model": "gpcm"}]
)
def test_fair_items_pass_where_mantel_haenszel_accuses_them(scenario):
    result = analyzed(simulated(people=100_000, items=8, gap=1, **scenario), purify=False)
    assert not rows_of(result, "latent")["flagged"].any()
    assert rows_of(result, "mh")["flagged"].any()


def test_guessing_in_three_factors_is_not_taken_for_dif():
    sample = simulated(people=15_000, items=12, factors=3, model="3pl", gap=1)
    assert not analyzed(sample, method="latent", purify=False).table["flagged"].any()


def test_many_scales_are_each_tested_as_if_alone():
    sample = simulated(people=1500, items=20, factors=4, groups=3, gap=0.5, dif_items=2, dif=1.2)
    whole = analyzed(sample, method="latent", purify=False)
    assert "Each scale is tested on its own items." in " ".join(whole.notes)
    for items in sample.settings["factors"].values():
        alone = analyzed(sample, method="latent", purify=False, items=items, factors=None).table
        close(whole.table.filter(pl.col("item").is_in(items))["p"], alone["p"], 1e-9)


def test_a_third_of_the_items_lean_one_way():
    sample = simulated(people=8000, items=20, gap=1, dif_items=7)
    rows = rows_of(analyzed(sample))
    assert set(unfair_items(sample)) <= set(rows.filter("flagged", ~pl.col("anchor"))["item"])
    assert rows["flagged"].sum() <= 8
    assert ((rows["effect"] - sample.truth["effect"]).abs() < 3.5 * rows["se"]).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_category_that_one_group_shuns_neither_anchors_nor_warps_the_scale(seed):
    sample = simulated(seed, people=3500, items=5, model="graded", gap=0.5)
    is_focal = pl.col("group") == "focal"
    lost = sample.data.filter(is_focal).select(pl.col("item1") == 4).to_series().mean()
    capped = sample.data.with_columns(item1=pl.when(is_focal).then(pl.col("item1").clip(0, 3)).otherwise("item1"))
    result = analyzed(sample, capped, method="latent")
    assert (row_of(result, "item1")["flagged"], row_of(result, "item1")["anchor"]) == (True, False)
    close(result.tables["latent"]["points"], [-lost, 0, 0, 0, 0], 0.15)


def test_rival_anchors_are_pointed_out():
    assert "rival set" in " ".join(analyzed(simulated(people=8000, items=10, dif_items=5, model="rasch")).notes)


def test_crossing_does_not_cancel():
    sample = simulated(people=6000, items=12, dif_items=1, dif=1, pattern="crossing", lowest_slope=1.4)
    result, item = analyzed(sample), unfair_items(sample)[0]
    row = row_of(result, item)
    assert (row["pattern"], row["decision"], row_of(result, item, "mh")["decision"]) == ("crossing", "review", "pass")
    assert abs(row["effect"]) < 1 < row["unsigned_effect"]
    assert "at some levels" in result.explain(item)


def test_continuous_variable_is_not_binned():
    sample = simulated(people=20_000, items=8, groups=0, gap=1, dif_items=1)
    row = row_of(analyzed(sample), unfair_items(sample)[0])
    assert abs(row["effect"] + 2.35 * 0.6) < 3 * row["se"]
    assert row["higher_for"] == "lower quantity"
    halved = analyzed(sample, sample.data.with_columns(pl.col("quantity") > 0))
    assert abs(row_of(halved, row["item"])["statistic"]) < 0.8 * row["statistic"]


def test_a_shared_theme_is_neither_accused_nor_a_hiding_place():
    def analysed(extra, extra_items):
        sample = simulated(
            design="extra-factor", people=6000, items=8, impact="linear", extra=extra, extra_items=extra_items
        )
        return sample, analyzed(sample, method="latent")

    _, fair = analysed("fair", 4)
    assert fair.to_review == []
    assert "share something besides ability" in " ".join(fair.notes)
    sample, unfair = analysed("linear", 2)
    assert sorted(unfair.to_review) == unfair_items(sample)


def test_five_items_and_a_class_of_200():
    sample = simulated(people=200, items=5, model="graded", dif_items=1, dif=2)
    result = analyzed(sample)
    assert (result.table["method"][0], result.to_review) == ("latent", unfair_items(sample))


def test_mantel_haenszel_decides_where_no_model_fits():
    result = analyzed(small(), items="item1,item2")
    assert result.table["method"].unique(maintain_order=True).to_list() == ["mh", "latent"]
    assert "mh decides, because latent could not be fitted" in " ".join(result.notes)


def test_the_total_allows_for_items_that_a_small_sample_misses():
    covered, found = [], []
    for seed in range(20):
        sample = simulated(seed, people=500, gap=0.5, dif_items=4)
        impact = analyzed(sample, method="latent").impact.row(0, named=True)
        covered.append(
            impact["score_difference_low"] <= sample.truth["points"].sum() <= impact["score_difference_high"]
        )
        found.append(impact["flagged_items"])
    assert np.mean(found) < 2
    assert sum(covered) >= 17


def test_anchors_that_the_user_vouches_for_narrow_the_total():
    sample = simulated(people=500, gap=0.5, dif_items=4)
    fair = sample.truth.filter(~pl.col("unfair"))["item"].to_list()
    searched, given = (analyzed(sample, method="latent", anchor=anchor).impact for anchor in (None, fair))
    widths = [own["score_difference_high"][0] - own["score_difference_low"][0] for own in (searched, given)]
    assert widths[1] < 0.8 * widths[0]


def test_consequences_against_the_truth():
    sample = simulated(people=60_000, items=12, gap=0.5, dif_items=3, dif=1)
    impact = analyzed(sample, cut_score=7).impact.row(0, named=True)
    close(impact["score_difference"], sample.truth["points"].sum(), 0.03)
    close(impact["gap_without_flagged"], -0.5, 0.03)
    assert impact["gap_with_flagged_high"] < impact["gap_without_flagged_low"]

    rng, truth = np.random.default_rng(0), sample.truth
    ability = rng.normal(-0.5, 1, (200_000, 1))
    logits, focal_share = (
        truth["slope"].to_numpy() * (ability - truth["difficulty"].to_numpy()),
        expit(-ability / 2 - 0.125),
    )
    now = expit(logits + truth["shift"].to_numpy())
    draws = rng.random(now.shape)
    rates = [
        ((draws < own).sum(axis=1) >= 7).mean() for own in (now, focal_share * now + (1 - focal_share) * expit(logits))
    ]
    close([impact["pass_rate_focal"], impact["pass_change_focal"]], [rates[0], rates[1] - rates[0]], 0.006)
    assert impact["pass_change_reference_high"] < 0 < impact["pass_change_focal_low"]


def test_cut_score_is_in_the_users_coding():
    sample = simulated(people=800, items=5, model="graded", dif_items=1, dif=1.5)
    from_one = analyzed(sample, sample.data.with_columns(pl.col("^item.*$") + 1), cut_score=15)
    assert from_one.impact.equals(analyzed(sample, cut_score=10).impact)


def test_curves_cover_the_true_ones():
    sample = simulated(people=10_000, items=12, dif_items=1, dif=1)
    truth = sample.truth.filter("unfair").row(0, named=True)
    curves = analyzed(sample).curves(truth["item"]).filter(pl.col("ability").abs() < 2)
    true = expit(
        truth["slope"] * (curves["ability"].to_numpy() - truth["difficulty"]) - (curves["group"] == "focal").to_numpy()
    )
    assert (np.abs(curves["expected"] - true) < curves["high"] - curves["low"]).all()


@pytest.mark.parametrize("seed", [8, 22, 50, 61])
def test_a_short_test_does_not_bend_round_one_grossly_unfair_item(seed):
    # In these samples, a fit that ties the item absorbs its DIF in its curve and the groups' distributions.
    sample = simulated(people=400, items=6, dif_items=1, dif=2, seed=seed)
    row = row_of(analyzed(sample), unfair_items(sample)[0])
    assert (row["flagged"], row["higher_for"]) == (True, "reference")
