"""Item response models as users name them, and their parameters as users read them."""

from typing import Literal

import numpy as np

from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, divide
from itemlens.engines.irt.items import Items
from itemlens.engines.links import Family, graded_offsets, partial_credit_offsets
from itemlens.models.spec import ModelSpec

BinaryModel = Literal["2pl", "1pl", "rasch", "3pl"]
OrderedModel = Literal["graded", "gpcm"]


def ml_spec(responses: Responses, binary: BinaryModel, ordered: OrderedModel | None) -> ModelSpec:
    """The Rasch model's ordered items are partial credit ones, unless another model is named."""
    for_binary: Family = "3pl" if binary == "3pl" else "graded"
    for_ordered: Family = ordered or ("gpcm" if binary == "rasch" else "graded")
    families = tuple(for_binary if is_binary else for_ordered for is_binary in responses.is_binary)
    return ModelSpec("ml", families, common_slope=binary in ("1pl", "rasch"))


def model_names(items: Items, binary: str) -> list[str]:
    """`binary` is the name of a binary item without guessing."""
    kinds = zip(items.families, items.categories.tolist(), strict=True)
    return [binary if categories <= 2 and family != "3pl" else family for family, categories in kinds]


def readable(items: Items, parameters: Array, factors: tuple[str, ...]) -> dict[str, Array]:
    """(..., items) columns: slopes, intercepts and difficulties, NaN where an item has no such parameter."""
    shape = (*parameters.shape[:-1], len(items.families))
    slopes = items.slopes(parameters)
    names = ["slope"] if len(factors) == 1 else [f"slope_{factor}" for factor in factors]
    columns: dict[str, Array] = {
        name: np.where(items.loads[:, k], slopes[..., k], np.nan) for k, name in enumerate(names)
    }
    length = slopes[..., 0] if len(factors) == 1 else np.linalg.norm(slopes, axis=-1)
    numbered = items.categories.max() > 2
    for stem in ("intercept", "difficulty"):
        for step in range(items.categories.max() - 1):
            columns[f"{stem}_{step + 1}" if numbered else stem] = np.full(shape, np.nan)
    for kind in items.kinds:
        first = parameters[..., kind.parameters[:, :1]]
        shapes = parameters[..., kind.parameters[:, kind.shapes]]
        if kind.family == "gpcm":
            intercepts: Array = (first * np.arange(kind.cells.shape[1]) + partial_credit_offsets(shapes))[..., 1:]
            steps = np.diff(intercepts, axis=-1, prepend=0)
        else:
            steps = intercepts = first + (graded_offsets(shapes) if kind.family == "graded" else 0)
        for stem, values in (
            ("intercept", intercepts),
            ("difficulty", divide(-steps, length[..., kind.items, None], np.nan)),
        ):
            for step in range(values.shape[-1]):
                columns[f"{stem}_{step + 1}" if numbered else stem][..., kind.items] = values[..., step]
        if kind.family == "3pl":
            columns.setdefault("guessing", np.full(shape, np.nan))[..., kind.items] = 1 / (1 + np.exp(-shapes[..., 0]))
    return columns


def difficulties_of(items: Items, parameters: Array) -> Array:
    """(..., items, thresholds) of a one-factor model; NaN where an item has fewer."""
    columns = readable(items, parameters, ("ability",))
    return np.stack([values for name, values in columns.items() if name.startswith("difficulty")], axis=-1)


def readable_jacobians(items: Items, parameters: Array, factors: tuple[str, ...]) -> dict[str, Array]:
    """For each column of `readable`, the derivative of each parameter's own item's entry in that parameter."""
    place = np.arange(items.size) - items.first[items.item_of]
    nudges = 1e-6 * (place == np.arange(place.max() + 1)[:, None])
    above, below = (readable(items, parameters[: items.size] + sign * nudges, factors) for sign in (1, -1))
    return {name: np.nan_to_num((above[name] - below[name])[place, items.item_of]) / 2e-6 for name in above}
