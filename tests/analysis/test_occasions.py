"""The same people over time: each layout of file, response shift, and the change under dropout."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from helpers import close, same_results
from scipy.stats import sem

import itemlens
from itemlens.engines.repeated_measures import mixed_model_means
from itemlens.simulation.programmes import panel

STACKED = {"id": "id", "time": "wave", "method": "latent", "invariance": "never"}


@cache
def trial():
    """Only the treated change, by 0.4, and only they shift on q1."""
    return panel(np.random.default_rng(1), 800, 6, shifted_items=1, shift=2, only_treated=True)


@cache
def stacked():
    return itemlens.analyze(trial(), "q*", **STACKED)


def test_stacked_long_and_wide_files_agree():
    long = trial().unpivot(index=["id", "wave", "arm"])
    wide = trial().pivot("wave", index=["id", "arm"])
    rest = {"method": "latent", "invariance": "never"}
    prefixed = wide.rename(lambda name: f"t{name[-1]}_{name[:-2]}" if "_" in name else name)
    backwards = prefixed.select(pl.exclude("^t2.*$"), *(f"t2_q{number}" for number in range(6, 0, -1)))
    for result in (
        itemlens.analyze(long, long="id,variable,value", time="wave", **rest),
        itemlens.analyze(wide, occasion={"1": "q*_1", "2": "q*_2"}, **rest),
        itemlens.analyze(backwards, occasion=["before=t1_*", "after=t2_*"], **rest),
    ):
        same_results(result, stacked(), 1e-6)
        assert result.table["item"].equals(stacked().table["item"])
        close(result.tables["change"]["without_shifted_low"], stacked().tables["change"]["without_shifted_low"], 1e-6)
        assert repr(result).startswith("800 people, 6 items")


def test_shift_and_change_by_arm(tmp_path):
    result = itemlens.analyze(trial(), "q*", "arm", reference="control", **STACKED)
    shifts = result.tables["shift_by_group"]
    assert shifts.filter("flagged", pl.col("difference").abs() > 1)["item"].to_list() == ["q1"]
    assert shifts["shift_focal"][0] < -1 < -0.5 < shifts["shift_reference"][0]
    effect = result.tables["change"].filter(less="control").row(0, named=True)
    assert effect["with_shifted_high"] < 0.4
    assert effect["without_shifted_low"] < 0.4 < effect["without_shifted_high"]
    assert "treated (400) against control (400)" in repr(result)
    assert repr(itemlens.load(result.save(tmp_path))) == repr(result)
    assert "The shift differs by arm for q1" in (tmp_path / "report.html").read_text()


def test_the_change_allows_for_who_left():
    data = panel(np.random.default_rng(2), 4000, 6, dropout=0.3, is_selective=True)
    result = itemlens.analyze(data, "q*", **STACKED)
    change = result.tables["change"].row(0, named=True)
    assert change["without_shifted_low"] < 0.4 < change["without_shifted_high"]
    assert result.impact["gap_without_flagged_low"][0] > 0.5  # of those who came
    assert result.to_review == []


def test_choosing_the_shifted_items_widens_the_interval():
    chosen = stacked().tables["change"]
    fair = [name for name in stacked().table["item"] if name not in chosen["shifted"][0].split(", ")]
    given = itemlens.analyze(trial(), "q*", anchor=fair, **STACKED).tables["change"]
    close(chosen["without_shifted"], given["without_shifted"], 1e-9)
    assert chosen["without_shifted_low"][0] < given["without_shifted_low"][0]


def test_mixed_model_means_are_the_regression_estimate():
    """With two occasions and dropout, maximum likelihood has a closed form (Anderson, 1957)."""
    rng = np.random.default_rng(3)
    first = rng.normal(size=5000)
    second = 0.3 + 0.7 * first + rng.normal(0, 0.7, 5000)

    def means(stays):
        occasion = np.repeat([0, 1], [5000, stays.sum()])
        person = np.append(np.arange(5000), np.flatnonzero(stays))
        scores = np.append(first, second[stays])
        found = mixed_model_means(scores, occasion, person, occasion, np.ones(len(scores)))
        return found.values, np.linalg.norm(np.bincount(person, found.influence @ [-1, 1]))

    stays = first > -0.5
    line = np.polyfit(first[stays], second[stays], 1)
    close(means(stays)[0], [first.mean(), np.polyval(line, first.mean())], 1e-3)
    close(means(np.ones(5000, bool))[1], sem(second - first, ddof=0), 1e-6)


def test_scores_of_a_wide_frame_keep_its_index():
    wide = trial().pivot("wave", index=["id", "arm"]).to_dict(as_series=False)
    frame = pytest.importorskip("pandas").DataFrame(wide).set_index("id")
    scores = itemlens.fit(frame, occasion={"before": "q*_1", "after": "q*_2"}).scores
    assert scores.loc[1, "occasion"].tolist() == ["before", "after"]


def test_an_id_that_repeats_is_named():
    for settings in ({}, {"id": "id"}):
        notes = itemlens.check(trial(), "q*", "arm", **settings).notes
        assert any(note.startswith("id repeats: 1,440 rows have 800 values") for note in notes)
    assert not any("repeats" in note for note in itemlens.check(trial(), "q*", "arm", cluster="id").notes)


def test_people_numbered_within_a_site():
    data = trial().with_columns((pl.col("id") - 1) // 2)
    with pytest.raises(itemlens.InputError, match=r"the same person is at wave \"1\" again.*--id 'arm\*id'"):
        itemlens.check(data, "q*", id="id", time="wave")
    checked = itemlens.check(data, id="arm*id", time="wave")
    assert (checked.people, len(checked.items)) == (800, 6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"occasion": "a=q*_1"}, "given for one occasion"),
        ({"occasion": ["q*_1", "q*_2"]}, "lacks a name or items"),
        ({"occasion": ["a=q*_1", "b=q*"]}, "q1_1 is in --occasion a and in b"),
        ({"occasion": ["a=q*_1", "b=q1_2,arm"]}, "match neither by name nor in number"),
        ({"occasion": ["a=q*_1", "b=q*_2"], "time": "arm", "id": "id"}, "Leave out --time"),
        ({"occasion": ["a=q*_1", "b=q*_2"], "id": "arm"}, r"row 3 \(occasion a\): the same person"),
    ],
)
def test_bad_occasions_are_refused(settings, message):
    with pytest.raises(itemlens.InputError, match=message):
        itemlens.check(trial().pivot("wave", index=["id", "arm"]), **settings)


def test_real_panels_count_their_people(shared):
    real = shared / "data/real"
    years = {str(year): f"*.{year}" for year in range(1996, 2001)}
    result = itemlens.analyze(real / "sdowave.csv", occasion=years, method="latent:curves=plain", invariance="never")
    assert repr(result).startswith("612 people, 4 items")
    assert result.tables["change"].height == 4
    pupils = itemlens.check(real / "learning_to_learn.csv", group="track", occasion={"6": "*_6", "9": "*_9"})
    assert (pupils.people, len(pupils.items)) == (782, 41)
    with pytest.raises(itemlens.InputError, match=r"line 1812: the same person .* after sai.csv, line 1811"):
        itemlens.check(real / "sai.csv", id="study*id", time="time")
    anxiety = pl.read_csv(real / "sai.csv").with_row_index().filter(pl.col("index") != 1810).drop("index")
    answered = anxiety.filter(pl.any_horizontal(pl.exclude("study", "time", "id").is_not_null()))
    people = answered.drop_nulls("id").n_unique(["study", "id"]) + answered["id"].null_count()
    assert itemlens.check(anxiety, id="study*id", time="time").people == people
