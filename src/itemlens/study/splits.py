"""Data for a study from the user's own file: its people split into groups at random, with DIF planted if asked.

A random split has no DIF, whatever else the answers share, so every flag on it is false.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, logit

from itemlens import limits
from itemlens.data.responses import Grouping, Responses
from itemlens.engines.answers import Answers
from itemlens.engines.arrays import Array, dense
from itemlens.errors import InputError
from itemlens.io.read import read
from itemlens.models.spec import PLAIN
from itemlens.models.store import Store
from itemlens.options import checked_file
from itemlens.settings import FILE_KEYS, DataSettings
from itemlens.simulation.designs import Split
from itemlens.simulation.generate import FOCAL, REFERENCE


def split_from(values: Mapping[str, Any], place: str, folder: Path) -> Split:
    """Keys that are not the design's own say how the file is read. The files that they name lie in `folder`."""
    own = {field.name for field in fields(Split)} - {"reading"}
    files = {key: str(folder / Path(str(values[key])).expanduser()) for key in ("file", *FILE_KEYS) if key in values}
    given = {key: value for key, value in (dict(values) | files).items() if key != "design"}
    reading = {key: value for key, value in given.items() if key not in own}
    DataSettings.from_mapping(reading, place)
    if "file" not in given:
        raise InputError(f'{place} has design "split" and no file. Add one, as in file = "answers.csv".')
    return Split.from_mapping({key: given[key] for key in own & set(given)} | {"reading": reading}, place)


def file_hash(split: Split) -> str:
    with checked_file(split.file, limits.FILE_BYTES).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=32)
def _read(file: str, reading: str, _modified: float) -> tuple[Responses, Store]:
    """A worker reads each file once."""
    responses = read(file, DataSettings.from_mapping(json.loads(reading), "[[grid]]"))
    return replace(responses, groupings=()).select(responses.answers.categories > 1), Store()


def _group_codes(split: Split, responses: Responses, rng: np.random.Generator) -> Array:
    """Whole clusters go to one group, as schools do to a country."""
    clusters = None if responses.design is None else responses.design.clusters
    unit = np.arange(responses.people) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    units = unit.max() + 1
    focal_units = int(np.clip(round(units * (split.focal_share or 1 - 1 / split.groups)), 1, units - 1))
    codes = np.append(np.zeros(units - focal_units, int), 1 + np.arange(focal_units) % (split.groups - 1))
    return rng.permutation(codes)[unit]


def _lowered(responses: Responses, store: Store, item: int, dif: float, rng: np.random.Generator) -> Array:
    """Everyone's category of an item, were it `dif` logits harder.

    Each person gets an ability from their posterior, and the logistic error that their real answer implies under the
    graded model. The same error then meets thresholds that are moved, so an answer changes only as far as it must.
    """
    fit = store.fit(responses, PLAIN).fit
    posterior = fit.sample.people @ np.vstack([own.chances for *_, own in fit.point.posteriors()])
    node = (rng.random((responses.people, 1)) > np.cumsum(posterior, axis=1)[:, :-1]).sum(axis=1)
    chances = np.exp(fit.point.table[0, responses.answers.cells_of(item)])[:, node].T
    at_most = np.clip(np.cumsum(chances, axis=1), 1e-12, 1 - 1e-12)
    category = responses.answers.category(item)
    own = np.arange(responses.people), category
    place = at_most[own] - rng.random(responses.people) * chances[own]
    moved = (place[:, None] > expit(logit(at_most[:, :-1]) + dif)).sum(axis=1)
    return np.where(category < 0, -1, moved)


def split_at_random(split: Split, seed: np.random.SeedSequence) -> tuple[Responses, Array]:
    """The responses, with the grouping `split`, and (items,) true where DIF was planted."""
    file = checked_file(split.file, limits.FILE_BYTES)
    responses, store = _read(str(file), json.dumps(split.reading, default=str), file.stat().st_mtime)
    if split.dif_items >= len(responses.items):
        raise InputError(f"dif_items is {split.dif_items}, but only {len(responses.items)} items vary. Lower it.")
    rng = np.random.default_rng(seed)
    group = _group_codes(split, responses, rng)
    unfair = np.isin(np.arange(len(responses.items)), rng.choice(len(responses.items), split.dif_items, replace=False))
    answers = responses.answers
    if unfair.any():
        codes = np.array(dense(answers.codes), order="F")
        for item in np.flatnonzero(unfair).tolist():
            codes[group > 0, item] = 1 + _lowered(responses, store, item, split.dif, rng)[group > 0]
        answers = Answers(codes, answers.categories, answers.points).compacted()
    focals = [FOCAL] if split.groups == 2 else [f"{FOCAL}{number}" for number in range(1, split.groups)]
    grouping = Grouping("split", (REFERENCE, *focals), group)
    if not grouping.sizes.all():
        raise InputError(f"{file.name} has too few people or clusters for {split.groups} groups. Lower groups.")
    return replace(responses, answers=answers, groupings=(grouping,), choices=None), unfair & (split.dif != 0)
