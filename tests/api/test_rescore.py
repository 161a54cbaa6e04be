"""Rescoring: totals against a recount, and every way in which the decisions or the data can be wrong."""

import hashlib
import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import ORACLES, close, command, contents, simulated, unfair_items

import itemlens


@cache
def exam():
    sample = simulated(people=3000, items=20, dif_items=4, dif=0.9, gap=0.0)
    return sample.data, unfair_items(sample)


@cache
def review():
    return itemlens.analyze(exam()[0], "item*", "group", method="mh", cut_score=10)


def test_totals_equal_a_recount_and_the_new_cut_keeps_the_pass_rate():
    data, unfair = exam()
    rescored = review().rescore(dict.fromkeys(unfair, "remove"))
    scores = rescored.scores
    items = data.select("^item.*$")
    assert scores["total_before"].to_list() == items.sum_horizontal().to_list()
    assert scores["total_after"].to_list() == items.drop(unfair).sum_horizontal().to_list()
    assert scores["passed_before"].equals(scores["total_before"] >= 10)
    assert scores["passed_after"].equals(scores["total_after"] >= rescored.cut_scores["everyone"])
    misses = [abs((scores["total_after"] >= cut).mean() - scores["passed_before"].mean()) for cut in range(17)]
    assert rescored.cut_scores == {"everyone": np.argmin(misses)}
    for row in rescored.changes.iter_rows(named=True):
        own = scores.filter(group=row["group"])
        assert row["fail_to_pass"] == own.filter(passed_before=False, passed_after=True).height
        assert row["pass_to_fail"] == own.filter(passed_before=True, passed_after=False).height
    assert scores.filter(pl.col("ability_after").is_null()).is_empty()
    assert rescored.remaining.select("to_review_before", "to_review_after").row(0) == (4, 0)


def test_keeping_and_revising_change_nothing():
    unfair = exam()[1]
    rescored = review().rescore({unfair[0]: "keep", unfair[1]: "Revise"})
    for name in ("total", "passed", "ability"):
        assert rescored.scores[f"{name}_before"].equals(rescored.scores[f"{name}_after"])
    close(rescored.conversion["total_equated"], range(21), atol=1e-6)
    assert rescored.remaining["to_review_after"].to_list() == [4]
    assert "for want of a decision, though under review" in " ".join(rescored.notes)


def test_the_same_answers_get_the_same_ability_unless_an_item_is_split():
    data, unfair = exam()
    twins = pl.concat(
        [data, data.head(50).with_columns(group=pl.lit("focal")), data.head(50).with_columns(group=pl.lit("reference"))]
    )
    result = itemlens.analyze(twins, "item*", "group", method="mh")
    removed = result.rescore(dict.fromkeys(unfair, "remove"))
    close(removed.scores["ability_after"][-50:], removed.scores["ability_after"][-100:-50], atol=1e-9)
    assert "by their group" not in repr(removed)
    split = result.rescore(dict.fromkeys(unfair, "split"))
    assert (split.scores["ability_after"][-100:-50] > split.scores["ability_after"][-50:]).all()
    assert "Splitting scores people by their group" in repr(split)


@pytest.mark.parametrize(("reference", "moved"), [(None, (41, 0)), ("1", (41, 0)), ("2", (0, 44))])
def test_the_exam_in_two_batches(shared, reference, moved):
    """41 students of batch 2 have a total of 6, and 44 of batch 1 a total of 7."""
    file = shared / "data/real/mathexam14w.csv"
    result = itemlens.analyze(file, "quad:lagrange", "group", reference=reference, cut_score=7, method="mh")
    changes = result.rescore(dict.fromkeys(["quad", "payflow", "planning"], "split")).changes
    assert changes.select("fail_to_pass", "pass_to_fail").sum().row(0) == moved


@pytest.mark.parametrize(
    ("decisions", "message"),
    [
        ({"item99": "remove"}, r'row 1: the analysis has no item "item99"'),
        ({"item01": "delete"}, r'the decision is "delete". Choose from keep, revise, remove, split'),
        (pl.DataFrame({"item": ["item01"] * 2, "decision": ["keep", "split"]}), "row 2.*an earlier row says keep"),
        (pl.DataFrame({"item": ["item01"], "variable": ["sex"], "decision": ["split"]}), 'no grouping variable "sex"'),
        (pl.DataFrame({"item": ["item01"], "verdict": ["keep"]}), 'no column "decision"'),
        (pl.DataFrame({"item": ["item01"], "decision": ["keep"], "data": ["may.csv 0123456789ab"]}), "on other data"),
        ({f"item{k:02}": "remove" for k in range(1, 21)}, "Every item is removed"),
        ({f"item{k:02}": "split" for k in range(1, 21)}, "nothing to put the groups on one scale"),
    ],
)
def test_bad_decisions_get_a_clear_error(decisions, message):
    with pytest.raises(itemlens.InputError, match=message):
        review().rescore(decisions)


def test_a_result_that_lost_its_frame_asks_for_it_and_checks_it():
    data, unfair = exam()
    decisions = {unfair[0]: "remove"}
    loaded = pickle.loads(pickle.dumps(review()))
    with pytest.raises(itemlens.InputError, match="Give them as data="):
        loaded.rescore(decisions)
    assert loaded.rescore(decisions, data=data).scores.equals(review().rescore(decisions).scores)
    for changed in (data.reverse(), data.with_columns(item01=1 - pl.col("item01"))):
        with pytest.raises(itemlens.InputError, match="not those that were analysed"):
            loaded.rescore(decisions, data=changed)


def test_the_command_from_a_saved_folder(tmp_path, capsys):
    data, unfair = exam()
    file = tmp_path / "exam.csv"
    data.write_csv(file)
    itemlens.analyze(file, "item*", "group", method="mh", cut_score=10).save(tmp_path / "review")
    decisions = tmp_path / "decisions.csv"
    mark = f"exam.csv {hashlib.sha256(file.read_bytes()).hexdigest()[:12]}"
    rows = [
        "\ufeffitem,variable,decision,reasons,data",
        f"{unfair[0]},group,remove,why,{mark}",
        f"{unfair[1]},group,,,",
    ]
    decisions.write_text("\r\n".join(rows))
    arguments = ["rescore", tmp_path / "review", "--decisions", decisions, "--out"]
    status, printed = command(capsys, *arguments, tmp_path / "final")
    assert (status, f"3,000 people rescored after removing {unfair[0]}" in printed) == (0, True)
    assert itemlens.load(tmp_path / "final").tables["scores"].height == 3000
    assert (tmp_path / "final/report.html").read_text().count("<tr") < 40

    before = contents(tmp_path / "review")
    status, printed = command(capsys, *arguments, tmp_path / "review")
    assert (status, "holds the results of `itemlens analyze`" in printed) == (2, True)
    assert contents(tmp_path / "review") == before

    moved = file.rename(tmp_path / "moved.csv")
    assert "Say where it is with --data" in command(capsys, *arguments, tmp_path / "final")[1]
    assert command(capsys, *arguments, tmp_path / "final", "--data", moved)[0] == 0
    data.head(2999).write_csv(file)
    status, printed = command(capsys, *arguments, tmp_path / "other")
    assert (status, "has changed since" in printed, (tmp_path / "other").exists()) == (2, True, False)


def test_abilities_match_mirt():
    """Our mild priors make the difference."""
    expected = json.loads((ORACLES / "rescore.json").read_text())
    result = itemlens.analyze(ORACLES / "irt.csv", "b*,o*", "group", method="mh")
    scores = result.rescore({"b1": "split", "o1": "split", "b2": "remove"}).scores.head(100)
    for name, values in expected.items():
        close(scores[f"ability_{name}"], values, atol=0.005)


def test_someone_with_no_group_is_scored_under_their_id():
    data, unfair = exam()
    row = pl.int_range(pl.len())
    holed = data.with_columns(
        pl.when(row != 9).then(pl.col("^item.*$")).name.keep(),
        group=pl.when(row >= 3).then("group"),
        who="0" + row.cast(str),
    )
    result = itemlens.analyze(holed, "item*", "group", id="who", method="mh", cut_score=10)
    rescored = result.rescore({unfair[0]: "split"})
    assert rescored.scores["id"].to_list() == [f"0{number}" for number in range(3000) if number != 9]
    assert rescored.scores["total_after"][:3].to_list() == data.select("^item.*$").sum_horizontal()[:3].to_list()
    assert "3 people whose group is unknown" in " ".join(rescored.notes)
    assert "row 10 of the data" in " ".join(rescored.notes)
    with pytest.raises(itemlens.InputError, match="identifiers are not those"):
        result.rescore({unfair[0]: "split"}, data=holed.with_columns(pl.col("who").reverse()))


def test_items_split_by_a_label_and_by_a_quantity():
    rng = np.random.default_rng(3)
    ability, age = rng.normal(size=(2, 3000))
    girl = rng.integers(0, 2, 3000)
    logits = 1.3 * ability[:, None] + np.linspace(-1, 1, 12)
    logits[:, :2] -= 1.2 * girl[:, None]
    logits[:, 2:4] += 0.8 * age[:, None]
    right = (rng.logistic(size=logits.shape) < logits).astype(int)
    data = pl.DataFrame(right, [f"q{k}" for k in range(12)], orient="row").with_columns(girl=girl, age=age)
    result = itemlens.analyze(data, "q*", "girl", continuous="age", method="logistic", cut_score=6)
    with pytest.raises(itemlens.InputError, match="split by what"):
        result.rescore({"q0": "split"})
    decisions = pl.DataFrame({"item": ["q0", "q1", "q2", "q3"], "variable": ["girl", "girl", "age", "age"]})
    scores = result.rescore(decisions.with_columns(decision=pl.lit("split"))).scores
    design = np.column_stack([girl, age, ability, np.ones(3000)])
    for columns, unit in ((("ability_before", "ability_after"), 1), (("total_before", "total_equated"), 3)):
        before, after = np.linalg.lstsq(design, scores.select(columns).to_numpy() / unit)[0][:2].T
        assert (np.abs(before) > 0.07).all()
        assert (np.abs(after) < np.abs(before) / 2).all()


def test_adjusted_scores_remove_a_false_gap_and_follow_the_input():
    sample = simulated(people=20_000, items=20, dif_items=4, dif=0.9, gap=0.0)
    data = pd.DataFrame(sample.data.to_dict(as_series=False), index=np.arange(20_000)[::-1] * 2)
    data.loc[data.index[5], sample.settings["items"]] = np.nan
    scores = itemlens.analyze(data, "item*", "group", method="mh").scores()
    assert scores.index.equals(data.index)
    assert np.flatnonzero(scores["adjusted"].isna()).tolist() == [5]
    assert scores["scored_by_group"].sum() == 19_999
    gaps = scores[["ability", "adjusted"]].groupby(data["group"]).mean().diff().iloc[1]
    se = 2 / np.sqrt(20_000)
    assert gaps["ability"] > 6 * se
    assert abs(gaps["adjusted"]) < 2.5 * se


def test_rows_about_people_are_written_only_when_asked_for(tmp_path):
    data = exam()[0].with_columns(who="candidate" + pl.int_range(pl.len()).cast(str))
    result = itemlens.analyze(data, "item*", "group", id="who", method="mh", scores=True)
    assert result.tables["scores"]["id"].equals(data["who"])
    assert "Splitting scores people by their group" in repr(result)
    files = contents(result.save(tmp_path))
    assert [name for name, content in files.items() if b"candidate1" in content] == ["scores.csv"]
    assert b"How far the adjustment moves" in files["report.html"]
    assert b"candidate1" not in pickle.dumps(result)
    assert "scores" not in review().tables
    assert itemlens.load(tmp_path).scores(data=data).equals(result.scores())


def test_each_scale_is_scored_on_its_own_and_booklets_get_no_conversion():
    sample = simulated(people=900, items=16, factors=2, model="graded", booklets=3)
    rescored = itemlens.analyze(sample.data, **sample.settings, method="mh").rescore({"item01": "remove"})
    first, second = sample.settings["factors"]
    scores = rescored.scores
    assert scores[f"ability_before_{second}"].equals(scores[f"ability_after_{second}"])
    assert not scores[f"ability_before_{first}"].equals(scores[f"ability_after_{first}"])
    assert rescored.conversion.is_empty()
    assert "totals are not comparable" in " ".join(rescored.notes)


def test_where_every_item_differs_the_analysis_stands_without_adjusted_scores():
    data = simulated(people=2000, items=6, gap=1.5).data.with_columns(noise=pl.int_range(pl.len()) % 7)
    result = itemlens.analyze(data, "item*", "group", ability="noise", method="logistic", scores=True)
    assert result.scores().select("ability", "adjusted").null_count().row(0) == (0, 2000)
    assert "No adjusted score can be given" in result.notes[-1]


def test_an_item_that_drifted_from_its_bank_can_be_removed():
    items = exam()[0].select("^item.*$")
    result = itemlens.analyze(items, bank=itemlens.fit(items).parameters, cut_score=10, scores=True)
    assert result.scores()["adjusted"].equals(result.scores()["ability"])
    rescored = result.rescore({"item01": "remove"})
    assert rescored.scores["total_after"].to_list() == items.drop("item01").sum_horizontal().to_list()
    assert rescored.changes["people"].to_list() == [3000]
    with pytest.raises(itemlens.InputError, match="no groups were compared"):
        result.rescore({"item01": "split"})


def test_scores_over_time_are_free_of_response_shift_in_a_stacked_and_a_wide_file():
    rng = np.random.default_rng(1)
    ability = rng.normal(size=(1500, 1))
    shift = np.where(np.arange(12) < 3, 1.2, 0)
    names = [f"q{number}" for number in range(12)]
    pre, post = (
        pl.DataFrame((rng.logistic(size=(1500, 12)) < 1.5 * ability + own).astype(int), names, orient="row")
        for own in (np.linspace(-1, 1, 12), np.linspace(-1, 1, 12) + shift)
    )
    who = pl.int_range(pl.len())
    stacked = pl.concat([own.with_columns(who=who, wave=wave) for wave, own in enumerate((pre, post))])
    scores = itemlens.analyze(stacked, "q*", id="who", time="wave").scores()
    change = (scores.select("ability", "adjusted")[1500:] - scores.select("ability", "adjusted")[:1500]).mean()
    assert change["ability"].item() > 0.12
    assert abs(change["adjusted"].item()) < 0.05  # three standard errors

    wide = pre.rename(lambda name: f"{name}_pre").hstack(post.rename(lambda name: f"{name}_post"))
    wide = pd.DataFrame(wide.to_dict(as_series=False), index=np.arange(1500) + 7)
    side_by_side = itemlens.analyze(wide, occasion={"pre": "*_pre", "post": "*_post"}).scores()
    assert side_by_side.index.equals(wide.index)
    close(side_by_side["adjusted_post"], scores["adjusted"][1500:], atol=1e-3)
    close(side_by_side["ability_pre_se"], scores["ability_se"][:1500], atol=1e-3)


def test_joint_scores_split_an_item_only_by_the_variable_that_carries_its_dif():
    rng = np.random.default_rng(1)
    ability, age = rng.normal(size=(2, 2500))
    logits = 1.4 * ability[:, None] + np.linspace(-1, 1, 12) + np.outer(age, np.arange(12) < 2) * 0.9
    data = pl.DataFrame(
        (rng.logistic(size=logits.shape) < logits).astype(int), [f"q{k}" for k in range(12)], orient="row"
    )
    data = data.with_columns(age=age, partnered=age + rng.normal(size=2500) > 0)
    twin = data.head(1).with_columns(~pl.col("partnered"))
    scores = itemlens.analyze(pl.concat([data, twin]), "q*", "partnered", continuous="age", joint=True).scores()
    close(scores["adjusted"][0], scores["adjusted"][-1], atol=1e-9)
    before, after = (np.polyfit(age, scores[name][:-1].to_numpy() - ability, 1)[0] for name in ("ability", "adjusted"))
    assert before > 0.06
    assert abs(after) < 0.03  # three standard errors
