import polars as pl
from helpers import analyzed, close, rows_of, simulated

FAIR = simulated(people=5000, items=10, groups=5, gap=0.8)
ITEM = FAIR.data.select(FAIR.settings["items"]).mean().transpose(include_header=True).sort("column_0")["column"][-1]
IS_HINDERED = (pl.col("group") == "reference") & (pl.int_range(pl.len()) % 2 == 0)
DATA = FAIR.data.with_columns(pl.when(IS_HINDERED).then(0).otherwise(ITEM).alias(ITEM))


def test_flags_the_reference_group():
    result = analyzed(FAIR, DATA, method="rmsd:threshold=0.15")
    flagged = result.tables["departures"].filter("flagged")
    assert flagged["item", "group"].rows() == [(ITEM, "reference")]
    assert flagged["effect"][0] < -0.15
    assert rows_of(result, item=ITEM)["decision"].to_list() == ["review"] * 5
    assert result.to_review == [ITEM]

    means = result.tables["groups"]
    close(means["mean"], [0.4, 0.2, 0, -0.2, -0.4], 0.1)
    assert means["mean_ignoring_dif"][0] < means["mean"][0]


def test_the_reference_changes_no_departure():
    first, second = (
        analyzed(FAIR, DATA, method="rmsd", reference=label).tables["departures"].sort("item", "group")
        for label in ("reference", "focal2")
    )
    close(first["effect", "unsigned_effect"], second["effect", "unsigned_effect"], 1e-4)
