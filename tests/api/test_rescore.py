"""Rescoring: totals against a recount, and every way in which the decisions or the data can be wrong."""

import pickle
from functools import cache

import numpy as np
import polars as pl
import pytest
from helpers import close, command, contents, simulated, unfair_items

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
    assert "2 items under review with no decision" in " ".join(rescored.notes)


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
    decisions.write_text(f"\ufeffitem,variable,decision,comment\n{unfair[0]},group,remove,why\n{unfair[1]},group,,\n")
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
