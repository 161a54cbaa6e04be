"""Weights, clusters and replicate weights as a `Design`."""

import numpy as np
import polars as pl

from itemlens import limits
from itemlens.engines.arrays import Array
from itemlens.engines.design import FEWEST_CLUSTERS, Design
from itemlens.errors import InputError, counted, listing, quoted
from itemlens.io.people import numbered_by_appearance
from itemlens.io.quantities import read_numbers
from itemlens.io.reading import Reading
from itemlens.io.replicates import ratios_to_full_weight, read_scheme
from itemlens.settings import DataSettings


def check_design_settings(settings: DataSettings) -> None:
    if (settings.jk_zone is None) != (settings.jk_rep is None):
        raise InputError("A jackknife needs both --jk-zone and --jk-rep. Add the other one.")
    schemes = {
        "--cluster" if settings.cluster else "--strata": settings.cluster or settings.strata,
        "--jk-zone": settings.jk_zone,
        "--replicate-weights": settings.replicate_weights,
    }
    if len(named := [flag for flag, value in schemes.items() if value]) > 1:
        raise InputError(f"{' and '.join(named)} are two ways to get the same standard errors. Keep one.")
    for name in ("fay", "replicate_type", "replicate_scale"):
        if getattr(settings, name) is not None and not settings.replicate_weights:
            flag = name.replace("_", "-")
            raise InputError(f"--{flag} describes replicate weights. Name them with --replicate-weights.")
    if settings.fay is not None and settings.replicate_type not in (None, "fay", "brr"):
        raise InputError(f"--fay does not apply to --replicate-type {settings.replicate_type}. Keep one.")
    if settings.replicate_weights and not settings.weight:
        raise InputError("--replicate-weights needs the full-sample weight too. Name it with --weight.")


def read_weights(reading: Reading, names: list[str], noun: str = "weight", lowest: float = 0) -> Array:
    """(people, names)"""
    weights = np.empty((len(reading.rows), len(names)))
    for position, (name, values) in enumerate(zip(names, read_numbers(reading, names), strict=True)):
        if len(bad := np.flatnonzero(~(values >= lowest))):
            value = "missing" if np.isnan(values[bad[0]]) else f"{values[bad[0]]:g}"
            raise InputError(
                f"{reading.at(bad[0], name)}: the {noun} {name} is {value} ({counted(len(bad), 'such row')}). "
                f"{noun.capitalize()}s must be zero or more; mend or remove these rows."
            )
        weights[:, position] = values
    return weights


def read_counts(reading: Reading, name: str) -> Array:
    """How many people each row stands for."""
    counts = read_weights(reading, [name], "count")[:, 0]
    if len(bad := np.flatnonzero(counts % 1)):
        raise InputError(
            f"{reading.at(bad[0], name)}: the count {name} is {counts[bad[0]]:g}, which is not a whole number. "
            "A sampling weight goes to --weight."
        )
    limits.require_at_most(counts.sum(), limits.PEOPLE, f"People in {name}", "A sampling weight goes to --weight.")
    return counts.astype(np.int64)


def _jackknife(reading: Reading, zone_name: str, half_name: str, weights: Array) -> Array:
    zones, zone_labels = reading.complete_labels(zone_name, "--jk-zone")
    halves, half_labels = reading.complete_labels(half_name, "--jk-rep")
    if len(half_labels) != 2:
        found = listing(map(quoted, half_labels))
        raise InputError(f"{half_name} holds {found}. --jk-rep needs two values, such as 0 and 1, for a zone's halves.")
    limits.require_at_most(len(zone_labels), limits.REPLICATES, f"Zones in {zone_name}", "Use --cluster instead.")
    filled = np.bincount(2 * zones + halves, minlength=2 * len(zone_labels)).reshape(-1, 2) > 0
    if lone := [label for label, both in zip(zone_labels, filled.min(axis=1), strict=True) if not both]:
        reading.note(
            f"{zone_name} {listing(lone)}: people in only one half of the zone. The zone's replicate doubles or drops "
            "them all, which errs towards wider intervals."
        )
    replicates = np.repeat(weights[:, None], len(zone_labels), axis=1)
    replicates[np.arange(len(zones)), zones] *= 2 * halves
    return replicates


def _replicated(reading: Reading, weights: Array, full_name: str) -> Design:
    names = reading.table.names.find(reading.settings.replicate_weights, "--replicate-weights")
    columns = [name for name in names if name != full_name]
    if len(columns) < 2:
        raise InputError(
            f"--replicate-weights names {counted(len(columns), 'column')}. Name them all, as in 'W_FSTR*'."
        )
    limits.require_at_most(len(columns), limits.REPLICATES, "Replicate weights", "Check --replicate-weights.")
    # Successive differences, once calibrated, can fall below zero.
    replicates = read_weights(reading, columns, lowest=-np.inf)
    scheme = read_scheme(reading, ratios_to_full_weight(reading, weights, replicates))
    replicates /= weights.mean()
    source = f"{len(columns)} replicates ({scheme.title})"
    return Design(weights / weights.mean(), replicates=replicates, replicate_factor=scheme.scale, source=source)


def _stratified(reading: Reading, weights: Array, clusters: Array | None, source: str) -> Design:
    """Clusters with the same label in two strata are two clusters."""
    name = reading.settings.strata or ""
    stratum, labels = reading.complete_labels(name, "--strata")
    within = np.arange(len(weights)) if clusters is None else clusters
    nested, first = numbered_by_appearance(pl.DataFrame({"stratum": stratum, "cluster": within}))
    sizes = np.bincount(stratum[first])
    if (sizes - 1).sum() < FEWEST_CLUSTERS - 1:
        raise InputError(
            f"{name} has {counted(len(labels), 'stratum', 'strata')} for {counted(len(first), 'cluster')}. Standard "
            "errors come from the clusters within a stratum; merge strata, or leave out --strata."
        )
    if lone := [label for label, size in zip(labels, sizes, strict=True) if size == 1]:
        reading.note(
            f"{name} {listing(lone)}: one cluster in the stratum. It is compared with the whole sample, which errs "
            "towards wider intervals."
        )
    return Design(weights, clusters=nested, strata=stratum[first], source=f"{source} within the strata of {name}")


def read_design(reading: Reading, person: Array | None) -> Design | None:
    """`person` numbers the people, where some have several rows."""
    settings = reading.settings
    if not (settings.weight or settings.cluster or settings.strata or settings.jk_zone or person is not None):
        return None
    weights = np.ones(len(reading.rows))
    if settings.weight:
        name = reading.table.names.one(settings.weight, "--weight")
        weights = read_weights(reading, [name])[:, 0]
        if settings.replicate_weights:
            return _replicated(reading, weights, name)
    weights /= weights.mean()
    if settings.jk_zone and settings.jk_rep:
        replicates = _jackknife(reading, settings.jk_zone, settings.jk_rep, weights)
        return Design(weights, replicates=replicates, source=f"{replicates.shape[1]} jackknife replicates")
    clusters = person
    source = "linearisation"
    if settings.cluster:
        clusters, labels = reading.complete_labels(settings.cluster, "--cluster")
        source += f" over the clusters in {settings.cluster}"
        if len(labels) < FEWEST_CLUSTERS and not settings.strata:
            found = counted(len(labels), "cluster")
            raise InputError(f"{settings.cluster} has {found}. Standard errors need {FEWEST_CLUSTERS} or more.")
    elif person is not None:
        source += " over people"
        reading.note(
            f"{len(person):,} rows are of {person.max() + 1:,} people. Standard errors are clustered by person."
        )
    return (
        _stratified(reading, weights, clusters, source) if settings.strata else Design(weights, clusters, source=source)
    )
