"""Suggestions, and the way from an error's words to a field and its buttons."""

import polars as pl
import pytest
from helpers import small

import itemlens
from itemlens.app import tasks
from itemlens.app.forms import keywords
from itemlens.app.problems import Problem
from itemlens.app.store import safe_name
from itemlens.io.names import typed


def test_items_are_told_from_background_columns(tmp_path):
    rows = pl.int_range(pl.len())
    small().data.drop("group").with_columns(
        pupil_id=rows, migrant=rows % 2, sex=rows // 2 % 2, age=18 + rows % 50, weight=1 + rows / 600
    ).write_csv(tmp_path / "a.csv")
    outline = tasks.outline(str(tmp_path / "a.csv"), {})
    assert outline.suggested == {"items": list(small().settings["items"]), "group": ["sex"], "id": ["pupil_id"]}
    assert outline.possible == {"weight": ["weight"]}
    assert [column.name for column in outline.columns if column.is_quantity] == ["pupil_id", "age", "weight"]


@pytest.mark.parametrize(
    ("file", "first", "last", "group"),
    [
        ("msatb_raw.csv", "Item49", "Item2", "gender"),
        ("pisa_math.csv", "M192Q01", "M603Q02", "female"),
        ("timss_austria.csv", "M031346A", "M051507B", "sex"),
        ("real/mathexam14w.csv", "quad", "lagrange", "group"),
    ],
)
def test_suggestions_on_real_files(shared, file, first, last, group):
    outline = tasks.outline(str(shared / "data" / file), {})
    assert outline.suggested["items"] == outline.names[outline.names.index(first) : outline.names.index(last) + 1]
    assert outline.suggested["group"] == [group]


@pytest.mark.parametrize(
    ("change", "values", "field"),
    [
        (pl.when(pl.int_range(pl.len()) < 30).then(-9).otherwise("item1").alias("item1"), {}, "missing"),
        (pl.col("item1"), {"reference": ["group=focla"]}, "reference"),
        (pl.col("item1"), {"group": ["gruop"]}, "group"),
        (pl.int_range(pl.len()).alias("age"), {"group": ["age"]}, "continuous"),
    ],
)
def test_an_error_finds_its_field_and_its_first_remedy_works(change, values, field):
    data = small().data.with_columns(change)
    values = {"items": ["item*"], "group": ["group"]} | values
    with pytest.raises(itemlens.InputError) as raised:
        itemlens.check(data, **keywords(values, {}))
    problem = Problem.of(raised.value, values)
    assert problem.field == field
    assert itemlens.check(data, **keywords(problem.remedies[0].applied(values), {})).people == 600


@pytest.mark.parametrize("value", ["9", "1.5", "it's=a, b; c.", "-1,-2"])
def test_a_remedy_is_read_as_a_shell_would(value):
    message = f"Odd. If so, add {typed('--missing', value, 8)} --no-header; if not, add {typed('--levels', value)}."
    first, second = Problem.of(itemlens.InputError(message), {}).remedies
    assert first.applied({"missing": ["7"]}) == {"missing": ["7", value, "8"], "no_header": ["true"]}
    assert second.added == {"levels": [value]}


def test_a_placeholder_is_no_remedy():
    problem = Problem.of(itemlens.InputError("No grouping column is named. Add --group COLUMN."), {})
    assert (problem.field, problem.remedies) == ("group", [])


def test_what_a_form_sends_without_meaning_it_is_dropped():
    values = {"items": ["a", "b", "sex"], "group": ["sex"], "reference": ["sex=m", "site=1"]}
    wanted = {"items": ["a", "b"], "group": ["sex"], "reference": ["sex=m"]}
    assert keywords(values, {}, ["a", "b", "sex", "site"]) == wanted
    assert "items" not in keywords(values | {"occasion": ["before=a", "after=b"]}, {}, ["a", "b", "sex", "site"])


@pytest.mark.parametrize(
    ("uploaded", "name"),
    [("C:\\x\\é 1.csv", "é 1.csv"), ("..", "data"), ("~root", "root"), ("--out", "out"), ("NUL.csv", "_NUL.csv")],
)
def test_an_uploads_name_is_never_a_path(uploaded, name):
    assert safe_name(uploaded) == name
