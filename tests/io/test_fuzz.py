"""Our own parsers on arbitrary input: each case ends in a valid result or in one of our errors."""

import os
from contextlib import contextmanager
from dataclasses import fields

import polars as pl
import pytest
from helpers import simulated
from hypothesis import given, settings
from hypothesis import strategies as st

import itemlens
from itemlens.io.names import Names
from itemlens.methods import REGISTRY, parse_method
from itemlens.settings import Settings
from itemlens.simulation.designs import DESIGNS
from itemlens.study.plan import read_plan

fuzzing = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "150")))
DATA = simulated(people=40, items=3).data.with_columns(w=pl.int_range(40) % 7, x=pl.int_range(40) / 3)


ACCEPTED = []


@contextmanager
def valid_or_refused():
    try:
        yield
        ACCEPTED.append(True)
    except itemlens.InputError:
        return


@pytest.fixture(autouse=True)
def some_case_is_accepted():
    """Or a parser that refused everything would pass."""
    ACCEPTED.clear()
    yield
    assert ACCEPTED


def pieces(*words, most=6):
    return st.lists(st.sampled_from(words) | st.text(max_size=2), max_size=most).map("".join)


SPECS = pieces("item", "item1", "item3", "group", "w", "x", "*", "?", ":", ",", "[", "]", "=", " ", "-", "1", "pooled")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.floats() | SPECS,
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)


@fuzzing
@given(SPECS)
def test_item_specs(spec):
    with valid_or_refused():
        found = Names(DATA.columns, "the data").find([spec], "--items")
        assert len(set(found)) == len(found)
        assert set(found) <= set(DATA.columns)


@fuzzing
@given(
    st.sampled_from(list(REGISTRY)),
    pieces(":", "=", ",", "trees", "k", "link", "level", "estimator", "1e9", "nan", "50", "true"),
)
def test_method_options(name, options):
    with valid_or_refused():
        method = parse_method(name + options)
        assert parse_method(method.spec()) == method


@fuzzing
@given(st.dictionaries(st.sampled_from([field.name for field in fields(Settings)]), VALUES, max_size=3))
def test_settings(chosen):
    with valid_or_refused():
        assert itemlens.analyze(DATA, **{"items": "item*", "group": "group", "method": "mh"} | chosen).table.height


@fuzzing
@given(
    pieces("item", "key", ",", ";", "\n", "item1", "item2", "item3", "0", "1", "|", "scored", '"', most=20),
    st.booleans(),
)
def test_keys(tmp_path_factory, text, has_start):
    key = tmp_path_factory.getbasetemp() / "key.csv"
    key.write_text("item,key\nitem1,1\nitem2,0\n" * has_start + text)
    with valid_or_refused():
        assert itemlens.check(DATA, "item*", key=key).people == 40


SCENARIO_KEYS = sorted(
    {field.name for design in DESIGNS.values() for field in fields(design)} | {"design", "analysis", "name"}
)
TABLES = st.dictionaries(st.sampled_from([*SCENARIO_KEYS, "method", "label", "replicates"]), VALUES, max_size=3)


@fuzzing
@given(
    st.dictionaries(
        st.sampled_from(["grid", "analysis", "seed", "summarise_by"]), TABLES | st.lists(TABLES, max_size=2) | VALUES
    )
)
def test_study_files(study):
    with valid_or_refused():
        assert read_plan(study).identity()["cells"]


@fuzzing
@given(
    st.lists(
        st.tuples(
            st.integers(0, 400), st.integers(0, 9), pieces(",", ";", "\n", '"', "\r", " ", "\t", "NA", "9", "\0")
        ),
        max_size=4,
    )
)
def test_table_layout(tmp_path_factory, edits):
    text, file = DATA.drop("x").write_csv(), tmp_path_factory.getbasetemp() / "layout.csv"
    for position, removed, added in edits:
        text = text[:position] + added + text[position + removed :]
    file.write_bytes(text.encode())
    with valid_or_refused():
        assert 0 < itemlens.check(file, "item*", "group").people <= text.count("\n") + text.count("\r") + 1


RATINGS = simulated(people=60, items=4, model="graded", missing=0.1).data.with_columns(id=pl.int_range(60) // 2)
CODES = pieces("item1", "item*", "id", "0", "1", "4", "-1", "0.5", ":", ",", "=", "|", "!", "blank", "fractions", "/")


@fuzzing
@given(
    st.dictionaries(
        st.sampled_from(
            ["missing", "not_administered", "not_reached_code", "recode", "levels", "reverse", "split", "id"]
        ),
        CODES,
        max_size=3,
    )
)
def test_codes_and_levels(chosen):
    with valid_or_refused():
        assert 0 < itemlens.check(RATINGS, "item*", "group", **chosen).people <= 60


@fuzzing
@given(pieces("q=1-4/1", "g=5", "id", "=", "-", "/", ",", "0", "2", "9"), st.integers(0, 45))
def test_fixed_width_layouts(tmp_path_factory, layout, skipped):
    file = tmp_path_factory.getbasetemp() / "scan.dat"
    file.write_text("".join(f"{number:05b}\n" for number in range(32)))
    with valid_or_refused():
        assert itemlens.check(file, layout=layout, skip_rows=skipped).people <= 32 - skipped
