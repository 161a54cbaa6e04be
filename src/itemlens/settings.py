"""Every setting of `check`, `fit` and `analyze`. The flags, keywords and TOML keys are all made from these fields."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from itemlens.options import Options, key_name, option, read_toml

Loaded = TypeVar("Loaded", bound=Options)
DEFAULT_SEED = 2027
FILE_KEYS = ("key", "item_text", "item_info")


def seed_option() -> Any:
    return option(DEFAULT_SEED, "Seed for everything random.", 0, 2**63)


def jobs_option() -> Any:
    return option(None, "Cores to use. Results never depend on it. Default: all.", 1, 1024)


@dataclass(frozen=True, kw_only=True)
class RunSettings(Options):
    seed: int = seed_option()
    jobs: int | None = jobs_option()


@dataclass(frozen=True, kw_only=True)
class FlagSettings(RunSettings):
    """How evidence becomes flags."""

    purify: bool = option(True, "Find anchors from the data, or match on all items.")
    adjust: Literal["bh", "holm", "bonferroni", "none"] = option("bh", "The correction for testing many items.")
    alpha: float = option(0.05, "The significance level.", 1e-12, 0.5)


@dataclass(frozen=True, kw_only=True)
class DataSettings(Options):
    """How a table becomes scored responses."""

    items: tuple[str, ...] = option(
        (),
        "Item columns: names, globs or ranges, such as 'Item*', R1:R29 or a,b,c. Default: all others.",
        shown="ITEMS",
    )
    group: tuple[str, ...] = option((), "A grouping column; repeat for several. 'a*b' crosses two.", shown="COLUMN")
    continuous: tuple[str, ...] = option((), "Grouping columns that are quantities, such as age.", shown="COLUMN")
    reference: tuple[str, ...] = option(
        (), "LABEL or COLUMN=LABEL, or 'pooled' for all others. Default: 'reference', or the largest.", shown="LABEL"
    )
    missing: tuple[str, ...] = option(
        (), "Codes that mean no answer, such as 9; COLUMN=CODE for any one column.", shown="CODES"
    )
    levels: tuple[str, ...] = option(
        (), "The valid answers from lowest to highest: never,sometimes,often.", shown="LIST"
    )
    reverse: tuple[str, ...] = option((), "Items to score in reverse.", shown="ITEMS")
    key: Any = option(None, "A table with columns item and key, to score raw answers.", shown="FILE")
    omitted: Literal["wrong", "missing"] | None = option(
        None, "A skipped item. Default: wrong with a key, otherwise missing."
    )
    not_reached: Literal["wrong", "missing"] | None = option(
        None, "Blanks at the end of a person's test. Default: as --omitted."
    )
    long: tuple[str, ...] = option((), "For one answer a row, the person, item and response columns.", shown="P,I,R")
    booklet: str | None = option(None, "The test form. Default: read from the missing answers.", shown="COLUMN")
    weight: str | None = option(None, "Sampling weight.", shown="COLUMN")
    cluster: str | None = option(None, "School or site in a cluster sample.", shown="COLUMN")
    jk_zone: str | None = option(None, "Jackknife zone.", shown="COLUMN")
    jk_rep: str | None = option(None, "Half of the jackknife zone, 0 or 1.", shown="COLUMN")
    replicate_weights: tuple[str, ...] = option((), "Balanced replicate weights, such as 'W_FSTR*'.", shown="COLUMNS")
    fay: float | None = option(None, "Fay's factor of the replicate weights. Default: read from them.", 0, 0.99)
    covariates: tuple[str, ...] = option((), "Confounders, numeric or categorical.", shown="COLUMNS")
    ability: str | None = option(None, "A known or external ability to match on.", shown="COLUMN")
    factors: tuple[str, ...] = option((), "A dimension and its items, such as 'A=A1:A5'; repeat.", shown="NAME=ITEMS")
    testlets: tuple[str, ...] = option(
        (), "Items that share a passage or a task; repeat. Default: found from the data.", shown="NAME=ITEMS"
    )
    item_info: Any = option(
        None, "A table with item, and any of key, text, factor, testlet, reverse, levels and features.", shown="FILE"
    )
    keep_na: bool = option(False, "Keep NA as a group label (Namibia) instead of a missing value.")
    sheet: str | None = option(None, "The worksheet. Default: the one that holds the named columns.", shown="NAME")
    encoding: str | None = option(None, "Of a text file. Default: UTF-8, UTF-16 or Windows-1252.", shown="NAME")


@dataclass(frozen=True, kw_only=True)
class Settings(FlagSettings, DataSettings):
    """The settings of a DIF analysis."""

    method: tuple[Any, ...] = option(
        (), "NAME or NAME:option=value,... The first decides; the rest are checks. Default: latent, mh.", shown="NAME"
    )
    anchor: tuple[str, ...] = option((), "Items known to be fair. Default: found from the data.", shown="ITEMS")
    title: str = option("Item fairness review", "The report's heading.", shown="TEXT")
    cut_score: float | None = option(None, "The lowest passing total, for the effect on pass rates.")
    item_text: Any = option(None, "A table with columns item and text, for the report.", shown="FILE")
    wording: Literal["ability", "trait"] | None = option(
        None, "Speak of right answers, or of a trait or symptom. Default: trait if every item is a rating."
    )


@dataclass(frozen=True, kw_only=True)
class FitSettings(DataSettings):
    """The settings of an item response model."""

    model: tuple[str, ...] = option(
        (), "rasch, 1pl, 2pl, 3pl, graded or gpcm; MODEL=ITEMS for some items. Default: 2pl, graded.", shown="MODEL"
    )
    free: tuple[str, ...] = option((), "Items whose parameters may differ by group.", shown="ITEMS")
    scores: bool = option(False, "Also write each person's EAP, MAP and WLE score.")
    jobs: int | None = jobs_option()


@dataclass(frozen=True, kw_only=True)
class PowerSettings(FlagSettings):
    """The analysis whose power is planned."""

    power: float = option(0.8, "The wanted chance that an unfair item is flagged.", 0.2, 0.98)
    method: Any = option("latent", "NAME or NAME:option=value,...", shown="NAME")
    replicates: int = option(400, "Simulated data sets behind the answer.", 10, 100_000)


@dataclass(frozen=True, kw_only=True)
class RescoreSettings(Options):
    """What may differ from the analysis when people are scored again."""

    id: str | None = option(None, "Who each row is. Default: as in the analysis.", shown="COLUMN")
    cut_score: float | None = option(None, "The lowest passing total of the original test. Default: the analysis's.")
    key: Any = option(None, "Where the analysis's key is now.", shown="FILE")
    item_info: Any = option(None, "Where its table about items is now.", shown="FILE")
    people: Any = option(None, "Where its table about people is now.", shown="FILE")
    jobs: int | None = jobs_option()


def load(kind: type[Loaded], config: str | os.PathLike[str] | None, given: Mapping[str, Any], place: str) -> Loaded:
    """Settings from an optional TOML file, overridden by those given. Files that it names lie beside it."""
    if config is None:
        return kind.from_mapping(given, place)
    stored = {key_name(key): value for key, value in read_toml(config).items()}
    if "no_purify" in stored:
        stored["purify"] = stored.pop("no_purify") is not True
    for key in FILE_KEYS:
        if isinstance(stored.get(key), str):
            stored[key] = str(Path(config).parent / stored[key])
    kind.from_mapping(stored, str(config))
    return kind.from_mapping(stored | {key: value for key, value in given.items() if value is not None}, place)
