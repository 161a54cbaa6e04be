"""Which scheme made a set of replicate weights, and so what multiplies their sum of squares."""

from dataclasses import dataclass

import numpy as np

from itemlens.engines.arrays import Array
from itemlens.errors import InputError, counted
from itemlens.io.reading import Reading
from itemlens.settings import DataSettings

_PEOPLE_SEEN = 20_000
_TITLES = {
    "brr": "balanced half-samples",
    "fay": "Fay's balanced half-samples",
    "jk1": "a delete-one jackknife",
    "jk2": "a paired jackknife",
    "sdr": "successive differences",
    "bootstrap": "a bootstrap",
}
_PROOF = 0.9
"""This share of the weights must fit a scheme."""
_ADJUSTED = 0.25
"""Adjusting each replicate for non-response moves a factor by up to about this much."""
_ZERO = 0.02


@dataclass(frozen=True)
class Scheme:
    title: str
    scale: float


def _scale(kind: str, replicates: int, fay: float) -> float:
    """As in Wolter (2007), Introduction to Variance Estimation, and R's survey."""
    return {
        "brr": 1 / replicates,
        "fay": 1 / (replicates * (1 - fay) ** 2),
        "jk1": (replicates - 1) / replicates,
        "jk2": 1.0,
        "sdr": 4 / replicates,
        "bootstrap": 1 / (replicates - 1),
    }[kind]


def _is_delete_one(ratios: Array) -> bool:
    """Each person is dropped once, and otherwise raised by R / (R - 1). A stratified jackknife also drops each person
    once, but raises only the rest of their stratum, and by more."""
    replicates = ratios.shape[1]
    is_dropped = ratios < _ZERO
    raised = (ratios[~is_dropped] - 1) * (replicates - 1)
    has_its_spread = abs(_implied_scale(ratios) / _scale("jk1", replicates, 0) - 1) < 0.1
    is_dropped_once = np.mean(is_dropped.sum(axis=1) == 1) > _PROOF
    return bool(is_dropped_once and abs(np.median(raised) - 1) < 0.5 and has_its_spread)


def _is_paired(ratios: Array) -> bool:
    """Each person is dropped or doubled in one replicate, and as they were in the rest."""
    is_doubled = np.abs(ratios - 2) < 2 * _ADJUSTED
    changed = ((ratios < _ZERO) | is_doubled).sum(axis=1)
    unchanged = (np.abs(ratios - 1) < _ADJUSTED).sum(axis=1)
    return bool(np.mean((changed == 1) & (unchanged == ratios.shape[1] - 1)) > _PROOF and is_doubled.any())


def _is_successive_differences(ratios: Array) -> bool:
    """Half of the factors are 1, and half are 1 +- 2^(-1/2) (Fay and Train, 1995)."""
    change = np.abs(ratios - 1)
    is_step = np.abs(change - np.sqrt(0.5)) < _ADJUSTED
    return bool(np.mean((change < _ADJUSTED) | is_step) > _PROOF and abs(is_step.mean() - 0.5) < 0.08)


def _is_balanced(ratios: Array) -> bool:
    """Every replicate moves every person by one step, up in half of them. Strata of three schools have other steps."""
    replicates = ratios.shape[1]
    steps = np.abs(ratios - 1) / max(np.median(np.abs(ratios - 1)), _ZERO)
    is_half_up = np.abs((ratios > 1).mean(axis=1) - 0.5) < 0.5 / np.sqrt(replicates) + 1 / replicates
    return bool(is_half_up.mean() > _PROOF and np.mean(steps > 0.5) > _PROOF and np.mean(np.abs(steps - 1) < 0.2) > 0.6)


def _implied_scale(ratios: Array) -> float:
    """In every scheme, the scale times a person's sum of squared changes is about 1."""
    return 1 / float(np.median(((ratios - 1) ** 2).sum(axis=1)))


def _shown_fay(ratios: Array) -> float:
    return 1 - float(np.median(np.abs(ratios - 1)))


def _proven_kind(ratios: Array) -> str | None:
    """From (people, replicates) ratios of replicate to full weight. Nothing proves a bootstrap's multiplier."""
    if _is_delete_one(ratios):
        return "jk1"
    if _is_paired(ratios):
        return "jk2"
    if _is_successive_differences(ratios):
        return "sdr"
    if _is_balanced(ratios):
        return "brr" if _shown_fay(ratios) < 0.025 else "fay"
    return None


def ratios_to_full_weight(reading: Reading, weights: Array, replicates: Array) -> Array:
    """Of some people whose weight varies. Replicates that are factors of the full weight are multiplied in place."""
    people = np.flatnonzero(weights > 0)
    people = people[:: len(people) // _PEOPLE_SEEN + 1]
    own = replicates[people].mean(axis=1)
    if np.median(np.abs(own / weights[people] - 1)) > 2 * np.median(np.abs(own - 1)) + 0.02:
        reading.note("The replicate weights are factors, and are multiplied by the full weight.")
        replicates *= weights[:, None]
    ratios = replicates[people] / weights[people, None]
    if abs(ratios.mean() - 1) > 0.2:
        raise InputError(
            f"The replicate weights average {ratios.mean():.3g} times {reading.settings.weight}, and should average 1. "
            "Give --weight the full-sample weight that they were made from."
        )
    varying = ratios[np.abs(ratios - 1).max(axis=1) > 0.02]
    if not len(varying):
        raise InputError(f"The replicate weights all equal {reading.settings.weight}. Check --replicate-weights.")
    return varying


def _unproven(ratios: Array) -> InputError:
    count = ratios.shape[1]
    implied = _implied_scale(ratios)
    remedy = f"--replicate-scale {implied:.3g}"
    if abs(_scale("bootstrap", count, 0) / implied - 1) < 0.25:
        remedy = "--replicate-type bootstrap"
    return InputError(
        f"The {count} replicate weights do not show which scheme made them, and the standard errors depend on it. "
        "The survey's guide gives the type (brr, fay, jk1, jk2, sdr or bootstrap) or the multiplier of the sum of "
        f"squares. If it agrees with their spread, add {remedy}."
    )


def _scheme(settings: DataSettings, ratios: Array) -> Scheme:
    kind: str | None = "fay" if settings.fay else settings.replicate_type or ("brr" if settings.fay == 0 else None)
    if settings.replicate_scale is not None:
        return Scheme(_TITLES.get(kind or "", "a scheme of their own"), settings.replicate_scale)
    if not (kind := kind or _proven_kind(ratios)):
        raise _unproven(ratios)
    shown = _shown_fay(ratios)
    if settings.fay is not None and abs(settings.fay - shown) > 0.1:
        raise InputError(
            f"--fay is {settings.fay:g}, but the replicate weights show {shown:.2f}. Correct it or leave it out."
        )
    fay = settings.fay or float(np.clip(round(shown * 20) / 20, 0, 0.95))
    title = f"{_TITLES[kind]}, with a factor of {fay:g}" if kind == "fay" else _TITLES[kind]
    return Scheme(title, _scale(kind, ratios.shape[1], fay))


def read_scheme(reading: Reading, ratios: Array) -> Scheme:
    settings = reading.settings
    scheme = _scheme(settings, ratios)
    is_told = any(own is not None for own in (settings.replicate_type, settings.replicate_scale, settings.fay))
    reading.note(
        f"{counted(ratios.shape[1], 'replicate')}: {scheme.title}, {'as asked' if is_told else 'as the weights show'}. "
        f"Their sum of squares is multiplied by {scheme.scale:.4g}."
    )
    if not 0.5 < scheme.scale / (implied := _implied_scale(ratios)) < 2:
        reading.note(f"The replicates' spread suggests a multiplier of {implied:.3g}. Check the survey's guide.")
    return scheme
