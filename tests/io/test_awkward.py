"""Each row of the table of awkward inputs in ../shared/data/README.md."""

import pytest
from helpers import command, row_of, rows_of

import itemlens


@pytest.fixture(params=["latent", "mh", "logistic"])
def run(shared, request):
    def run(name, **settings):
        return itemlens.analyze(
            shared / f"data/awkward/{name}.csv", group="g", reference="R", method=request.param, **settings
        )

    return run


def flagged(result):
    return result.table.filter("flagged")["item"].to_list()


def test_clean(run):
    assert flagged(run("clean")) == ["i3"]


@pytest.mark.parametrize(
    ("name", "note"), [("coded_1_2", "coded from 1"), ("label_case", '"f" (120)'), ("label_space", "120 labels")]
)
def test_same_as_clean_with_a_note(run, name, note):
    result = run(name)
    assert result.table.equals(run("clean").table)
    assert note in " ".join(result.notes)


def test_missing_answers_cause_no_flag(run):
    assert flagged(run("missing_in_focal_group")) == ["i3"]


@pytest.mark.parametrize(("name", "code"), [("code_9", 9), ("code_minus_9", -9)])
def test_missing_codes(run, shared, capsys, name, code):
    status, printed = command(capsys, "analyze", shared / f"data/awkward/{name}.csv", "--group", "g")
    assert status == 2
    assert f'i1 has the value "{code}" 30 times' in printed
    assert f"--missing {code}" in printed
    assert flagged(run(name, missing=code)) == ["i3"]


@pytest.mark.parametrize(("name", "reason"), [("all_correct", "same answer"), ("item_in_one_group", 'Nobody in "F"')])
def test_untestable_item_stays_out_of_the_matching(run, name, reason):
    result = run(name)
    assert row_of(result, "i5")["decision"] == "not testable"
    assert reason in row_of(result, "i5")["note"]
    assert result.table.filter(result.table["item"] != "i5").equals(run("clean", items="i1:i4,i6:i10").table)


@pytest.mark.parametrize("name", ["middle_category_absent", "top_category_absent"])
def test_absent_category_is_evidence(run, name):
    row = row_of(run(name), "i5")
    assert row["p"] is not None
    assert "Nobody in F chose" in row["note"]
    assert row["decision"] == "review" or row["method"] != "latent"


def test_missing_group(run):
    assert "120 people with no g left out." in run("group_missing").notes
    assert row_of(run("group_missing"), "i1")["n_focal"] == 180
    assert set(run("group_missing", keep_na=True).table["focal"]) == {"F", "NA", "(all)"}


def test_three_groups_are_never_pooled(run):
    sizes = rows_of(run("three_groups"), item="i3")["focal", "n_reference", "n_focal"].rows()
    assert sizes == [("F", 300, 180), ("G", 300, 120), ("(all)", 300, 300)]


def test_five_people_are_too_few(run):
    table = run("focal_group_of_5").table
    assert set(table["decision"]) == {"inconclusive"}
    assert table["note"].str.contains("Too few people").all()


def test_separation(run):
    result = run("separation")
    row = row_of(result, "i5")
    assert (row["decision"], row["higher_for"]) == ("review", "R")
    assert -100 < row["ci_low"] < row["ci_high"] < 0
    assert "bound" in row["note"]
    assert flagged(result) == ["i3", "i5"]


def test_reverse_keyed_item_is_named_and_not_flipped(run):
    result = run("reverse_keyed")
    assert "against the rest" in row_of(result, "i5")["note"]
    assert row_of(result, "i5")["effect"] != row_of(run("clean"), "i5")["effect"]
    assert run("reverse_keyed", reverse="i5").table.equals(run("clean").table)


@pytest.mark.parametrize(("name", "column"), [("id_column", '"id"'), ("duplicate_name", '"i5"')])
def test_bad_columns_are_named(shared, capsys, name, column):
    status, printed = command(capsys, "analyze", shared / f"data/awkward/{name}.csv", "--group", "g")
    assert status == 2
    assert column in printed


def test_copy_does_not_count_twice(run):
    result, numbers = run("duplicate_column"), ["effect", "p", "q"]
    assert "i5b is a copy of i5" in " ".join(result.notes)
    assert result.table.head(10)[numbers].equals(run("clean").table[numbers])
