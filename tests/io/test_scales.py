"""Scores stay in the user's own points, whatever form the answers have."""

import numpy as np
import polars as pl
import pytest
from asking import ITEMS, asks, at_random, notes, responses, same_scores, scale, scores, with_cells
from helpers import close

import itemlens

RATINGS = scale(categories=5)
BINARY = scale()


def pass_rates(data, cut, **settings):
    impact = itemlens.analyze(data, "q*", "g", reference="F", method="mh", cut_score=cut, **settings).impact
    return impact["pass_rate_reference", "pass_rate_focal", "total_points"].row(0)


def counted_rates(data, cut):
    passed = data.select(pl.sum_horizontal(ITEMS) >= cut).to_series()
    return [passed.filter(data["g"] == group).mean() for group in "FM"]


@pytest.mark.parametrize("levels", ["0,0.5,1,1.5,2", None])
def test_half_marks(levels):
    data = BINARY.with_columns(RATINGS.select(pl.col("q7", "q8") / 2))
    close(pass_rates(data, 5.5, levels=levels), [*counted_rates(data, 5.5), 10], 1e-12)


def test_thirds_of_a_mark_add_up():
    thirds = scale(categories=4)
    close(
        responses(thirds.with_columns((ITEMS / 3).round(2)), "--group g").totals(),
        thirds.select(pl.sum_horizontal(ITEMS) / 3).to_series(),
        1e-6,
    )


def test_items_on_a_shorter_scale_are_reversed_within_it():
    data = scale(categories=5, lowest=1).with_columns(scale(categories=3, lowest=1).select("q6", "q7", "q8"))
    flipped = data.with_columns((4 - pl.col("q6", "q7", "q8")).name.keep())
    close(pass_rates(flipped, 22, reverse="q6:q8")[:2], counted_rates(data, 22), 1e-12)
    assert "5 items coded from 1 to 5; 3 items coded from 1 to 3." in responses(flipped, "--group g").notes


def test_levels_for_each_item_set_the_ends_of_a_reversal():
    data = scale(categories=3, lowest=1)
    same_scores(
        responses(data, "--group g --reverse q1,q2 --levels q1=1:5"),
        data.with_columns(q1=6 - pl.col("q1"), q2=4 - pl.col("q2")),
    )


def worded(data, words, columns=ITEMS):
    return data.with_columns(columns.replace_strict(dict(enumerate(words))))


FREQUENCY = ["Never", "Rarely", "Sometimes", "Mostly", "Always"]
WITH_COMMAS = ["No, never", "Yes, rarely", "Yes, sometimes", "Yes, often", "Yes, always"]
UNUSUAL = ["Calm, quiet", "Uneasy", "Worried, tense", "Afraid", "Frantic"]


@pytest.mark.parametrize(
    ("words", "flags"),
    [
        ([f"{number} - {word}" for number, word in enumerate(FREQUENCY)], ""),
        ([f"{word} ({number})" for number, word in enumerate(UNUSUAL)], ""),
        (["0 = Not at all", "1", "2", "3", "4 = Very much"], ""),
        (WITH_COMMAS, ""),
        (WITH_COMMAS, f"--levels '{', '.join(WITH_COMMAS)}'"),
        (UNUSUAL, f"--levels '{','.join(UNUSUAL)}'"),
        (UNUSUAL, " ".join(f"--levels '{word}'" for word in UNUSUAL)),
    ],
)
def test_answers_in_words(words, flags):
    same_scores(responses(worded(RATINGS, words), f"--group g {flags}"), RATINGS)


def test_unknown_words_are_offered_in_the_order_of_the_trait():
    (read,) = asks(worded(RATINGS, UNUSUAL), "--group g", "not a score").values()
    assert abs(np.corrcoef(scores(read).ravel(), RATINGS.select(ITEMS).to_numpy().ravel())[0, 1]) == pytest.approx(1)


@pytest.mark.parametrize(
    "flags",
    ["", "--levels {0} --levels '{1}'", "--levels q1:q4={0} --levels 'q5:q8={1}'", "--levels 'q5:q8={1}'"],
)
def test_two_sets_of_words(flags):
    severity = ["None", "Mild", "Moderate", "Severe", "Very severe"]
    data = worded(worded(RATINGS, FREQUENCY, pl.col("^q[1-4]$")), severity, pl.col("^q[5-8]$"))
    same_scores(responses(data, "--group g " + flags.format(",".join(FREQUENCY), ",".join(severity))), RATINGS)


@pytest.mark.parametrize("words", ["NY", "FT", ["Unchecked", "Checked"]])
def test_two_opposite_words(words):
    same_scores(responses(worded(BINARY, words), "--group g"), BINARY)


def test_imputed_cells_get_one_remedy():
    where = at_random(RATINGS, 0.01)
    imputed = with_cells(RATINGS, where, np.random.default_rng(0).uniform(0.1, 0.9, where.shape).round(2) + 2)
    offers = asks(imputed, "--group g", f"The test has {where.sum()} such cells")
    same_scores(offers["--missing fractions"], with_cells(RATINGS, where, None))


def test_zero_from_a_sas_transport_file():
    data = RATINGS.with_columns(ITEMS.cast(float).replace({0: 5.397605346934028e-79}))
    same_scores(responses(data, "--group g"), RATINGS)


@pytest.mark.parametrize("decimals", [0, 1])
def test_ratings_from_0_to_100(decimals):
    data = scale(categories=1001).with_columns((ITEMS / 10).round(decimals))
    read = responses(data, "--group g")
    assert "binned to the nearest 10" in notes(read)
    close(scores(read), data.select(ITEMS), 5.5)
    assert read.answers.categories.max() == 11
    close(read.totals(), data.select(pl.sum_horizontal(ITEMS)).to_series(), 4 * decimals)
    assert list(asks(with_cells(data, at_random(data, 0.01), -99), "--group g", '"-99"')) == ["--missing -99"]


def test_an_age_among_the_items_is_no_slider():
    offers = asks(RATINGS.with_columns(age=np.arange(600) % 60 + 18), "--group g", '"age" looks like')
    same_scores(offers["--items '!age'"], RATINGS)


@pytest.mark.parametrize(
    ("key", "right", "wrong"),
    [
        ("1234567", ["1234567", "1234567.0"], ["1234568", "12"]),
        ("bad", ["bad", "BAD"], ["dab", "cab", "bed"]),
        ("BCAD", ["BCAD", "B,C,A,D"], ["ABCD", "DCBA"]),
        ("ABCD", ["ABCD"], ["BACD", "DCBA"]),
        ("BD", ["BD", "d, b"], ["B", "ABD", "AC"]),
    ],
)
def test_only_sets_of_letters_are_right_in_any_order(key, right, wrong):
    answers = np.where(BINARY["q1"] == 1, np.resize(right, 600), np.resize(wrong, 600))
    read = responses(
        BINARY.with_columns(q1=answers), "--group g", key={f"q{n}": "scored" for n in range(2, 9)} | {"q1": key}
    )
    same_scores(read, BINARY)
    assert ("in any order: q1" in notes(read)) == (key == "BD")


def test_one_table_about_items():
    data = worded(RATINGS.with_columns(q2=4 - pl.col("q2")), [*"vwxyz"], pl.col("q3")).with_columns(
        q4=pl.Series(np.where(BINARY["q4"], "B", "A")), age=30
    )
    info = pl.DataFrame(
        {
            "item": ["q1", "q2", "q3", "q4"],
            "key": [None, None, None, "B"],
            "reverse": ["no", "yes", None, None],
            "levels": [None, None, "v,w,x,y,z", None],
            "factor": ["A", "A;B", "B", "B"],
            "text": ["First", None, None, None],
        }
    )
    read = responses(data, "--group g", item_info=info)
    same_scores(read, RATINGS.select("q1", "q2", "q3").hstack(BINARY.select("q4")))
    assert read.loads.tolist() == [[True, False], [True, True], [False, True], [False, True]]
    assert read.item_texts == {"q1": "First"}
