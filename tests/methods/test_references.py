"""R's values on real data, from ../shared."""

import numpy as np
import polars as pl
import pytest
from helpers import close, row_of, rows_of, same_results

import itemlens

TESTS = {"msatb": ("Item*", "gender", "male"), "verbal": ("S*", "Gender", "female")}


def reference(shared, name):
    return pl.read_csv(shared / "reference" / f"{name}.csv")


def real(shared, name, **settings):
    items, group, label = TESTS[name]
    return itemlens.analyze(shared / "data" / f"{name}.csv", items, group, reference=label, **settings)


@pytest.mark.parametrize("name", TESTS)
def test_score_methods(shared, name):
    expected = reference(shared, f"{name}_score_methods")
    result = real(shared, name, purify=False, method="mh,logistic,std,breslow-day,sibtest,delta-plot")
    in_rows = {
        "mh": {"statistic": "mh_chi2", "effect": "mh_delta", "se": "mh_delta_se"},
        "logistic": {"statistic": "logistic_2df"},
        "std": {"effect": "std_p_dif"},
        "breslow-day": {"df": "breslow_day_df"},
        "sibtest": {"effect": "sibtest_beta", "se": "sibtest_se"},
        "delta-plot": {"effect": "delta_plot_distance"},
    }
    for method, columns in in_rows.items():
        close(rows_of(result, method).select(*columns), expected.select(*columns.values()), 1e-6)
    close(result.tables["mh"]["uncorrected", "odds_ratio"], expected["mh_chi2_uncorrected", "mh_odds_ratio"], 1e-6)
    close(
        result.tables["logistic"]["uniform_statistic", "non_uniform_statistic", "nagelkerke_change"],
        expected["logistic_uniform", "logistic_nonuniform", "nagelkerke_change"],
        1e-6,
    )
    close(rows_of(result, "breslow-day")["statistic"].round(4), expected["breslow_day"], 1e-6)
    classes = rows_of(result, "mh")["size"].replace({"negligible": "A", "moderate": "B", "large": "C"})
    assert classes.to_list() == expected["ets_class"].to_list()


@pytest.mark.parametrize("name", TESTS)
def test_purified_mantel_haenszel(shared, name):
    expected, result = reference(shared, f"{name}_score_methods"), real(shared, name, method="mh", adjust="none")
    close(result.tables["mh"]["odds_ratio"], expected["purified_odds_ratio"], 1e-6)
    close(result.table["flagged"], expected["purified_flag"])


def test_ordered_score_methods(shared):
    expected = reference(shared, "anxiety_gender")
    result = itemlens.analyze(
        shared / "data/anxiety.csv", "R1:R29", "gender", reference="male", purify=False, method="mh,logistic"
    )
    close(rows_of(result, "mh")["statistic"], expected["mantel_chi2"], 1e-3)
    close(rows_of(result, "logistic")["statistic"], expected["ordinal_logistic_2df"], 1e-3)
    close(result.tables["logistic"]["uniform_statistic"], expected["ordinal_logistic_uniform"], 1e-3)


def test_two_parameter_model_and_scores(shared):
    fit, columns = itemlens.fit(shared / "data/msatb.csv", "Item*"), ["slope", "intercept", "slope_se", "intercept_se"]
    close(fit.log_likelihood, -15390.96, 0.01)
    close(fit.parameters[columns], reference(shared, "msatb_2pl")[columns], 0.01)
    scores = reference(shared, "msatb_2pl_scores")
    close(fit.scores[scores["row"] - 1].select(scores.columns), scores, 0.01)


def test_two_group_model(shared):
    fit = itemlens.fit(shared / "data/msatb.csv", "Item*", group="gender", reference="male")
    close(fit.log_likelihood, -15390.29, 0.01)
    close(fit.population["estimate"], [0, 1, -0.053, 1.091], 0.01)


def test_likelihood_ratio_and_lord(shared):
    expected = reference(shared, "msatb_2pl")
    result = real(shared, "msatb", purify=False, method=["irt-lrt", "irt-wald:link=mean-sigma"])
    close(rows_of(result, "irt-lrt")["statistic"], expected["lrt_all_others_anchor"], 0.01)
    close(rows_of(result, "irt-wald")["statistic"], expected["lord_chi2_mean_sigma"], rtol=0.02)


def test_graded_model(shared):
    fit = itemlens.fit(shared / "data/anxiety.csv", "R1:R29")
    close(fit.log_likelihood, -17420.41, 0.02)
    close(fit.parameters.select("slope", "^intercept_.$"), reference(shared, "anxiety_gender").select("^grm_.*$"), 0.02)


@pytest.mark.parametrize("booklet", ["booklet", None])
def test_timss_booklets_and_jackknife(shared, booklet):
    expected = reference(shared, "timss_sex")
    settings = {"reference": "boy", "method": "mh", "purify": False, "booklet": booklet}
    plain = itemlens.analyze(shared / "data/timss_austria.csv", "M0*", "sex", **settings)
    close(plain.table["n_reference"] + plain.table["n_focal"], expected["n"])
    close(plain.table["effect"], expected["mh_delta"], 1e-6)
    close(plain.tables["mh"]["uncorrected"], expected["mh_chi2_uncorrected"], 1e-6)
    design = {"weight": "weight", "jk_zone": "jk_zone", "jk_rep": "jk_rep"}
    weighted = itemlens.analyze(shared / "data/timss_austria.csv", "M0*", "sex", **settings, **design)
    close(weighted.table["effect", "se"], expected["weighted_delta", "weighted_delta_jackknife_se"], 1e-6)


def test_raw_and_long_answers_equal_scored_ones(shared):
    scored, key = real(shared, "msatb"), shared / "data/msatb_key.csv"
    raw = pl.read_csv(shared / "data/msatb_raw.csv")
    assert itemlens.analyze(raw, "Item*", "gender", reference="male", key=key).table.equals(scored.table)
    long = raw.with_row_index("person").unpivot(index=["person", "gender"], variable_name="item")
    for answers in (long, long.drop_nulls()):
        same_results(
            itemlens.analyze(answers, group="gender", reference="male", key=key, long="person,item,value"), scored
        )


def confounded(shared, method):
    settings = {"reference": "0", "ability": "ability", "covariates": "x1,x2", "method": method}
    return itemlens.analyze(shared / "data/confounded.csv", "item", "group", **settings)


def test_causal_forest(shared):
    expected, result = reference(shared, "confounded_causal_forest").mean(), confounded(shared, "separable-forest")
    close(result.tables["separable_forest"]["intercept", "slope"], expected["intercept", "slope"], 0.004)
    close(
        result.tables["separable_forest"]["intercept_se", "slope_se"], expected["intercept_se", "slope_se"], rtol=0.05
    )
    close(result.table["statistic"], expected["F"], rtol=0.1)


def test_bart(shared):
    # Each kind of processor rounds its way to other chains, so there are enough for chance to matter little.
    expected = reference(shared, "confounded_bart")
    result = confounded(shared, "separable-bart:k=2,propensity=false,chains=40")
    curve = result.tables["separable_curves"].filter(pl.col("ability").is_in([-2.0, -1.0, 0.0, 1.0, 2.0]))
    close(curve["effect"], expected["posterior_mean"], 0.01)
    close(curve["sd"], expected["posterior_sd"], rtol=0.25)
    assert result.table["p"][0] > 0


def test_item49_is_easier_for_women(shared):
    result = real(shared, "msatb")
    assert result.to_review == ["Item49"]
    assert "Item49 is easier for the female group than for the male group" in result.explain("Item49")
    assert row_of(result, "Item49")["higher_for"] == "female"


REAL_FILES = {
    "verbal": {"items": "S*", "group": "Gender", "continuous": "Anger"},
    "anxiety": {"items": "R1:R29", "group": ["age", "gender", "education"]},
    "timss_austria": {"items": "M0*", "group": "sex", "weight": "weight", "jk_zone": "jk_zone", "jk_rep": "jk_rep"},
    "pisa2000_reading": {
        "items": "R*",
        "group": "female",
        "weight": "W_FSTUWT",
        "replicate_weights": "W_FSTR*",
        "fay": 0.5,
    },
    "pisa_math": {"items": "M*", "group": "migra", "continuous": "hisei", "cluster": "idschool"},
    "pirls": {"items": "R*", "group": "country", "missing": 9, "weight": "studwgt"},
}


@pytest.mark.parametrize("name", REAL_FILES)
def test_default_decides_every_item_of_real_files(shared, name, tmp_path):
    result = itemlens.analyze(shared / "data" / f"{name}.csv", **REAL_FILES[name])
    assert result.table["method"][0] == "latent"
    assert result.table["p"].null_count() == 0
    assert result.impact["gap_without_flagged"].is_finite().all()
    assert result.report(tmp_path / "report.html").stat().st_size < 5e6


@pytest.mark.parametrize("settings", [REAL_FILES["pisa_math"] | {"cluster": None}, {"items": "R1:R29", "group": "age"}])
def test_forests_run_on_real_files(shared, settings):
    name = "pisa_math" if "continuous" in settings else "anxiety"
    result = itemlens.analyze(shared / "data" / f"{name}.csv", **settings, method="forest,forest-published")
    assert np.isfinite(result.table["statistic"].to_numpy()).all()
