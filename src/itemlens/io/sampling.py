"""Weights, clusters and replicate weights as a `Design`."""

import numpy as np

from itemlens import limits
from itemlens.engines.arrays import Array
from itemlens.engines.design import Design
from itemlens.errors import InputError, counted, listing, quoted
from itemlens.io.people import Reading
from itemlens.settings import DataSettings


def check_design_settings(settings: DataSettings) -> None:
    if (settings.jk_zone is None) != (settings.jk_rep is None):
        raise InputError("A jackknife needs both --jk-zone and --jk-rep. Add the other one.")
    schemes = {"--cluster": settings.cluster, "--jk-zone": settings.jk_zone}
    named = [flag for flag, value in (schemes | {"--replicate-weights": settings.replicate_weights}).items() if value]
    if len(named) > 1:
        raise InputError(f"{' and '.join(named)} are two ways to get the same standard errors. Keep one.")
    if settings.fay is not None and not settings.replicate_weights:
        raise InputError("--fay describes replicate weights. Name them with --replicate-weights.")
    if settings.replicate_weights and not settings.weight:
        raise InputError("--replicate-weights needs the full-sample weight too. Name it with --weight.")


def _weights(reading: Reading, names: list[str]) -> Array:
    weights = np.empty((len(reading.rows), len(names)))
    for position, (name, values) in enumerate(zip(names, reading.numbers(names), strict=True)):
        if len(bad := np.flatnonzero(~(values >= 0))):
            value = "missing" if np.isnan(values[bad[0]]) else f"{values[bad[0]]:g}"
            raise InputError(
                f"{reading.at(bad[0])}: the weight {name} is {value} ({counted(len(bad), 'such row')}). "
                "Weights must be zero or more; mend or remove these rows."
            )
        weights[:, position] = values
    return weights


def complete_labels(reading: Reading, name: str, flag: str) -> tuple[Array, list[str]]:
    codes, labels = reading.labels(reading.table.names.one(name, flag))
    if len(bad := np.flatnonzero(codes < 0)):
        raise InputError(
            f"{reading.at(bad[0])}: {name} is missing ({counted(len(bad), 'such row')}). "
            f"{flag} needs a value for everyone; fill it in or remove these rows."
        )
    return codes, labels


def _jackknife(reading: Reading, zone_name: str, half_name: str, weights: Array) -> Array:
    zones, zone_labels = complete_labels(reading, zone_name, "--jk-zone")
    halves, half_labels = complete_labels(reading, half_name, "--jk-rep")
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


def _fay(reading: Reading, weights: Array, replicates: Array) -> float:
    """Balanced replicates multiply each weight by about k or 2 - k, so the factor k can be read off them."""
    ratios = replicates[weights > 0][:20_000] / weights[weights > 0][:20_000, None]
    shown = 1 - float(np.median(np.abs(ratios - 1)))
    given = reading.settings.fay
    if given is None and not -0.05 < shown < 0.95:
        raise InputError(
            "The replicate weights are not balanced half-samples: most equal the full weight or are far from it. "
            "For a jackknife, use --jk-zone and --jk-rep, or --cluster."
        )
    if given is None:
        given = max(round(shown * 20) / 20, 0.0)
        reading.note(f"Fay's factor is {given:g}, read from the replicate weights.")
    elif abs(given - shown) > 0.1:
        raise InputError(f"--fay is {given:g}, but the replicate weights show {shown:.2f}. Correct it or leave it out.")
    return given


def read_design(reading: Reading) -> Design | None:
    settings, names = reading.settings, reading.table.names
    if not (settings.weight or settings.cluster or settings.jk_zone):
        return None
    weights = np.ones(len(reading.rows))
    if settings.weight:
        weights = _weights(reading, [names.one(settings.weight, "--weight")])[:, 0]
        if not weights.any():
            raise InputError(f"The weight {settings.weight} is zero for everyone. Choose another column.")
    unit = weights[weights > 0].mean()
    if settings.cluster:
        clusters, labels = complete_labels(reading, settings.cluster, "--cluster")
        if len(labels) < 4:
            raise InputError(
                f"{settings.cluster} has {counted(len(labels), 'cluster')}. Standard errors need 4 or more."
            )
        return Design(weights / unit, clusters=clusters)
    if settings.jk_zone and settings.jk_rep:
        return Design(weights / unit, replicates=_jackknife(reading, settings.jk_zone, settings.jk_rep, weights / unit))
    if not settings.replicate_weights:
        return Design(weights / unit)
    full = names.one(settings.weight or "", "--weight")
    columns = [name for name in names.find(settings.replicate_weights, "--replicate-weights") if name != full]
    if len(columns) < 2:
        raise InputError(
            f"--replicate-weights names {counted(len(columns), 'column')}. Name them all, as in 'W_FSTR*'."
        )
    limits.require_at_most(len(columns), limits.REPLICATES, "Replicate weights", "Check --replicate-weights.")
    replicates = _weights(reading, columns)
    factor = 1 / (len(columns) * (1 - _fay(reading, weights, replicates)) ** 2)
    replicates /= unit
    return Design(weights / unit, replicates=replicates, replicate_factor=factor)
