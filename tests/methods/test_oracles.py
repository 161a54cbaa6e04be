"""Independent computations on simulated data: R's (tests/oracles/irt.R), statsmodels', and plain loops."""

import json

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from helpers import ORACLES, analyzed, close, rows_of, simulated
from scipy.special import expit, softmax
from scipy.stats import chi2, norm
from statsmodels.stats.multitest import multipletests

import itemlens
from itemlens.engines.inference import adjust_p_values

DATA = pl.read_csv(ORACLES / "irt.csv")
R = json.loads((ORACLES / "irt.json").read_text())


def agrees(fit, expected, columns, atol=0.01):
    close(fit.log_likelihood, expected["log_likelihood"], 0.02)
    for ours, theirs in columns.items():
        close(
            fit.parameters[ours].fill_null(0),
            [0 if value in (None, "NA") else value for value in expected["items"][theirs]],
            atol,
        )


def fit_agrees(fit, expected):
    close([fit.statistics[name] for name in ("m2", "df")], [expected["M2"], expected["df"]], 0.05)
    close(
        [fit.statistics[name] for name in ("rmsea", "cfi", "tli")],
        [expected[name] for name in ("RMSEA", "CFI", "TLI")],
        0.001,
    )


def test_two_parameter():
    fit = itemlens.fit(DATA, "b?")
    agrees(fit, R["two_pl"], {"slope": "a1", "intercept": "d"})
    close(fit.parameters["slope_se"], R["two_pl"]["slope_se"], 0.002)
    fit_agrees(fit, R["two_pl"]["fit"])


def test_rasch():
    fit = itemlens.fit(DATA, "b?", model="rasch")
    agrees(fit, R["rasch"], {"slope": "a1", "intercept": "d"})
    close(fit.population["estimate"][1], R["rasch"]["variance"], 0.01)


def test_three_parameter():
    agrees(itemlens.fit(DATA, "g1:g10", model="3pl"), R["three_pl"], {"slope": "a1", "intercept": "d", "guessing": "g"})


def test_partial_credit():
    fit = itemlens.fit(DATA, "o?", model="gpcm")
    agrees(fit, R["gpcm"], {"slope": "a1"} | {f"intercept_{k}": f"d{k}" for k in (1, 2, 3)})
    # mirt's statistic is 1.5% from the exact one, which the next test computes from every possible pattern.
    close([fit.statistics["m2"], fit.statistics["df"]], [R["gpcm"]["fit"]["M2"], R["gpcm"]["fit"]["df"]], rtol=0.02)


def test_m2_of_ordered_items_against_full_enumeration():
    fit, nodes = itemlens.fit(DATA, "o?", model="gpcm"), np.linspace(-7, 7, 71)
    parameters, patterns = fit.parameters.select("slope", "^intercept_.$").to_numpy(), np.array([*np.ndindex(*[4] * 6)])

    def chances(own):
        logits = own[:, 0, None, None] * np.arange(4)[:, None] * nodes + np.insert(own[:, 1:], 0, 0, axis=1)[..., None]
        return softmax(logits, axis=1)[np.arange(6), patterns].prod(axis=1) @ softmax(-(nodes**2) / 2)

    def statistics(answers):
        shares = [answers[:, j] == k for j in range(6) for k in (1, 2, 3)]
        return np.column_stack(shares + [answers[:, j] * answers[:, k] for j in range(6) for k in range(j)])

    table, p = statistics(patterns), chances(parameters)
    weight = np.linalg.inv((table.T * p) @ table - np.outer(p @ table, p @ table))
    slopes = np.array([(chances(parameters + 1e-6 * step.reshape(6, 4)) - p) @ table / 1e-6 for step in np.eye(24)])
    residual = statistics(DATA.select("^o.$").to_numpy()).mean(axis=0) - p @ table
    form = weight - weight @ slopes.T @ np.linalg.solve(slopes @ weight @ slopes.T, slopes @ weight)
    close(fit.statistics["m2"], DATA.height * residual @ form @ residual, 1e-3)


def test_mixed_items_and_their_scores():
    fit = itemlens.fit(DATA, "b?,o?")
    agrees(fit, R["mixed"], {"slope": "a1", "intercept_2": "d2", "intercept_3": "d3"})
    for name, expected in R["mixed"]["scores"].items():
        close(fit.scores[name.lower()].head(40), expected, 0.01)


def test_latent_regression():
    fit = itemlens.fit(DATA, "b?", covariates="x,group")
    agrees(fit, R["regression"], {"slope": "a1"})
    close(fit.population.filter(group="(all)")["estimate"], R["regression"]["weights"], 0.005)


def test_two_factors_with_a_cross_loading():
    fit = itemlens.fit(DATA, "b?,s?", factors={"A": "b1:s1", "B": "s?"})
    agrees(fit, R["factors"], {"slope_A": "a1", "slope_B": "a2", "intercept": "d"})
    close(fit.population["estimate"][-1], R["factors"]["correlation"], 0.005)
    fit_agrees(fit, R["factors"]["fit"])


def test_ordered_likelihood_ratios():
    result = itemlens.analyze(DATA, "o?", "group", reference=0, purify=False, method="irt-lrt,logistic")
    close(rows_of(result, "irt-lrt")["statistic"], R["ordered_lrt"], 0.02)
    close(rows_of(result, "logistic")["statistic"], R["proportional_odds"], 1e-4)


@pytest.mark.parametrize("design", ["weights", "clusters"])
def test_weighted_logistic_agrees_with_survey(design):
    settings = {
        "reference": 0,
        "purify": False,
        "weight": "weight",
        "cluster": "school" if design == "clusters" else None,
    }
    table = itemlens.analyze(DATA, "b?", "group", method="logistic", **settings).tables["logistic"]
    for name, expected in R["survey"][design].items():
        close(table[name], expected, 1e-5, rtol=5e-4)  # survey multiplies by n / (n - 1)


def arrays(sample):
    scores = sample.data.select(sample.settings["items"]).to_numpy().astype(int)
    return scores, (sample.data["group"] != "reference").to_numpy().astype(int)


@pytest.mark.parametrize("anchors", [10, 4])
def test_mantel_haenszel_and_logistic_agree_with_statsmodels(anchors):
    sample = simulated(people=1500, items=10, gap=0.5, dif_items=2)
    scores, focal = arrays(sample)
    result = analyzed(sample, anchor=sample.settings["items"][:anchors], method="mh:correction=false,").table
    logistic = analyzed(sample, anchor=sample.settings["items"][:anchors], method="logistic")
    for item, answer in enumerate(scores.T):
        total = scores[:, :anchors].sum(axis=1) + answer * (item >= anchors)
        tables = [
            np.histogram2d(focal[total == k], 1 - answer[total == k], 2, [[0, 1]] * 2)[0] for k in np.unique(total)
        ]
        strata = sm.stats.StratifiedTable([table for table in tables if table.sum() > 1])
        expected = [-2.35 * strata.logodds_pooled, 2.35 * strata.logodds_pooled_se, strata.test_null_odds().statistic]
        close(result["effect", "se", "statistic"][item], [expected], 1e-8)
        design = np.column_stack([np.ones_like(total), total, focal, total * focal])
        matched, full = (sm.Logit(answer, design[:, :width]).fit(disp=0) for width in (2, 4))
        close(logistic.table["statistic"][item], 2 * (full.llf - matched.llf), 1e-6)
        row = logistic.tables["logistic"][item]
        close(
            row["intercept", "score", "group", "interaction", "group_se", "interaction_se"],
            [[*full.params, *full.bse[2:]]],
            1e-4,
        )


def test_logistic_on_a_given_ability_agrees_with_statsmodels():
    sample = simulated(design="confounded", items=1, effect=0.4)
    answer, focal, ability = (
        sample.data["studied1"].to_numpy(),
        sample.data["group"].to_numpy() == "focal",
        sample.data["ability"].to_numpy(),
    )
    design = np.column_stack([np.ones(len(focal)), ability, focal, ability * focal])
    matched, full = (sm.Logit(answer, design[:, :width]).fit(disp=0) for width in (2, 4))
    close(
        analyzed(sample, method="logistic", covariates=None).table["statistic"], 2 * (full.llf - matched.llf), rtol=1e-3
    )


def test_ordered_and_generalised_mantel_against_plain_loops():
    sample = simulated(people=1500, items=6, model="graded", groups=3, gap=0.5, dif_items=1)
    scores, group = (
        arrays(sample)[0],
        sample.data["group"].replace({"reference": 0, "focal1": 1, "focal2": 2}).cast(int).to_numpy(),
    )
    result, total, answer = analyzed(sample, method="mh", purify=False), scores.sum(axis=1), scores[:, 0]
    excess, covariance, difference, people, top, bottom = np.zeros(2), np.zeros((2, 2)), 0, 0, 0, 0
    for k in np.unique(total):
        y, g = answer[total == k], group[total == k]
        sizes = np.bincount(g, minlength=3)
        excess += [(y[g == own] - y.mean()).sum() for own in (1, 2)]
        covariance += (np.diag(sizes) * len(y) - np.outer(sizes, sizes))[1:, 1:] * y.var() / max(len(y) - 1, 1)
        if sizes[0] and sizes[1]:
            difference, people = difference + sizes[1] * (y[g == 1].mean() - y[g == 0].mean()), people + sizes[1]
            top += sum((y[g == 0] > cut).sum() * (y[g == 1] <= cut).sum() for cut in range(4)) / sizes[:2].sum()
            bottom += sum((y[g == 0] <= cut).sum() * (y[g == 1] > cut).sum() for cut in range(4)) / sizes[:2].sum()
    close(rows_of(result, focal="(all)")["statistic"][0], excess @ np.linalg.solve(covariance, excess), 1e-8)
    close(rows_of(result, focal="focal1")["effect"][0], difference / people / answer[group < 2].std(), 1e-8)
    close(result.tables["mh"]["odds_ratio"][0], top / bottom, 1e-8)


def test_rmsd_against_a_plain_computation():
    sample = simulated(people=2000, items=8, gap=0.6, dif_items=1, dif=1.5)
    (scores, focal), fit = arrays(sample), itemlens.fit(sample.data, **sample.settings)
    result, nodes = analyzed(sample, method="rmsd"), np.linspace(-7, 7, 281)
    curves = expit(
        fit.parameters["intercept"].to_numpy()[:, None] + fit.parameters["slope"].to_numpy()[:, None] * nodes
    )
    for group, (name, (mean, variance)) in enumerate(
        zip(("reference", "focal"), fit.population["estimate"].to_numpy().reshape(2, 2), strict=True)
    ):
        own, density = scores[focal == group], norm.pdf(nodes, mean, np.sqrt(variance))
        posterior = np.exp(own @ np.log(curves) + (1 - own) @ np.log1p(-curves)) * density
        posterior /= posterior.sum(axis=1, keepdims=True)
        deviation = own.T @ posterior / posterior.sum(axis=0) - curves
        close(result.tables["rmsd"][f"rmsd_{name}"], np.sqrt(deviation**2 @ density / density.sum()), 1e-4)
        close(result.tables["rmsd"][f"md_{name}"], deviation @ density / density.sum(), 1e-4)


@pytest.mark.parametrize("link", ["concurrent", "haebara"])
def test_areas_agree_with_rajus_formulas(link):
    result = analyzed(simulated(people=3000, items=8, dif_items=2, pattern="non-uniform"), method=f"raju:link={link}")
    reference, focal = (result.tables["group_parameters"].filter(group=name) for name in ("reference", "focal"))
    (a1, b1), (a2, b2) = (own["slope", "difficulty"].to_numpy().T for own in (reference, focal))
    unsigned = np.abs(2 * (a2 - a1) / (a1 * a2) * np.logaddexp(0, a1 * a2 * (b2 - b1) / (a2 - a1)) - (b2 - b1))
    close(result.table["effect"], b1 - b2, 1e-4)
    close(result.tables["raju"]["unsigned_area"], unsigned, 1e-4)
    close(result.table["p"], chi2.sf((result.table["effect"] / result.table["se"]) ** 2, 1), 1e-9)


@pytest.mark.parametrize(("ours", "theirs"), [("bh", "fdr_bh"), ("holm", "holm"), ("bonferroni", "bonferroni")])
def test_adjustment(ours, theirs):
    p = np.random.default_rng(0).random(30) ** 3
    close(adjust_p_values(np.append(p, np.nan), ours), np.append(multipletests(p, method=theirs)[1], np.nan), 1e-12)
