"""What power planning simulates from: a planned design, or a model fitted to the user's own file."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from itemlens.analysis.fitting import calibrate
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, dense
from itemlens.engines.irt.items import Items
from itemlens.errors import InputError
from itemlens.settings import FitSettings
from itemlens.simulation.designs import Standard
from itemlens.simulation.generate import Simulated, generate

_MOST_PATTERNS = 20_000


@dataclass(frozen=True)
class Planned:
    scenario: Standard

    def __call__(self, people: int, dif: float, seed: np.random.SeedSequence) -> Simulated:
        return generate(replace(self.scenario, people=people, dif=dif), seed)


@dataclass(frozen=True, eq=False)
class LikeTheFile:
    """The file's items, ability distributions, group sizes and missing answers, with DIF put on random items."""

    names: tuple[str, ...]
    items: Items
    parameters: Array
    means: Array
    roots: Array
    groups: Array
    seen: Array
    """Some people's groups, and the items that they answered."""
    dif_items: int
    factors: dict[str, list[str]]

    @classmethod
    def of(cls, responses: Responses, dif_items: int) -> "LikeTheFile":
        if len(responses.groupings) != 1 or responses.grouping.values is not None:
            raise InputError("Planning from a file needs one --group of labels.")
        if responses.design is not None:
            raise InputError(
                "Planning from a file takes people as independent. Leave out the weights, "
                "and multiply the people needed by the design effect."
            )
        calibration = calibrate(replace(responses, covariates=None), FitSettings())
        fitted = calibration.responses
        fit = calibration.fit
        if dif_items >= len(fitted.items):
            raise InputError(f"dif_items is {dif_items}, but only {len(fitted.items)} items vary. Lower it.")
        rows = np.linspace(0, fitted.people - 1, min(fitted.people, _MOST_PATTERNS)).astype(int)
        means, covariances = fit.moments()
        factors = {
            name: np.array(fitted.items)[own].tolist() for name, own in zip(fitted.factors, fitted.loads.T, strict=True)
        }
        seen = dense(fitted.answers.codes[rows]) > 0
        groups = fitted.grouping.codes[rows]
        return cls(
            fitted.items,
            fit.model.items,
            fit.point.local[0],
            means,
            np.linalg.cholesky(covariances),
            groups,
            seen,
            dif_items,
            factors,
        )

    def __call__(self, people: int, dif: float, seed: np.random.SeedSequence) -> Simulated:
        rng = np.random.default_rng(seed)
        count = len(self.names)
        like = rng.integers(len(self.groups), size=people)
        group = self.groups[like]
        ability = self.means[group] + (self.roots[group] @ rng.normal(size=(people, self.items.targets, 1)))[..., 0]
        unfair = np.isin(np.arange(count), rng.choice(count, self.dif_items, replace=False))
        harder = self.parameters.copy()
        harder[self.items.first[:-1][unfair]] -= dif
        scores = np.zeros((count, people))
        for parameters, rows in ((self.parameters, np.flatnonzero(group == 0)), (harder, np.flatnonzero(group > 0))):
            for part in np.array_split(rows, len(rows) // 5000 + 1) if len(rows) else ():
                by_item = np.split(
                    self.items.probabilities(parameters, ability[part]),
                    np.cumsum(self.items.categories)[:-1],
                )
                scores[:, part] = [(rng.random(len(part)) > np.cumsum(own, axis=0)[:-1]).sum(axis=0) for own in by_item]
        # Plain names keep the user's from being read as patterns.
        names = {name: f"item{position}" for position, name in enumerate(self.names)}
        columns = dict(zip(names.values(), np.where(self.seen[like].T, scores, np.nan), strict=True))
        settings = {
            "items": list(columns),
            "group": "group",
            "reference": "0",
            "levels": [*range(self.items.categories.max())],
        }
        settings["factors"] = {f"F{k}": [names[name] for name in own] for k, own in enumerate(self.factors.values())}  # type: ignore[assignment]
        return Simulated(pl.DataFrame(columns | {"group": group}), {"item": list(columns), "unfair": unfair}, settings)
