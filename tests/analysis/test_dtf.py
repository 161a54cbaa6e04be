"""What flagged items cost, and the curves, against the truth of simulated data."""

import numpy as np
import polars as pl
import pytest
from helpers import analyzed, close, same_results, simulated, unfair_items
from scipy.special import expit

import itemlens


def test_a_method_that_matches_on_a_score_fits_no_model(monkeypatch):
    monkeypatch.delattr("itemlens.models.store.Store.fit")
    sample = simulated(people=2000, items=10, dif_items=2, dif=1.2)
    result = analyzed(sample, method="mh,logistic,sibtest,std,breslow-day,delta-plot", cut_score=5)
    assert result.impact.drop("note").null_count().sum_horizontal()[0] == 0
    assert result.curves("item01", method="sibtest").drop_nulls().height > 40


@pytest.mark.parametrize("scenario", [{}, {"missing": 0.2}, {"booklets": 4}])
def test_the_score_table_recovers_the_cost_and_the_gap(scenario):
    sample = simulated(people=40_000, items=20, gap=0.5, dif_items=4, dif=1, **scenario)
    impact = analyzed(sample, method="mh").impact.row(0, named=True)
    close(impact["score_difference"], sample.truth["points"].sum() * impact["total_points"] / 20, rtol=0.1)
    close(impact["gap_without_flagged"], -0.5, 0.04)
    assert impact["gap_with_flagged_high"] < impact["gap_without_flagged_low"]


def test_the_score_tables_intervals_cover_the_truth():
    covered = []
    for seed in range(40):
        sample = simulated(seed, people=1500, gap=0.5, dif_items=4, dif=0.8)
        impact = analyzed(sample, method="mh").impact.row(0, named=True)
        true = {"score_difference": sample.truth["points"].sum(), "gap_without_flagged": -0.5}
        covered.append([impact[f"{name}_low"] <= value <= impact[f"{name}_high"] for name, value in true.items()])
    assert (np.sum(covered, axis=0) >= 34).all()  # which a true 95% fails once in 300


def test_reliability_from_the_table_is_that_of_the_total():
    sample = simulated(people=20_000, items=15)
    truth = sample.truth
    ability = np.random.default_rng(0).normal(size=(50_000, 1))
    chances = expit(truth["slope"].to_numpy() * (ability - truth["difficulty"].to_numpy()))
    true = chances.sum(axis=1).var()
    quality = analyzed(sample, method="mh")._review.variables[0].scales[0].quality
    close(quality.reliability["ability"], true / (true + (chances * (1 - chances)).sum(axis=1).mean()), 0.01)


def test_a_table_with_more_scores_than_people_leaves_out_only_empty_ones(monkeypatch):
    sample = simulated(people=150, items=200, dif_items=2, dif=2)
    short = analyzed(sample, method="mh,sibtest,logistic")
    monkeypatch.setattr("itemlens.methods.observed_score.matching._levels", lambda *_: np.arange(203))
    full = analyzed(sample, method="mh,sibtest,logistic")
    same_results(short, full, 1e-7)
    close(short.impact["gap_without_flagged"], full.impact["gap_without_flagged"], 1e-9)


def band_coverage(result, truth):
    covered = []
    for item in truth.iter_rows(named=True):
        curves = result.curves(item["item"]).filter(pl.col("ability").abs() < 1.7)
        shift = item["shift"] * (curves["group"] == "focal").to_numpy()
        true = expit(item["slope"] * (curves["ability"].to_numpy() - item["difficulty"]) + shift)
        covered.append((curves["low"].to_numpy() <= true) & (true <= curves["high"].to_numpy()))
    return np.mean(covered)


def test_every_items_band_covers_its_curve_by_one_model():
    samples = [simulated(seed, people=2000, items=15, dif_items=2, dif=1) for seed in range(6)]
    assert 0.9 < np.mean([band_coverage(analyzed(sample, method="latent"), sample.truth) for sample in samples]) < 0.995


def test_bands_by_a_given_ability_cover_the_curves():
    rng = np.random.default_rng(0)
    truth = pl.DataFrame(
        {"item": [f"q{j}" for j in range(40)], "slope": 1.0, "difficulty": np.linspace(-1, 1, 40), "shift": -0.3}
    )
    is_focal = rng.random(2000) < 0.5
    ability = rng.normal(-0.5 * is_focal)
    logits = ability[:, None] - truth["difficulty"].to_numpy() - 0.3 * is_focal[:, None]
    data = pl.DataFrame(1 * (rng.logistic(size=logits.shape) < logits), truth["item"].to_list())
    data = data.with_columns(theta=ability, group=np.where(is_focal, "focal", "reference"))
    result = itemlens.analyze(data, "q*", "group", ability="theta")
    assert 0.9 < band_coverage(result, truth) < 0.99
    gap = result.impact.row(0, named=True)
    assert gap["gap_without_flagged_low"] < -0.5 < gap["gap_without_flagged_high"]


@pytest.mark.parametrize("method", ["latent", "mh"])
def test_pass_rates_are_counted_in_the_users_points(method):
    sample = simulated(people=1500, items=6, model="graded", dif_items=1, dif=1.5)
    data = sample.data.with_columns(pl.col("^item.*$") + 1, w=np.random.default_rng(0).uniform(0.5, 2, 1500))
    data = data.with_columns(pl.when(pl.int_range(1500) % 20 > 0).then("item1"))
    impact = analyzed(sample, data, method=method, weight="w", cut_score=18).impact
    passes = pl.sum_horizontal("^item.*$") >= 18
    for group, rate in data.group_by("group").agg((passes * pl.col("w")).sum() / pl.col("w").sum()).rows():
        close(impact[f"pass_rate_{group}"], rate, 1e-12)
    assert impact["pass_change_reference"][0] < 0 < impact["pass_change_focal"][0]


def test_the_table_and_the_model_agree_on_the_change_in_pass_rates():
    sample = simulated(people=30_000, items=12, gap=0.5, dif_items=3, dif=1)
    model, table = (analyzed(sample, method=method, cut_score=7).impact for method in ("latent", "mh"))
    changes = ["pass_change_reference", "pass_change_focal"]
    close(table[changes], model[changes], 0.006)


@pytest.mark.parametrize("method", ["latent", "mh"])
def test_each_scale_has_its_own_cost(method):
    unfair = simulated(people=6000, items=8, gap=0.5, dif_items=1, dif=1.2)
    fair = simulated(2, people=6000, items=6)
    data = unfair.data.sort("group").hstack(fair.data.select(pl.col("^item.*$").name.prefix("other_")))
    result = itemlens.analyze(data, group="group", factors=["A=item*", "B=other_*"], method=method, cut_score=7)
    first, second = result.impact.rows(named=True)
    assert [(row["scale"], row["total_points"]) for row in (first, second)] == [("A", 8), ("B", 6)]
    close([first["score_difference"], second["score_difference"]], [unfair.truth["points"].sum(), 0], 0.04)
    close([first["gap_without_flagged"], second["gap_without_flagged"]], [-0.5, 0], 0.1)
    assert first["pass_rate_focal"] == second["pass_rate_focal"]
    assert first["pass_change_focal_low"] > 0
    assert "of the 8 points of A" in result.explain(unfair_items(unfair)[0])
    assert "B: None of the 6 items" in repr(result)
