"""Simulated responses, with the truth beside them."""

from collections.abc import Mapping
from typing import Any

from itemlens.errors import InputError, listing, quoted
from itemlens.simulation.designs import DESIGNS, Scenario


def scenario_from(values: Mapping[str, Any], place: str) -> Scenario:
    """The key `design` chooses the kind of data; the other keys are its options."""
    design = str(values.get("design") or "standard").strip().lower().replace("_", "-")
    if design not in DESIGNS:
        raise InputError(f"{place}: there is no design {quoted(design)}. Choose from {listing(DESIGNS)}.")
    options = {key: value for key, value in values.items() if key != "design" and value is not None}
    return DESIGNS[design].from_mapping(options, f"{place} (design {design})")
