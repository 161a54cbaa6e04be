"""Rewrite the tables of docs/validation.md and docs/papers.md from the built-in studies: validation.py FOLDER."""

import sys
from pathlib import Path

import polars as pl
from measure import markdown, rewrite

FOLDER = Path(sys.argv[1])
KRAUS_METHODS = {
    "forest-published:scores=wle": "Published, scores",
    "forest-published:scores=none": "Published, none",
    "mh": "mh",
    "logistic": "logistic",
    "forest": "forest",
    "latent": "latent",
}


def summary(study, name="summary"):
    return pl.read_csv(FOLDER / study / f"{name}.csv", infer_schema_length=None)


def rate(value):
    return "" if value is None else f"{value:.3f}".removeprefix("0")


def with_error(row, measure):
    return "" if row[measure] is None else f"{rate(row[measure])} ({rate(row[measure + '_se'])})"


def listed(table, labels, measures):
    header = [*labels.values(), *measures.values()]
    rows = [
        [*(row[key] for key in labels), *(with_error(row, key) for key in measures)]
        for row in table.iter_rows(named=True)
    ]
    return markdown(header, rows)


def null_conditions():
    table = summary("calibration").filter(pl.col("unfair_tests") == 0, ~pl.col("method").str.ends_with("(all)"))
    rows = []
    for (name, people, items), own in table.group_by("name", "people", "items", maintain_order=True):
        by_method = {row["method"]: with_error(row, "false_flag_rate") for row in own.iter_rows(named=True)}
        rows.append(
            [name, f"{people:,} x {items}", *(by_method.get(method, "") for method in ("latent", "mh", "logistic"))]
        )
    return markdown(["Condition", "People x items", "latent", "mh", "logistic"], rows)


def pooled(table, keys):
    rates = [
        ((pl.col(measure) * pl.col(count)).sum() / pl.col(count).sum()).fill_nan(None).alias(measure)
        for measure, count in (("false_flag_rate", "fair_tests"), ("power", "unfair_tests"))
    ]
    return table.group_by(*keys, "method", maintain_order=True).agg(rates)


def kraus(measure, table, keys):
    wide = (
        pooled(table, keys)
        .pivot("method", index=keys, values=measure)
        .drop_nulls("forest")
        .sort(keys, maintain_order=True)
    )
    rows = [
        [*(row[key] for key in keys), *(rate(row[method]) for method in KRAUS_METHODS)]
        for row in wide.iter_rows(named=True)
    ]
    return markdown([*(key.replace("_", " ").capitalize() for key in keys), *KRAUS_METHODS.values()], rows)


def model_fit():
    by_length = summary("kraus", "model_fit").group_by("items", maintain_order=True)
    figures = by_length.agg(
        pl.min("cfi_q1"),
        pl.max("rmsea_q3"),
        low=pl.min("reliability_median"),
        high=pl.max("reliability_median"),
    )
    rows = [
        [items, rate(cfi), rate(rmsea), f"{low:.2f} to {high:.2f}"] for items, cfi, rmsea, low, high in figures.rows()
    ]
    return markdown(["Items", "CFI", "RMSEA", "Reliability"], rows)


RATES = {"false_flag_rate": "False flags", "power": "Power"}
NAMED = {"name": "Condition", "method": "Method"}
EFFECTS = {"estimand": "Estimand", "effect": "b0", "effect_slope": "b1"}
unfair = summary("calibration").filter(pl.col("unfair_tests") > 0, pl.col("name") != "varied")
rewrite(
    "validation.md",
    null=null_conditions(),
    unfair=listed(
        unfair,
        {"name": "Condition", "gap": "Gap", "method": "Method"},
        RATES | {"coverage": "Effect covered", "score_coverage": "Total covered"},
    ),
    methods=listed(summary("methods"), {"name": "Condition", "people": "People", "method": "Method"}, RATES),
    separable=listed(
        summary("separable"),
        {"name": "Condition"} | EFFECTS | {"method": "Method"},
        RATES | {"band_coverage": "Band covers"},
    ),
)
rejections = summary("suk-lyu").with_columns(
    rate=pl.coalesce("false_flag_rate", "power"), rate_se=pl.coalesce("false_flag_rate_se", "power_se")
)
is_half = (2 * pl.col("extra_items") == pl.col("items")) & (pl.col("unfair_tests") > 0)
by_test = summary("kraus").with_columns(
    test=pl.when(is_half).then(pl.lit("8 items, 4 unfair")).otherwise(pl.format("{} items", "items"))
)
by_method = rejections.group_by("estimand", "method", maintain_order=True)
rewrite(
    "papers.md",
    false_flags=kraus("false_flag_rate", by_test, ["test", "extra", "impact"]),
    discovery=kraus("power", summary("kraus"), ["items", "factors", "extra_items", "extra"]),
    fit=model_fit(),
    separable=markdown(
        ["Estimand", "Method (ability)", "No effect", "Constant", "Heterogeneous"],
        [[*keys, *(with_error(row, "rate") for row in own.iter_rows(named=True))] for keys, own in by_method],
    ),
)
