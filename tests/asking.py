"""Simulated files, and a user who pastes the flags that an error offers."""

import re
import shlex

import numpy as np
import polars as pl
import pytest

import itemlens
from itemlens.cli.commands import cli
from itemlens.cli.flags import given
from itemlens.io.read import read
from itemlens.settings import Settings

ITEMS = pl.col("^q[0-9]+$")
_OFFER = re.compile(r"(?:add|use) ((?:--[a-z-]+ (?:'[^']*'|[^\s']*[^\s'.;,])(?: (?=--))?)+)")


def scale(people=600, items=8, categories=2, lowest=0, seed=0):
    """Graded answers q1, q2, ... of the groups F and M, with no DIF."""
    rng = np.random.default_rng(seed)
    feeling = 1.5 * rng.normal(size=(people, 1)) + rng.logistic(size=(people, items)) + np.linspace(-0.7, 0.7, items)
    cuts = np.linspace(-2.5, 2.5, categories + 1)[1:-1] * 1.3
    answers = lowest + (feeling[..., None] > cuts).sum(axis=-1)
    data = pl.DataFrame(answers, [f"q{item + 1}" for item in range(items)], orient="row")
    return data.with_columns(g=pl.Series(np.resize(["F", "M"], people)))


def lettered(data):
    """Binary scores as options, and their key."""
    rng = np.random.default_rng(1)
    key = {name: "ABCD"[position % 4] for position, name in enumerate(data.select(ITEMS).columns)}
    columns = {}
    for name, right in key.items():
        wrong = pl.Series(rng.choice([option for option in "ABCD" if option != right], data.height))
        columns[name] = pl.when(pl.col(name) == 1).then(pl.lit(right)).when(pl.col(name) == 0).then(wrong)
    return data.with_columns(**columns), key


def with_cells(data, where, value):
    """`where` is (people, items), and `value` is one value or as many."""
    values = None if value is None else np.broadcast_to(value, where.shape)
    return data.with_columns(
        pl.when(pl.Series(where[:, at]))
        .then(None if values is None else pl.Series(values[:, at]))
        .otherwise(name)
        .alias(name)
        for at, name in enumerate(data.select(ITEMS).columns)
    )


def at_random(data, share, seed=2):
    return np.random.default_rng(seed).random(data.select(ITEMS).shape) < share


def responses(source, flags="", **settings):
    values = cli.commands["check"].make_context("check", ["file", *shlex.split(flags)]).params
    return read(source, Settings(**{name: own for name, own in given(values).items() if name != "file"} | settings))


def scores(read_responses):
    """(people, items) in the user's points, with NaN for no answer."""
    category = read_responses.answers.as_floats()
    cell = read_responses.answers.first_cell[:-1] + np.nan_to_num(category).astype(int)
    return np.where(np.isnan(category), np.nan, read_responses.worth[cell])


def same_scores(read_responses, data):
    np.testing.assert_allclose(scores(read_responses), data.select(ITEMS).to_numpy().astype(float), atol=1e-9)


def notes(read_responses):
    return " ".join(read_responses.notes)


def asks(source, flags, match, **settings):
    """Each remedy that the error offers, with what is read once it is pasted. None may lead to another error."""
    with pytest.raises(itemlens.InputError, match=match) as error:
        responses(source, flags, **settings)
    offers = _OFFER.findall(str(error.value))
    assert offers, error.value
    return {offer: responses(source, f"{flags} {offer}", **settings) for offer in offers}


def saved(folder, content, name="data.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def as_pandas(data):
    import pandas as pd

    return pd.DataFrame({column.name: column.to_numpy() for column in data.get_columns()})
