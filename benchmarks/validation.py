"""Rewrite the tables of docs/validation.md and docs/papers.md from the studies in a folder: validation.py FOLDER."""

import sys
from pathlib import Path

import polars as pl
from measure import markdown, rewrite

FOLDER = Path(sys.argv[1])
COMPARED = ("latent", "mh", "logistic")
RATES = {"false_flag_rate": "False flags", "power": "Power"}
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


def over_cells(table, keys, measures):
    """Each measure's mean over the cells that share the keys, with its Monte Carlo error."""
    means = [pl.mean(measure) for measure in measures]
    errors = [(pl.col(f"{measure}_se").pow(2).sum().sqrt() / pl.len()) for measure in measures]
    return table.group_by(keys, maintain_order=True).agg(*means, *errors)


def null_conditions():
    table = summary("calibration").filter(pl.col("unfair_tests") == 0, ~pl.col("method").str.ends_with("(all)"))
    table = table.with_columns(is_large=pl.col("people") >= 10_000)
    table = over_cells(table, ["name", "is_large", "method"], ["false_flag_rate"])
    rows = []
    for (name,), own in table.group_by("name", maintain_order=True):
        rates = {(row["is_large"], row["method"]): with_error(row, "false_flag_rate") for row in own.to_dicts()}
        rows.append([name, *(rates.get((is_large, method), "") for is_large in (False, True) for method in COMPARED)])
    header = [f"{method}, {size}" for size in ("fewer", "more") for method in COMPARED]
    return markdown(["Condition", *header], rows)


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


def calibration():
    unfair = summary("calibration").filter(pl.col("unfair_tests") > 0, pl.col("name") != "varied")
    labels = {"name": "Condition", "gap": "Gap", "method": "Method"}
    measures = RATES | {"coverage": "Effect covered", "score_coverage": "Total covered"}
    rewrite("validation.md", null=null_conditions(), unfair=listed(unfair, labels, measures))


def habits():
    measures = {"false_flag_rate": "False flags", "false_review_rate": "To review", "power": "Power"}
    table = over_cells(summary("habits"), ["name", "people"], measures)
    rewrite("validation.md", habits=listed(table, {"name": "Condition", "people": "People"}, measures))


def real_scales():
    measures = ["false_flag_rate", "false_rate_at_001", "any_false_review", "any_false_half_sd"]
    table = over_cells(summary("real-fair"), ["name"], measures).select("name", *measures)
    six_groups = summary("real-groups").filter(method="latent").select("name", six_groups="false_flag_rate")
    power = summary("real-planted").pivot("method", index="name", values="power").select("name", "latent", "mh")
    for other in (six_groups, power):
        table = table.join(other, on="name", maintain_order="left")
    table = pl.concat([table, table.mean().with_columns(name=pl.lit("**Mean**"))])
    header = ["Scale", "p < .05", "p < .001", "Any to review", "Any past 0.5 SD", "p < .05, 6 groups"]
    rows = [[name, *map(rate, values)] for name, *values in table.rows()]
    rewrite("validation.md", real=markdown([*header, "Power", "Power of mh"], rows))


def methods():
    labels = {"name": "Condition", "people": "People", "method": "Method"}
    rewrite("validation.md", methods=listed(summary("methods"), labels, RATES))


def separable():
    labels = {"name": "Condition", "estimand": "Estimand", "effect": "b0", "effect_slope": "b1", "method": "Method"}
    rewrite("validation.md", separable=listed(summary("separable"), labels, RATES | {"band_coverage": "Band covers"}))


def kraus_paper():
    is_half = (2 * pl.col("extra_items") == pl.col("items")) & (pl.col("unfair_tests") > 0)
    by_test = summary("kraus").with_columns(
        test=pl.when(is_half).then(pl.lit("8 items, 4 unfair")).otherwise(pl.format("{} items", "items"))
    )
    rewrite(
        "papers.md",
        false_flags=kraus("false_flag_rate", by_test, ["test", "extra", "impact"]),
        discovery=kraus("power", summary("kraus"), ["items", "factors", "extra_items", "extra"]),
        fit=model_fit(),
    )


def suk_lyu_paper():
    rejections = summary("suk-lyu").with_columns(
        rate=pl.coalesce("false_flag_rate", "power"), rate_se=pl.coalesce("false_flag_rate_se", "power_se")
    )
    by_method = rejections.group_by("estimand", "method", maintain_order=True)
    rows = [[*keys, *(with_error(row, "rate") for row in own.iter_rows(named=True))] for keys, own in by_method]
    header = ["Estimand", "Method (ability)", "No effect", "Constant", "Heterogeneous"]
    rewrite("papers.md", separable=markdown(header, rows))


TABLES = {
    "calibration": calibration,
    "habits": habits,
    "real-fair": real_scales,
    "methods": methods,
    "separable": separable,
    "kraus": kraus_paper,
    "suk-lyu": suk_lyu_paper,
}
for study, rewrite_tables in TABLES.items():
    if (FOLDER / study).exists():
        rewrite_tables()
