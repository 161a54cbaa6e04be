from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl
import pytest
from helpers import analyzed, close, row_of, simulated
from scipy.special import expit

import itemlens
from itemlens.engines.irt.information.covariance import Covariance
from itemlens.engines.irt.information.cross_product import CrossProductInformation
from itemlens.engines.irt.information.one_step import OneStep
from itemlens.io.read import read
from itemlens.models.nuisance import Nuisance
from itemlens.models.spec import FLEXIBLE, PLAIN, ModelSpec
from itemlens.models.store import Store
from itemlens.settings import Settings


def responses_of(sample, data=None, **settings):
    return read(sample.data if data is None else data, Settings(**sample.settings | settings))


def with_nuisances(*nuisances):
    return replace(FLEXIBLE, nuisances=nuisances)


EVERY_ITEM = tuple(range(6))
TESTLETS = (Nuisance("testlet", (0, 1, 2), (1, 1, -1)), Nuisance("testlet", (3, 5), (1, 1)))
GRADED = {"model": "graded", "categories": 4}
MODELS = {
    "flexible, graded": (GRADED | {"missing": 0.1}, FLEXIBLE),
    "shape trends": (GRADED | {"people": 1100}, FLEXIBLE),
    "continuous": ({"groups": 0}, FLEXIBLE),
    "guessing": ({"model": "3pl", "groups": 3}, ModelSpec("ml", ("3pl",) * 6)),
    "partial credit, one slope": ({"model": "gpcm", "categories": 3}, ModelSpec("ml", ("gpcm",) * 6, True)),
    "two factors and a covariate": ({"factors": 2}, ModelSpec("plain", covariates="linear")),
    "testlets": (GRADED | {"missing": 0.1}, with_nuisances(*TESTLETS)),
    "agreeing and ends": (
        GRADED,
        with_nuisances(Nuisance("agreeing", EVERY_ITEM, (1, -1) * 3), Nuisance("extremes", EVERY_ITEM)),
    ),
    "classes, skipping and a testlet": (
        {"missing": 0.1},
        with_nuisances(
            Nuisance("careless", EVERY_ITEM), Nuisance("speeded", (4, 5)), Nuisance("omitting", EVERY_ITEM), TESTLETS[0]
        ),
    ),
}


def fitted_model(name):
    scenario, spec = MODELS[name]
    sample = simulated(**{"people": 400, "items": 6, "gap": 0.5} | scenario)
    data = sample.data.with_columns(x=np.random.default_rng(0).normal(size=sample.data.height))
    responses = responses_of(sample, data, covariates="x" if "covariate" in name else None)
    return Store().fit(responses, spec, responses.comparable & (np.arange(6) == 0))


@pytest.mark.parametrize("name", MODELS)
def test_gradient_and_information_are_the_objectives_derivatives(name, monkeypatch):
    monkeypatch.setattr("itemlens.engines.irt.information.two_tier._NEGLIGIBLE", 1e-14)
    fit = fitted_model(name).fit
    step = np.random.default_rng(1).normal(size=len(fit.point.vector)) * 1e-5
    point = fit.point.likelihood.at(fit.point.vector + 3000 * step[::-1])
    above, below = (point.likelihood.at(point.vector + sign * step) for sign in (1, -1))
    close(point.gradient @ step, (above.objective - below.objective) / 2, rtol=1e-5)
    if point.likelihood.model.items.targets > 1:  # whose correlations' second derivative vanishes only at the maximum
        step[point.likelihood.model.table.span["correlations"]] = 0
        above, below = (point.likelihood.at(point.vector + sign * step) for sign in (1, -1))
    hessian = Covariance(replace(fit, point=point)).hessian
    close(hessian @ step, (below.gradient - above.gradient) / 2, 1e-7)


@pytest.mark.parametrize("name", ["shape trends", "testlets", "classes, skipping and a testlet"])
def test_casewise_scores_are_each_persons_derivatives(name):
    fitted = fitted_model(name)
    point = fitted.fit.point
    step = np.random.default_rng(1).normal(size=len(point.vector)) * 1e-6
    above, below = (point.likelihood.at(point.vector + sign * step).row_log_likelihoods for sign in (1, -1))
    close(fitted.casewise_scores() @ step, fitted.fit.sample.people @ (above - below) / 2, 1e-10)


def test_cross_product_information_is_close_to_the_observed_one(monkeypatch):
    responses = responses_of(simulated(people=8000, items=12, gap=0.7, testlets=3))
    testlets = [Nuisance("testlet", tuple(range(first, first + 4)), (1,) * 4) for first in (0, 4, 8)]
    fitted = Store().fit(responses, with_nuisances(*testlets))
    assert isinstance(fitted.covariance.information, CrossProductInformation)
    by_cross_product = fitted.dif_estimates
    monkeypatch.setattr(CrossProductInformation, "serves_for", lambda _: False)
    close([own.se for own in by_cross_product], [own.se for own in replace(fitted).dif_estimates], rtol=0.06)


def test_the_two_tier_likelihood_is_the_integral_over_every_factor():
    """A plain sum over a three-dimensional grid, which shares no code with the engine."""
    sample = simulated(people=300, items=6, testlets=2)
    responses = responses_of(sample).as_one_group()
    fit = Store().fit(responses, replace(PLAIN, nuisances=TESTLETS)).fit
    items, parameters = fit.model.items, fit.model.common(fit.point.vector)
    line = np.linspace(-5, 5, 21)
    ability, *testlets = np.reshape(np.meshgrid(line, line, line), (3, -1, 1))
    shared = np.hstack([testlets[own] if own >= 0 else 0 * ability for own in (0, 0, 0, 1, -1, 1)])
    logits = parameters[items.first[:-1]] + ability * items.slopes(parameters)[:, 0]
    chances = expit(logits + shared * items.testlet_loadings(parameters))
    answers = sample.data.select("^item.*$").to_numpy()
    likelihoods = np.exp(answers @ np.log(chances).T + (1 - answers) @ np.log1p(-chances).T)
    weights = np.exp(-(ability**2 + testlets[0] ** 2 + testlets[1] ** 2) / 2)
    assert fit.point.log_likelihood == pytest.approx(np.log(likelihoods @ weights / weights.sum()).sum(), abs=0.05)


def test_a_fit_depends_on_its_key_alone():
    responses = responses_of(simulated(people=600, items=8, gap=0.5))
    masks = [np.isin(np.arange(8), own)[None] for own in ([0], [0, 1, 2], [0, 1])]
    used = Store()
    after_others = [used.fit(responses, FLEXIBLE, mask) for mask in masks][-1]
    assert np.array_equal(after_others.fit.point.vector, Store().fit(responses, FLEXIBLE, masks[-1]).fit.point.vector)


def test_itemwise_information_is_close_to_the_full_one_in_a_long_test():
    responses = responses_of(simulated(people=1500, items=60, gap=0.7, dif_items=5))
    fitted = Store().fit(responses, FLEXIBLE, responses.comparable & (np.arange(60) >= 8))
    targets = [fitted.dif_positions(item).ravel() for item in range(60)]
    full, itemwise = (OneStep(Covariance(fitted.fit, None, most), False).estimates(targets) for most in (100, 10))
    close([own.se for own in itemwise], [own.se for own in full], rtol=0.06)
    assert max(np.abs((a.values - b.values) / a.se).max() for a, b in zip(full, itemwise, strict=True)) < 0.25


# Under a design with few schools, the full information's errors for bent curves are themselves erratic.
@pytest.mark.parametrize(("scenario", "spec"), [({}, FLEXIBLE), ({"factors": 2}, FLEXIBLE), ({"schools": 60}, PLAIN)])
def test_itemwise_information_knows_the_groups_abilities(scenario, spec):
    responses = responses_of(simulated(people=1500, items=60, gap=0.7, **scenario))
    fitted = Store().fit(responses, spec, ~responses.comparable)
    precision = fitted.covariance
    means = np.column_stack([fitted.through_densities(np.outer([-1, 1], own)) for own in precision.fit.nodes.T])
    itemwise = replace(precision, most_items_in_full=10)
    close(np.sqrt(itemwise.variances(means)), np.sqrt(precision.variances(means)), rtol=0.1)


@pytest.mark.parametrize("scenario", [{}, {"model": "3pl", "missing": 0.3}])
def test_nodes_that_a_block_skips_hold_nobody(scenario):
    responses = responses_of(simulated(people=6000, items=100, gap=1, **scenario))
    point = Store().fit(responses, FLEXIBLE, ~responses.comparable).fit.point
    skipped = 0
    for group, rows in chain(*point.likelihood.pieces):
        near, whole = point.block_posterior(group, rows), point.posterior(group, rows)
        close(near.chances, whole.chances[:, near.near], 1e-10)
        close(near.log_joint, whole.log_joint, 1e-10)
        skipped += whole.chances.size - near.chances.size
    assert skipped


@pytest.mark.parametrize("seed", range(3))
def test_the_grid_does_not_follow_a_group_out_without_end(seed):
    sample = simulated(seed, design="extra-factor", items=8, factors=2, extra_items=4, impact="quadratic")
    responses = responses_of(sample)
    for untied in ([], [2, 3, 6, 7], [2, 3, 7], [3, 7], [1, 2, 5]):
        fit = Store().fit(responses, FLEXIBLE, np.isin(np.arange(8), untied)[None]).fit
        assert np.abs(fit.nodes).max() < 16


def test_a_long_test_needs_few_steps():
    responses = responses_of(simulated(people=5000, items=80, gap=1))
    assert Store().fit(responses, ModelSpec("ml"), ~responses.comparable).fit.steps < 14


def test_four_factors_are_recovered():
    sample = simulated(people=4000, items=20, factors=4, correlation=0.5)
    fit = itemlens.fit(sample.data, factors=sample.settings["factors"])
    slopes = fit.parameters.select(pl.sum_horizontal("^slope_F.$"), se=pl.sum_horizontal("^slope_F._se$")).to_numpy()
    errors = (slopes[:, 0] - sample.truth["slope"].to_numpy()) / slopes[:, 1]
    assert fit.converged
    assert np.abs(errors).max() < 3.5
    assert 0.5 < errors.std() < 1.5
    correlations = fit.population.filter(pl.col("parameter").str.starts_with("correlation"))
    assert ((correlations["estimate"] - 0.5).abs() < 3.5 * correlations["se"]).all()
    assert fit.statistics["p"] > 0.001


def test_scores_are_finite_for_perfect_patterns():
    sample = simulated(people=500, items=5, model="graded", categories=3, highest_slope=3.5)
    scores = itemlens.fit(sample.data, "item*").scores
    total = sample.data.select(pl.sum_horizontal("^item.*$")).to_series()
    assert {0, 10} <= set(total)
    assert np.abs(scores.drop("row").to_numpy()).max() < 6
    assert scores["wle"][total.arg_max()] == scores["wle"].max() > scores["map"].max()


def test_m2_holds_with_missing_answers_and_sees_a_second_factor():
    assert itemlens.fit(simulated(people=3000, items=10, missing=0.3).data, "item*").statistics["p"] > 0.01
    assert itemlens.fit(simulated(people=3000, items=10, missing=0.3, factors=2).data, "item*").statistics["p"] < 1e-6


def test_models_for_some_items_and_an_empty_category():
    data = simulated(people=600, items=4, model="graded").data.hstack(
        simulated(people=600, items=3).data.drop("group").rename(str.upper)
    )
    fit = itemlens.fit(
        data.with_columns(pl.col("item2").replace(2, 1)), group="group", model=["3pl=ITEM1", "gpcm=item4"]
    )
    assert fit.parameters["model"].to_list() == ["graded"] * 3 + ["gpcm", "3pl", "2pl", "2pl"]
    assert "middle category of item2" in " ".join(fit.notes)


def test_runaway_slope_is_named_and_never_a_pass():
    sample = simulated(people=500, items=6)
    data = sample.data.with_columns(item6=pl.sum_horizontal("^item[1-5]$") > 2)
    assert "runs away for item6" in " ".join(itemlens.fit(data, "item*").notes)
    row = row_of(analyzed(sample, data, method="irt-lrt"), "item6")
    assert row["decision"] == "not testable"
    assert "runs away" in row["note"]


def test_a_fit_that_does_not_converge_is_named(monkeypatch):
    monkeypatch.setattr("itemlens.engines.irt.maximise._MOST_STEPS", 2)
    sample = simulated(people=500, items=6)
    assert "did not converge" in " ".join(itemlens.fit(sample.data, "item*").notes)
    table = analyzed(sample, method="irt-wald").table
    assert set(table["decision"]) == {"not testable"}
    assert table["note"].str.contains("did not converge").all()


@pytest.mark.parametrize("link", ["stocking-lord", "haebara", "mean-sigma"])
def test_linking_removes_impact(link):
    sample = simulated(people=20_000, items=10, gap=1)
    parameters = analyzed(sample, method=f"irt-wald:link={link}").tables["group_parameters"]
    close(parameters.filter(group="focal")["difficulty"], sample.truth["difficulty"], 0.15)


def test_lords_d_for_the_rasch_model():
    result = analyzed(
        simulated(people=2000, items=8, model="rasch", dif_items=1), method="irt-wald:binary=rasch,link=haebara"
    )
    close(result.tables["irt_wald"]["lords_d"] ** 2, result.table["statistic"], 1e-9)
    assert set(result.table["df"]) == {1}
