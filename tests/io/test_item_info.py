"""What the user says about items reaches `Responses`."""

import numpy as np
import polars as pl
import pytest
from helpers import close, simulated

from itemlens.data.responses import Testlet
from itemlens.errors import InputError
from itemlens.io.read import read
from itemlens.settings import DataSettings

DATA = simulated(people=300, items=6, model="graded", categories=4).data
A, B, C, D, E, F = ITEMS = [name for name in DATA.columns if name.startswith("item")]


def responses(**settings):
    return read(DATA, DataSettings(items=ITEMS, **settings))


def test_testlets_narrow_with_the_items():
    both = responses(testlets={"first": f"{A}:{C}", "second": [E, D]})
    assert both.testlets == (Testlet("first", (A, B, C)), Testlet("second", (D, E)))
    assert both.select(np.isin(ITEMS, [B, C, D, F])).testlets == (Testlet("first", (B, C)),)


@pytest.mark.parametrize(
    ("testlets", "message"),
    [([f"a={A}"], "at least 2"), ([f"a={A},{B}", f"b={B},{C}"], "Keep it in one"), ([A], "NAME=ITEMS")],
)
def test_bad_testlets(testlets, message):
    with pytest.raises(InputError, match=message):
        responses(testlets=testlets)


def test_item_table():
    info = pl.DataFrame(
        {"Item": [A.upper(), B, C, "other"], "Testlet": list("xxyy"), "topic": ["sums", None, "b", "c"]}
    )
    described = responses(item_info=info)
    assert described.testlets == (Testlet("x", (A, B)),)
    assert described.item_features == {"topic": {A: "sums", C: "b"}}


def test_reversal_and_totals():
    flipped = responses(reverse=[B, F])
    assert flipped.select(np.isin(ITEMS, [A, B, C])).is_reversed.tolist() == [False, True, False]
    scores = DATA.select(ITEMS).with_columns((3 - pl.col(B)).alias(B), (3 - pl.col(F)).alias(F))
    close(flipped.totals(), scores.sum_horizontal())
