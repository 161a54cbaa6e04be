"""Values that pass for scores or measurements, and are codes."""

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from asking import ITEMS, as_pandas, asks, at_random, responses, same_scores, scale, with_cells
from helpers import close

import itemlens
from itemlens.io.names import Names


@pytest.mark.parametrize(
    ("categories", "lowest", "codes"),
    [(4, 1, [0]), (5, 1, [6]), (7, 1, [8, 9]), (3, 0, [-2, -1]), (5, 1, [-9, 7, 98, 99]), (2, 0, [6, 7, 9])],
)
def test_codes_beside_the_scale_or_each_other(categories, lowest, codes):
    data = scale(1000, 8, categories, lowest)
    where = at_random(data, 0.02)
    coded = with_cells(data, where, np.random.default_rng(3).choice(codes, where.shape))
    listed = ",".join(map(str, codes))
    offers = asks(coded, "--group g", "If it means no answer")
    assert list(offers)[:2] == [f"--missing {listed}", f"--not-administered {listed}"]
    same_scores(offers[f"--missing {listed}"], with_cells(data, where, None))
    same_scores(list(offers.values())[2], coded)


def test_people_who_gave_only_the_code_do_not_vouch_for_it():
    data = scale(2000, 10, 4, 1)
    where = at_random(data, 0.007)
    where[:8] = True
    assert asks(with_cells(data, where, 0), "--group g", '"0"')["--missing 0"].people == 1992


def test_a_code_in_some_items_is_a_score_in_others():
    data = scale(1000, 4).hstack(scale(1000, 10, 11).select("^q([5-9]|10)$"))
    where = at_random(data, 0.03) & (np.arange(10) < 4)
    offers = asks(with_cells(data, where, 9), "--group g", 'q1 has the value "9"')
    same_scores(offers["--missing q1:q4=9"], with_cells(data, where, None))


def test_zero_as_a_code_beside_binary_items():
    data = scale(1000, 4).hstack(scale(1000, 10, 5, 1).select("^q([5-9]|10)$"))
    where = at_random(data, 0.03) & (np.arange(10) >= 4)
    same_scores(
        asks(with_cells(data, where, 0), "--group g", '"0"')["--missing q5:q10=0"], with_cells(data, where, None)
    )


def test_dif_in_the_top_category_is_tested():
    data = scale(2000, 10, 5, 1)
    where = at_random(data, 0.25) & (np.arange(10) == 0) & (data["g"] == "M").to_numpy()[:, None]
    assert itemlens.analyze(with_cells(data, where, 5), group="g", method="mh").to_review == ["q1"]


@pytest.mark.parametrize("seed", range(20))
def test_three_point_items_whose_commonest_answer_is_an_end(seed):
    rng = np.random.default_rng(seed)
    feeling = rng.normal(size=(800, 1)) * rng.choice([-1, 1, 1], 6) + rng.logistic(size=(800, 6)) + 2
    answers = (feeling > 0).astype(int) + (feeling > 0.7) + seed % 3 - 1
    assert responses(pl.DataFrame(answers, orient="row")).people == 800


def test_no_real_scale_is_refused(shared):
    rng = np.random.default_rng(0)
    for file, items in pl.read_csv(shared / "data/real/scales.csv")["file", "items"].rows():
        data = pl.read_csv(shared / "data" / file, infer_schema_length=None)
        data = data.select(Names(data.columns, file).find([items], "items"))
        for people in (200, 1500):
            rows = rng.permutation(data.height)[:people]
            assert responses(data[rows], "--missing fractions").people > 0.9 * len(rows)


@pytest.mark.parametrize(
    ("codes", "offer"),
    [
        ({0: [0], 1: [11, 12], 2: [21, 22]}, "--recode 10:19=1 --recode 20:29=2"),
        ({0: [70, 79], 1: [10, 11], 2: [20]}, "--recode 10:19=1 --recode 20:29=2 --recode 70:79=0"),
        ({0: [1, 2], 1: [11], 2: [21]}, "--recode 10:19=1 --recode 20:29=2 --recode q7:q8=1:5=0"),
    ],
)
def test_two_digit_codes(codes, offer):
    data = scale(items=6).hstack(scale(categories=3).select("q7", "q8"))
    rng = np.random.default_rng(0)
    coded = data.with_columns(
        pl.Series(name, [rng.choice(codes[score]) for score in data[name]]) for name in ("q7", "q8")
    )
    same_scores(asks(coded, "--group g", "two-digit score code")[offer], data)


def test_right_and_wrong_as_10_and_79_with_omissions():
    data = scale()
    where = at_random(data, 0.03)
    coded = with_cells(data.with_columns(ITEMS.replace({1: 10, 0: 79})), where, 99)
    offers = asks(coded, "--group g", "two-digit")
    same_scores(offers["--recode 10:19=1 --recode 70:79=0 --missing 99"], with_cells(data, where, None))


def test_points_in_fives_are_no_codes():
    data = scale(categories=3).with_columns(ITEMS * 10)
    same_scores(responses(data, "--group g"), data)


def test_a_skewed_item_among_ratings_to_11_holds_no_codes():
    data = scale(categories=11, lowest=1).with_columns(
        pl.when(pl.col("q1") < 11).then(pl.col("q1").clip(1, 3)).otherwise(11).alias("q1")
    )
    same_scores(responses(data, "--group g"), data)


def test_recodings_apply_at_once():
    data = scale(categories=3)
    swapped = data.with_columns(pl.col("q1", "q2").replace({0: 2, 2: 0}))
    same_scores(responses(swapped, "--group g --recode q1:q2=0=2 --recode q1:q2=2=0"), data)


@pytest.mark.parametrize(
    ("values", "code"),
    [(range(1, 6), 99), (range(1, 6), 9), (range(18, 85), 99), (range(0, 12), -1), (range(30, 50), 0)],
)
def test_codes_in_a_quantity(values, code):
    quantity = np.resize(values, 600)
    quantity[:25] = code
    offers = asks(scale().with_columns(v=quantity), "--items q* --continuous v", f"v is {code} ")
    assert [own.people for own in offers.values()] == [575, 600]
    close(list(offers.values())[1].grouping.values, quantity)


def test_a_few_real_outliers_are_counted_and_not_quoted(tmp_path):
    ages = np.resize(np.arange(18, 25), 600)
    ages[:3] = 45, 45, 1283457
    result = itemlens.analyze(scale().with_columns(v=ages), "q*", continuous="v")
    assert "v: 3 values far from the rest" in " ".join(result.notes)
    result.save(tmp_path)
    for name in ("report.html", "run.json"):
        assert not any(text in (tmp_path / name).read_text() for text in ("1283457", "1.28346e", "1,283,457"))


def test_covariates_with_an_open_end_or_a_word():
    data = scale().with_columns(
        kids=np.resize(["0", "1", "2", "3+"], 600), grade=np.resize([*"K1234567"], 600), site=np.arange(600) % 3
    )
    covariates = responses(data, "--items q* --covariates kids,grade --categorical site").covariates
    close(covariates.values[:, 0], np.arange(600) % 4)
    assert covariates.sources == ("kids", *["grade"] * 7, "site", "site")
    slip = data.with_columns(data["kids"].clone().scatter(5, "l"))
    assert list(asks(slip, "--items q* --covariates kids", 'kids is "l"')) == ["--missing kids=l", "--categorical kids"]


WORDS = {1: "Never", 2: "Rarely", 3: "Often", 4: "Always", 8: "Refused"}
RATINGS = scale(categories=4, lowest=1)
REFUSED = at_random(RATINGS, 0.02)


def test_a_label_says_that_a_code_is_no_answer(tmp_path):
    data = with_cells(RATINGS, REFUSED, 8).with_columns(g=np.resize([1, 2, 1, 2, 9], 600))
    labels = dict.fromkeys(data.select(ITEMS).columns, WORDS) | {"g": {1: "Male", 2: "Female", 9: "Refused"}}
    pyreadstat.write_sav(
        as_pandas(data), tmp_path / "data.sav", variable_value_labels=labels, column_labels={"q1": "I felt sad"}
    )
    read = responses(tmp_path / "data.sav", "--group g")
    same_scores(read, with_cells(RATINGS, REFUSED, None).filter(data["g"] < 9))
    assert read.item_texts == {"q1": "I felt sad"}
    assert "Refused" in responses(tmp_path / "data.sav", "--group g --keep-na").grouping.labels
    assert responses(tmp_path / "data.sav", "--group g --levels 1,2,3,4,8").worth.max() == 8


def test_dont_know_as_a_midpoint(tmp_path):
    data = scale(categories=3, lowest=1)
    labels = dict.fromkeys(data.select(ITEMS).columns, {1: "Against", 2: "Don't know", 3: "For"})  # noqa: RUF024
    pyreadstat.write_sav(as_pandas(data), tmp_path / "data.sav", variable_value_labels=labels)
    same_scores(responses(tmp_path / "data.sav", "--group g"), data)


def test_stata_through_pandas_is_read_as_by_path(tmp_path):
    data = with_cells(RATINGS, REFUSED, 8).with_columns(age=np.resize([18, 19, 20, 22, 30, 45, 60, 80, 999], 600))
    labels = dict.fromkeys(data.select(ITEMS).columns, WORDS) | {"age": {80: "80 or older", 999: "Refused"}}
    pyreadstat.write_dta(as_pandas(data), tmp_path / "data.dta", variable_value_labels=labels)
    by_path, by_frame = (
        responses(own, "--items q* --continuous age")
        for own in (tmp_path / "data.dta", pd.read_stata(tmp_path / "data.dta"))
    )
    close(by_path.grouping.values, data.filter(pl.col("age") < 999)["age"])
    close(by_frame.grouping.values, by_path.grouping.values)
    close(by_frame.answers.as_floats(), by_path.answers.as_floats())
