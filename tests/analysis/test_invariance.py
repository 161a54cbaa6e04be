"""The table of invariance models, against R's mirt and against what its tests must do."""

import json

import numpy as np
import polars as pl
import pytest
from helpers import ORACLES, analyzed, close, simulated, small, unfair_items

import itemlens

DATA = pl.read_csv(ORACLES / "irt.csv").with_columns(thirds=pl.col("school") % 3)
MIRT = json.loads((ORACLES / "invariance.json").read_text())
ALWAYS = {"method": "mh", "invariance": "always"}


def models(result):
    return {row["model"]: row for row in result.tables["invariance"].iter_rows(named=True)}


@pytest.mark.parametrize(
    ("kind", "group", "items", "anchor"),
    [("binary", "thirds", "b1:b5,s1:s4", "b3:b5,s1:s4"), ("ordered", "group", "o1:o6", "o2:o6")],
)
def test_matches_mirt(kind, group, items, anchor):
    ours = models(itemlens.analyze(DATA, group=group, items=items, anchor=anchor, alpha=1e-9, **ALWAYS))
    theirs = MIRT[kind]
    assert list(ours) == list(theirs)
    for name, row in ours.items():
        wanted = theirs[name]
        assert (row["parameters"], row["m2_df"]) == (wanted["parameters"], wanted["df"])
        close(
            [row[key] for key in ("log_likelihood", "aic", "bic")],
            [wanted["log_likelihood"], wanted["aic"], wanted["bic"]],
            0.05,
        )
        close(row["m2"], wanted["M2"], 0.5)  # M2 is shown as a whole number, and the indices to three places
        close([row["rmsea"], row["cfi"], row["tli"]], [wanted["RMSEA"], wanted["CFI"], wanted["TLI"]], 5e-4)
        if larger := theirs.get(row["against"]):
            close(row["chi_square"], 2 * (larger["log_likelihood"] - wanted["log_likelihood"]), 0.05)
            assert row["df"] == larger["parameters"] - wanted["parameters"]
    gain = 2 * (theirs["partial"]["log_likelihood"] - theirs["scalar"]["log_likelihood"])
    close(ours["partial"]["gain_chi_square"], gain, 0.05)


def test_the_default_frees_the_unfair_item():
    table = models(analyzed(small()))
    assert table["scalar"]["p"] < 0.05 < table["partial"]["p"]
    assert table["partial"]["freed"].startswith(unfair_items(small())[0])


def test_a_person_counted_four_times_is_still_one_person():
    settings = {"group": "group", "items": "o1:o6", **ALWAYS}
    plain = models(itemlens.analyze(DATA, **settings))
    repeated = models(itemlens.analyze(pl.concat([DATA.with_row_index("person")] * 4), cluster="person", **settings))
    for name in ("metric", "scalar"):
        close(repeated[name]["scaling"], 4, rtol=0.01)
        close(repeated[name]["chi_square"], plain[name]["chi_square"], rtol=0.02)
    assert "not for clusters" in repeated["scalar"]["note"]


def test_counts_only_the_parameters_that_the_data_identify():
    unseen = pl.when(pl.col("thirds") != 0).then(pl.col("b1", "b2")).name.keep()
    table = models(itemlens.analyze(DATA.with_columns(unseen), group="thirds", items="b1:b8", **ALWAYS))
    cells = 3 * 8 - 2
    assert [table[name]["parameters"] for name in ("configural", "metric", "scalar")] == [2 * cells, cells + 10, 20]
    assert table["configural"]["m2_df"] == 2 * 36 + 21 - 2 * cells
    assert table["configural"]["m2_p"] > 0.01


def test_each_scale_has_its_own_rows():
    result = itemlens.analyze(DATA, group="group", factors=["B=b1:b8", "S=s1:s5"], items="b1:s5")
    assert result.tables["invariance"].filter(model="scalar")["scale", "parameters"].rows() == [("B", 18), ("S", 12)]


def test_small_groups_are_left_out_and_named():
    data = DATA.with_columns(group=pl.when(pl.col("school") == 1).then(2).otherwise("group"))
    row = models(itemlens.analyze(data, group="group", items="b1:b8", **ALWAYS))["scalar"]
    assert (row["groups"], row["people"]) == (2, 1180)
    assert "left out: 2." in row["note"]


def test_when_it_is_made():
    assert "invariance" not in analyzed(small(), method="mh").tables
    assert "invariance" not in analyzed(small(), invariance="never").tables
    large = simulated(people=52_000, items=5)
    result = analyzed(large)
    assert "invariance" not in result.tables
    assert any("--invariance always" in note for note in result.notes)
    assert np.isfinite(models(analyzed(large, **ALWAYS))["scalar"]["m2"])
