"""DIF regressed on the items' features, and the totals of bundles."""

import numpy as np
import polars as pl
import pytest
from helpers import analyzed, benchmark, close, simulated, unfair_items
from scipy import optimize, stats

import itemlens
from itemlens.engines.meta_regression import Estimates

generate = benchmark("after_the_flag")


def test_reml_maximises_the_likelihood_of_the_residual_contrasts():
    rng = np.random.default_rng(1)
    root = rng.normal(0, 0.05, (20, 30))
    covariance = root @ root.T
    design = np.column_stack([rng.normal(size=20), np.ones(20)])
    values = rng.multivariate_normal(design @ [0.2, 1], covariance + 0.09 * np.eye(20))
    contrasts = np.linalg.svd(design)[0][:, 2:]

    def deviance(tau):
        spread = contrasts.T @ covariance @ contrasts + tau**2 * np.eye(18)
        return -stats.multivariate_normal.logpdf(values @ contrasts, cov=spread)

    tau = optimize.minimize_scalar(deviance, bounds=(0, 2), method="bounded").x
    weights = np.linalg.inv(covariance + tau**2 * np.eye(20))
    expected = np.linalg.inv(design.T @ weights @ design)
    coefficients = expected @ design.T @ weights @ values
    fit = Estimates(values, covariance).regress(design)
    close([fit.tau, *fit.coefficients], [tau, *coefficients], atol=2e-4)
    close(fit.covariance, expected, rtol=2e-3)
    close(fit.test(np.eye(1, 2)), 2 * stats.t.sf(abs(coefficients[0]) / np.sqrt(expected[0, 0]), 18), rtol=0.01)


@pytest.mark.parametrize("method", ["latent", "mh"])
def test_a_feature_is_found_where_single_items_are_not(method):
    data, info = generate.with_features(1, own_sd=0.05)
    result = generate.analyzed(data, method, item_info=info)
    features = result.tables["features"]
    assert features.filter(pl.col("q") < 0.05)["level"].to_list() == ["closed", "open"]
    row = features.filter(level="open").row(0, named=True)
    assert row["ci_low"] < -0.25 < row["ci_high"]
    assert row["adjusted_for"] == "domain, words, position"
    assert len(result.to_review) < 6
    assert "items with format = closed favour the focal group" in " ".join(repr(result).split())


def test_a_bundles_total_is_the_sum_of_its_items_true_points():
    sample = simulated(people=20_000, items=20, dif_items=6, dif=0.25, gap=0.5)
    info = sample.truth.select("item", kind=pl.col("unfair").cast(int))
    bundle = analyzed(sample, method="latent", item_info=info).tables["bundles"].row(0, named=True)
    assert (bundle["level"], bundle["items"]) == ("1", len(unfair_items(sample)))
    assert bundle["ci_low"] < sample.truth["points"].sum() < bundle["ci_high"] < -0.15


def test_features_that_cannot_be_tested_say_why(tmp_path):
    sample = simulated(people=800, items=12, factors=2)
    numbers = np.arange(12)
    info = pl.DataFrame({"item": sample.settings["items"], "scale": numbers % 2, "kind": ["<b>x", "y", None] * 4})
    info = info.with_columns(same=pl.lit("a"), code="c" + pl.Series(numbers).cast(str))
    result = analyzed(sample, item_info=info)
    notes = dict(result.tables["features"].select("feature", "note").iter_rows())
    assert "cannot be told from the scales" in notes["scale"]
    assert "does not vary" in notes["same"]
    assert "no two items share" in notes["code"]
    assert notes["kind"] is None
    assert result.tables["bundles"].filter(feature="scale")["note"].str.contains("No anchor").all()
    assert "<b>x" not in result.report(tmp_path / "a.html").read_text()


def test_the_quiz_domains(shared, tmp_path):
    folder = shared / "data/real"
    result = itemlens.analyze(folder / "spisa.csv", "i*", "gender", item_info=folder / "spisa_items.csv")
    page = itemlens.load(result.save(tmp_path)).report(tmp_path / "again.html").read_text()
    assert "domain = economy favour the male group" in page
    assert "domain = culture favour the female group" in page
    assert "--method separable" in page


def test_timss_with_its_design_and_columns_that_sum_to_one(shared):
    design = {name: name for name in ("weight", "jk_zone", "jk_rep", "booklet")}
    info = shared / "data/real/timss_austria_items.csv"
    result = itemlens.analyze(shared / "data/timss_austria.csv", "M*", "sex", item_info=info, method="mh", **design)
    features = result.tables["features"]
    assert features["items"].sum() == 174
    assert features["df"].to_list() == [74] * 9
    assert features["se"].is_between(0.04, 0.2).all()
