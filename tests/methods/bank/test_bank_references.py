"""Banks against R: irtQ's RDIF and scores, equateIRT's constants, robust z, and mirt's fixed-parameter calibration."""

import json

import numpy as np
import polars as pl
import pytest
from helpers import ORACLES, close

import itemlens
from itemlens.engines.irt.items import Items
from itemlens.engines.irt.linking import Link, robust_z
from itemlens.engines.irt.residual_dif import ml_abilities
from itemlens.io.read import read
from itemlens.models.bank import known_parameters
from itemlens.models.parameters import difficulties_of
from itemlens.settings import DataSettings

ITEMS = "i01:i30"
THREE_PL = Items(("3pl",) * 30, np.full(30, 2), np.ones((30, 1), bool))


@pytest.fixture(scope="module")
def reference(shared):
    return lambda name: pl.read_csv(shared / f"reference/bank/bank{name}.csv", infer_schema_length=None)


def rdif(files, group="group", **settings):
    data = files("_responses").hstack(files("_scores"))
    return itemlens.analyze(data, ITEMS, group, bank=files(""), method="rdif", **settings)


def test_rdif_agrees_with_irtq_at_its_scores(reference):
    ours = rdif(reference, ability="ml").tables["rdif"]
    theirs = reference("_rdif")
    close(ours["rdif_r", "rdif_s"], theirs["rdifr", "rdifs"], 1e-4)
    close(ours["z_r", "z_s", "rdif_rs"], theirs["z.rdifr", "z.rdifs", "rdifrs"], 2e-3)


def test_ml_scores_are_irtqs_or_more_likely(reference):
    """A 3PL likelihood can have two maxima, and irtQ stops at the lower for three of these people."""
    responses = read(reference("_responses"), DataSettings(items=(ITEMS,), bank=reference("")))
    parameters = known_parameters(responses, THREE_PL)
    ours = ml_abilities(THREE_PL, parameters, responses.answers, np.ones(30, bool))
    theirs = reference("_scores")["ml"].to_numpy()
    differing = np.flatnonzero(np.abs(ours - theirs) > 0.01)
    assert len(differing) == 3
    for person in differing:
        log_p = np.log(THREE_PL.probabilities(parameters, np.array([[ours[person]], [theirs[person]]])))
        assert np.diff(responses.answers.person_sums(log_p)[person]) < 0


def test_purification_drops_what_irtq_does_at_the_same_tests(reference):
    result = rdif(reference)
    dropped = result.tables["rdif"].filter(dropped=1)
    assert dropped["item"].to_list() == ["i01", "i02", "i03", "i04", "i05"]
    assert result.table.filter(pl.col("p") < 0.05)["item"].equals(dropped["item"])
    close(dropped["rdif_r", "rdif_s"], reference("_rdif_purified")["rdifr", "rdifs"][:5], 1e-4)


def test_grdif_agrees_with_irtq(reference):
    table = rdif(reference, "group3", ability="ml", reference="refA").table
    close(table.filter(focal="(all)")["statistic"], reference("_grdif")["grdifrs"], 2e-3)


def test_scores_agree_with_irtq(reference):
    close(
        itemlens.fit(reference("_responses"), ITEMS, bank=reference("")).scores["eap"],
        reference("_scores")["eap"],
        2e-3,
    )


def link_of(reference, how, anchor):
    engine = [-pl.col("a") * pl.col("b"), pl.col("a").alias("slope"), (pl.col("c") / (1 - pl.col("c"))).log()]
    parameters = np.array([reference(name).select(engine).to_numpy().ravel() for name in ("", "_new_calibration")])
    return Link(THREE_PL, parameters, difficulties_of(THREE_PL, parameters), anchor, np.tile([0, 1], 30), how)


@pytest.mark.parametrize("how", ["mean-mean", "mean-sigma", "haebara", "stocking-lord"])
def test_constants_agree_with_equateirt_and_the_jackknife_with_relinking(reference, how):
    link = link_of(reference, how, np.ones(30, bool))
    theirs = reference("_linking").filter(pl.col("method").str.to_lowercase() == how)
    close(link.constants, theirs["A", "B"].row(0), 1e-4)
    relinked = [link_of(reference, how, np.arange(30) != item).constants for item in (0, 3, 20)]
    close(link.without_each()[[0, 3, 20]], relinked, 1e-3)


def test_robust_z(reference):
    both = [reference(""), reference("_new_calibration")]
    z = robust_z(*(np.array([own[name] for own in both]) for name in "ab"))
    close(np.transpose(z), reference("_drift")["robust_z_a", "robust_z_b"], 1e-3)


def test_linking_from_the_answers(reference):
    focal = reference("_responses").filter(group="foc")
    linking = itemlens.analyze(focal, ITEMS, bank=reference("")).tables["linking"]
    theirs = reference("_linking").with_columns(pl.col("method").str.to_lowercase()).sort("method")
    close(linking.filter(over="all items").sort("method")["A", "B"], theirs["A", "B"], 2e-3)
    by_item = linking.filter(kind="item")
    close(by_item["robust_z_a", "robust_z_b"], reference("_drift")["robust_z_a", "robust_z_b"], 0.02, 0.01)
    assert {"i01", "i02", "i03"} <= set(by_item.filter(status="drifted")["item"]) <= {f"i0{k}" for k in range(1, 6)}


@pytest.mark.parametrize("model", ["graded", "gpcm"])
def test_fixed_parameter_calibration_agrees_with_mirt(model):
    theirs = json.loads((ORACLES / "bank.json").read_text())[model]
    items = pl.DataFrame(theirs["items"], infer_schema_length=None).drop("_row")
    bank = items.filter(pl.col("item").is_in(theirs["known"])).with_columns(model=pl.lit(model))
    fit = itemlens.fit(ORACLES / "irt.csv", items["item"].to_list(), bank=bank)
    close(fit.log_likelihood, theirs["log_likelihood"], 1e-2)
    close(fit.population["estimate"], [theirs["mean"], theirs["variance"]], 1e-3)
    ours = fit.parameters["slope", "difficulty_1", "difficulty_2", "difficulty_3"]
    close(ours, items.select("a", pl.coalesce("b", "b1"), "b2", "b3"), 1e-3)
    assert fit.parameters["slope_se"].is_null().to_list() == items["item"].is_in(theirs["known"]).to_list()
