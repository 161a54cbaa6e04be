"""Small faults in a file that would each, unseen, turn into large DIF."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import analyzed, close, row_of, rows_of, simulated, small

import itemlens

RATINGS = simulated(people=1000, items=10, model="graded", lowest_slope=1.3)
ITEMS = pl.col("^item.*$")


def changed(data, name, rows, value):
    return data.with_columns(data[name].clone().scatter(rows, value))


def scored_wrong(sample, data, **settings):
    notes = itemlens.check(data, **sample.settings | settings, key=dict.fromkeys(sample.settings["items"], "1")).notes
    counts = re.findall(r"([0-9,]+) answers? [a-z ]+, and scored wrong", " ".join(notes))
    return sum(int(count.replace(",", "")) for count in counts)


@pytest.mark.parametrize("booklet", ["booklet", None])
def test_stray_answers_do_not_put_an_item_in_a_booklet(booklet):
    sample = simulated(people=900, items=12, booklets=4)
    outside = sample.data["item01"].is_null().arg_true()[0]
    assert scored_wrong(sample, changed(sample.data, "item01", outside, 0), booklet=booklet) == 0
    with_key_row = pl.concat([sample.data.head(1).with_columns(ITEMS.fill_null(1)), sample.data])
    assert scored_wrong(sample, with_key_row, booklet=booklet) == 0


def test_a_short_form_inside_a_long_one_is_not_omission():
    sample = simulated(people=400, items=12)
    assert (
        scored_wrong(
            sample,
            sample.data.with_columns(pl.when(pl.int_range(400) % 3 > 0).then(pl.col("^item0[2-6]$")).name.keep()),
        )
        == 0
    )


def test_heavy_omission_in_one_form_is_still_omission():
    sample = simulated(people=3000, items=12, missing=0.25)
    assert scored_wrong(sample, sample.data) == sum(sample.data.null_count().row(0))


@pytest.mark.parametrize("groups", [["group", "country"], ["country", "group"]])
def test_item_that_a_group_of_any_variable_never_got(groups):
    data = (
        small()
        .data.with_columns(country=pl.int_range(600) % 3)
        .with_columns(pl.when(pl.col("country") > 0).then("item5"))
    )
    assert scored_wrong(small(), data, group=groups) == 0


@pytest.mark.parametrize("role", ["continuous", "ability", "covariates"])
@pytest.mark.parametrize("code", [999, -9])
def test_codes_in_a_quantity(role, code):
    data = changed(small().data.with_columns(age=pl.int_range(600) % 60 + 18), "age", [3, 4], code)
    with pytest.raises(itemlens.InputError, match=f"row 4: age is {code} .* --missing age={code}"):
        itemlens.check(data, **small().settings, **{role: "age"})
    assert itemlens.check(data, **small().settings, **{role: "age"}, missing=f"age={code}").people >= 598


def test_a_lone_outlier_does_not_set_the_slope():
    sample = simulated(people=800, items=6, groups=0, dif_items=1)
    top = sample.data["quantity"].arg_max()
    result = analyzed(sample, changed(sample.data, "quantity", top, 1234.5))
    close(result.table["effect"], analyzed(sample).table["effect"], 0.05)
    assert "1 value far from the rest" in " ".join(result.notes)
    assert "1234" not in " ".join(result.notes)


@pytest.mark.parametrize(
    ("sample", "offset", "code"), [(small(), 0, 3), (RATINGS, 1, 0), (RATINGS, 1, 6), (RATINGS, -2, 9)]
)
@pytest.mark.parametrize("everywhere", [False, True])
def test_codes_close_to_the_scale(sample, offset, code, everywhere):
    data, rng = sample.data.with_columns(ITEMS + offset), np.random.default_rng(0)
    for name in sample.settings["items"][: None if everywhere else 1]:
        data = changed(data, name, rng.choice(data.height, data.height // 8, replace=False), code)
    with pytest.raises(itemlens.InputError, match=f'has the value "{code}" .* --missing {code}'):
        itemlens.check(data, **sample.settings)


def test_reversing_an_item_with_an_unused_end():
    data = RATINGS.data.with_columns(pl.col("item05").clip(1, 4))
    flipped = analyzed(RATINGS, data.with_columns(item05=4 - pl.col("item05")), reverse="item05", cut_score=20)
    assert flipped.impact.equals(analyzed(RATINGS, data, cut_score=20).impact)


def test_half_the_items_are_reverse_worded():
    result = analyzed(RATINGS, RATINGS.data.with_columns((4 - pl.col("^item0[2468]$|^item10$")).name.keep()))
    assert "not flipped: item02, item04, item06, item08, item10." in " ".join(result.notes)
    close(rows_of(result)["effect"].abs(), rows_of(analyzed(RATINGS))["effect"].abs(), 0.01)


def test_a_dominant_weight_leaves_too_few_people():
    table = analyzed(small(), changed(small().data.with_columns(w=1.0), "w", 0, 150.0), weight="w").table
    assert set(table["decision"]) == {"inconclusive"}
    assert table["note"].str.contains("a few weights are so large").all()


def test_empty_cell_keeps_the_right_sign():
    data = small().data.head(320).with_columns(item1=~pl.int_range(320).is_in([5, 50, 100]))
    assert row_of(analyzed(small(), data, method="mh"), "item1")["higher_for"] == "focal"


def test_nothing_is_shown_about_a_group_of_one(tmp_path):
    result = analyzed(small(), changed(small().data, "group", 0, "alone"), method="latent,mh,irt-wald", cut_score=4)
    result.save(tmp_path)
    rows = result.table.filter(focal="alone")
    assert set(rows["decision"]) <= {"inconclusive", "not testable"}
    assert rows["effect", "p", "higher_for"].null_count().row(0) == (24, 24, 24)
    assert result.impact.filter(focal="alone")["gap_with_flagged", "pass_rate_focal"].row(0) == (None, None)
    for name in result.tables.keys() - {"items", "impact", "anchor_rounds"}:
        own = result.tables[name].filter(pl.any_horizontal(False, pl.col(pl.String) == "alone"))
        assert np.isnan(own.select(pl.col(pl.Float64)).to_numpy()).all(), name
    assert result.tables["groups"].filter(group="alone").height == 1


def test_ordered_pandas_categories():
    words = ["never", "rarely", "sometimes", "often", "always"]
    columns = {
        name: pd.Categorical.from_codes(RATINGS.data[name].to_numpy(), words, ordered=True)
        for name in RATINGS.settings["items"]
    }
    frame = pd.DataFrame(columns | {"group": RATINGS.data["group"].to_numpy()})
    close(analyzed(RATINGS, frame, method="mh").table["effect"], analyzed(RATINGS, method="mh").table["effect"])


def test_simulate_replaces_only_its_own_untouched_files(tmp_path):
    data, truth = small().save(tmp_path / "data.csv")
    small().save(data)
    for path in (data, truth):
        before = path.read_bytes()
        path.write_text("mine")
        with pytest.raises(itemlens.InputError, match=f"{path.name} exists"):
            small().save(data)
        path.write_bytes(before)


@pytest.mark.parametrize("seed", range(10))
def test_the_true_ends_of_steep_items_are_not_taken_for_codes(seed):
    sample = simulated(seed, people=20_000, items=5, model="gpcm", lowest_slope=3, highest_slope=4, gap=1)
    assert itemlens.check(sample.data, **sample.settings).people == 20_000


def ratings(people, scales=1, reversed_share=0.5, agreeing=0.0, fondness=0.0):
    """Ten ratings from 1 to 5 for each scale, from people with a habit of agreeing, or a fondness for the ends."""
    rng, items = np.random.default_rng(0), 10 * scales
    slopes = rng.uniform(1, 2, items) * np.where(np.arange(items) % 10 < 10 * reversed_share, -1, 1)
    feeling = rng.normal(size=(people, scales)).repeat(10, axis=1) * slopes + rng.logistic(size=(people, items))
    feeling += agreeing * rng.normal(size=(people, 1)) + 0.5 * rng.normal(size=items)
    cuts = np.exp(fondness * rng.normal(size=(people, 1, 1))) * np.array([-2.2, -0.7, 0.7, 2.2])
    return 1 + (feeling[..., None] > cuts).sum(axis=-1)


@pytest.mark.parametrize(
    "habits",
    [{"agreeing": 0.6}, {"agreeing": 1}, {"fondness": 0.6, "reversed_share": 0}, {"fondness": 0.4, "scales": 4}],
)
def test_habits_of_answering_are_not_taken_for_codes(habits):
    assert itemlens.check(pl.DataFrame(ratings(30_000, **habits), orient="row")).people == 30_000


def test_a_code_is_found_among_reverse_worded_items():
    answers = ratings(2000, agreeing=0.6)
    answers[np.random.default_rng(1).random(answers.shape) < 0.05] = 6
    with pytest.raises(itemlens.InputError, match='has the value "6"'):
        itemlens.check(pl.DataFrame(answers, orient="row"))
