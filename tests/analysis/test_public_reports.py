"""Faults that users have reported in other tools, or that were reproduced in them."""

import re

import numpy as np
import polars as pl
import pytest
from helpers import analyzed, close, row_of, rows_of, simulated, small, unfair_items

import itemlens
from itemlens.analysis.anchors import MOST_ROUNDS
from itemlens.data.evidence import Evidence, Findings
from itemlens.engines.inference import chi_square
from itemlens.methods import MantelHaenszel


def test_shinyitemanalysis_113_252_everything_follows_the_adjusted_decision(tmp_path):
    sample = simulated(people=1500, items=12, dif_items=4, dif=0.55)
    result = analyzed(sample, adjust="bonferroni", alpha=0.001)
    unadjusted_only = rows_of(result).filter(pl.col("p") < 0.05, ~pl.col("flagged"))["item"]
    assert len(unadjusted_only)
    page = result.report(tmp_path / "report.html").read_text()
    for item in unadjusted_only:
        assert "easier" not in result.explain(item)
        assert re.search(f'card other" id="\\S+" data-item="{item}"', page)


def test_shinyitemanalysis_179_own_matching_score():
    data = small().data.with_columns(score=pl.sum_horizontal("^item.*$"))
    result = analyzed(small(), data, ability="score")
    assert result.table.drop("anchor").equals(analyzed(small(), method="mh", purify=False).table.drop("anchor"))
    assert "nothing to purify" in " ".join(repr(result).split())


class Restless(MantelHaenszel):
    """Flags the next item in every round."""

    def test(self, responses, anchor, run):
        findings = Findings.blank(anchor.shape[1])
        findings.p[:] = np.where(np.arange(anchor.shape[1]) == (anchor[0].argmin() + 1) % anchor.shape[1], 0, 1)
        return Evidence((findings,))


@pytest.mark.parametrize(("items", "ending"), [(6, "cycled"), (30, "stopped, unsettled")])
def test_mirt_264_anchor_search_is_bounded(items, ending):
    result = analyzed(simulated(people=300, items=items), method=Restless())
    assert result.tables["anchor_rounds"].height <= MOST_ROUNDS
    assert ending in " ".join(repr(result).split())


@pytest.mark.parametrize("seed", range(3))
def test_mirt_145_likelihood_ratio_is_never_negative(seed, monkeypatch):
    ratios = []

    def before_the_clamp(statistic, df):
        ratios.append(statistic.copy())
        return chi_square(statistic, df)

    monkeypatch.setattr("itemlens.methods.irt.parameter_tests.chi_square", before_the_clamp)
    sample = simulated(seed, people=120, items=6, model="3pl", dif_items=1, dif=2)
    table = analyzed(sample, method="irt-lrt:binary=3pl").table
    (ratio,) = ratios
    is_tested = table["statistic"].is_not_null().to_numpy()
    assert is_tested.any()
    assert (ratio[is_tested] >= 0).all()
    assert table.filter(~is_tested)["note"].null_count() == 0


@pytest.mark.parametrize("method", ["latent", "irt-lrt", "mh"])
def test_mirt_216_item_that_a_group_never_saw(method):
    sample = simulated(people=900, items=6, groups=3)
    data = sample.data.with_columns(pl.when(pl.col("group") != "focal2").then("item2"))
    decisions = dict(rows_of(analyzed(sample, data, method=method), item="item2")["focal", "decision"].rows())
    assert decisions["focal2"] == "not testable" != decisions["focal1"]
    unseen = itemlens.fit(data, **sample.settings, free="item2").parameters.filter(item="item2", group="focal2")
    assert unseen["slope"][0] is None


def test_mirt_243_results_are_keyed_by_name():
    unfair = unfair_items(small())[0]
    chosen = [*[name for name in small().settings["items"][::-1] if name != unfair][:4], unfair]
    result = analyzed(small(), items=chosen)
    assert rows_of(result)["item"].to_list() == chosen
    assert result.to_review == [unfair]


@pytest.mark.parametrize("reference", ["reference", "focal"])
def test_mirt_144_favoured_group_is_named(reference):
    item, result = unfair_items(small())[0], analyzed(small(), reference=reference)
    assert row_of(result, item)["higher_for"] == "reference"
    assert "easier for the reference group than for the focal group" in result.explain(item)


def chained(overlap):
    """Five booklets of ever abler people, each sharing `overlap` items with the next."""
    rng, step = np.random.default_rng(0), 10 - overlap
    booklet = np.repeat(np.arange(5), 1500)
    difficulty = np.linspace(-0.5, 2.5, 4 * step + 10)
    scores = 1.0 * (rng.logistic(size=(7500, len(difficulty))) < rng.normal(0.5 * booklet)[:, None] - difficulty)
    place = np.arange(len(difficulty)) - step * booklet[:, None]
    scores[(place < 0) | (place >= 10)] = np.nan
    return pl.DataFrame(scores, [f"q{j}" for j in range(len(difficulty))]).with_columns(grade=booklet), difficulty


def test_mirt_180_weakly_chained_booklets():
    data, difficulty = chained(2)
    fit = itemlens.fit(data, "q*", group="grade", reference=0, model="rasch")
    assert fit.converged
    assert (
        np.abs(fit.parameters["difficulty"].to_numpy() - difficulty) < 4 * fit.parameters["difficulty_se"].to_numpy()
    ).all()
    assert "unlinked" not in " ".join(fit.notes)
    assert "5 unlinked sets" in " ".join(itemlens.fit(chained(0)[0], "q*").notes)


def test_jamovi_1685_a_row_for_every_item():
    data = small().data.with_columns(item1=1, item2=None)
    assert rows_of(analyzed(small(), data))["item"].to_list() == small().settings["items"]


def test_tam_27_items_coded_from_one():
    sample = simulated(people=400, items=5, model="graded")
    from_one = itemlens.fit(sample.data.with_columns(pl.col("^item.*$") + 1), "item*")
    from_zero = itemlens.fit(sample.data, "item*")
    assert from_one.parameters.equals(from_zero.parameters.with_columns(pl.col("lowest") + 1))


def test_snowirt_10_bank_of_600_items():
    sample = simulated(people=5000, items=600, missing=0.91, gap=0.5)
    result = analyzed(sample)
    for method in ("latent", "mh"):
        assert rows_of(result, method)["p"].null_count() == 0
        assert (rows_of(result, method)["p"] < 0.05).mean() < 0.08


def test_difr_nagelkerke_change_does_not_underflow():
    result = analyzed(simulated(people=20_000, items=8, dif_items=1, dif=1.5), method="logistic")
    assert 0.035 < result.tables["logistic"]["nagelkerke_change"].max() < 1


def test_lordif_every_item_flagged_still_ends():
    sample = simulated(people=20_000, items=4)
    rng, focal = np.random.default_rng(0), sample.data["group"].to_numpy() == "focal"
    moved = {
        name: np.where(focal & (rng.random(20_000) < 0.2 * k + 0.1), k % 2, sample.data[name])
        for k, name in enumerate(sample.settings["items"])
    }
    result = analyzed(sample, sample.data.with_columns(**moved), method="mh")
    assert result.table["flagged"].all()
    assert result.table["anchor"].sum() == 2
    assert "Half of the items or more" in " ".join(result.notes)


def test_mirt_weights_survive_the_refit():
    sample = simulated(people=800, items=6, dif_items=1)
    copies = np.random.default_rng(0).integers(1, 4, 800)
    weighted = itemlens.fit(sample.data.with_columns(w=copies), "item*", weight="w")
    close(
        weighted.parameters["slope"],
        itemlens.fit(sample.data[np.repeat(np.arange(800), copies)], "item*").parameters["slope"],
        1e-3,
    )
    with pytest.raises(itemlens.InputError, match="irt-lrt does not support weights"):
        analyzed(sample, sample.data.with_columns(w=copies), weight="w", method="irt-lrt")
