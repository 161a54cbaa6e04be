"""The settings of the sampler, and one chain of it as a stream of batches of draws."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from itemlens.engines.bart.cuts import Binned
from itemlens.engines.bart.sweep import run_sweeps
from itemlens.engines.bart.tree import LEAF, NODE, NODES, ROOT
from itemlens.errors import InputError
from itemlens.parallel import checkpoint

_START_K = 2.0
# A batch is long enough to hide the cost of a call, and short enough to stay in cache and answer Ctrl-C.
_BATCH_DRAWS = 25
_BATCH_VALUES = 200_000


@dataclass(frozen=True)
class BartSettings:
    """The defaults are those of R's bartCause. `k` shrinks the leaves; None learns it under a chi(1.25) hyperprior."""

    trees: int = 75
    chains: int = 10
    draws: int = 500
    burn_in: int = 500
    k: float | None = None

    def __post_init__(self) -> None:
        for name, least in (("trees", 1), ("chains", 1), ("draws", 1), ("burn_in", 0)):
            if getattr(self, name) < least:
                raise InputError(f"{name} is {getattr(self, name)}; it must be at least {least}.")
        if self.k is not None and not 0 < self.k < np.inf:
            raise InputError(f"k is {self.k}; it must be a positive number, or None to learn it.")


@dataclass(frozen=True)
class Batch:
    """Consecutive draws. The arrays are reused for the next batch, so copy whatever is to be kept."""

    forests: np.ndarray  # draws x trees x NODES; only nodes that the root reaches are meaningful
    fits: np.ndarray  # draws x rows, on the probit scale
    k: np.ndarray  # draws


def sample_chain(
    outcome: np.ndarray, columns: Binned, settings: BartSettings, seed: np.random.SeedSequence, sweeps_per_draw: int = 1
) -> Iterator[Batch]:
    """Yield the draws that follow the burn-in. With no rows, they are draws from the prior."""
    rows = len(outcome)
    if rows != columns.bins.shape[1] or not np.isin(outcome, (0, 1)).all():
        raise ValueError(f"The outcome must hold a 0 or a 1 for each of the {columns.bins.shape[1]} rows.")
    rng = np.random.default_rng(seed)
    sign = np.where(outcome, 1, -1).astype(np.float32)
    cut_counts = np.array([len(cuts) for cuts in columns.cuts], np.int64)

    forest = np.zeros((settings.trees, NODES), NODE)
    forest["column"][:, ROOT] = LEAF
    forest["rows"][:, ROOT] = rows
    leaf_of = np.full((settings.trees, rows), ROOT, np.uint8)
    fit = np.zeros(rows, np.float32)
    k = float(settings.k or _START_K)

    size = int(np.clip(_BATCH_VALUES // max(rows, 1), 1, _BATCH_DRAWS))
    uniforms = np.empty((size * sweeps_per_draw, rows))
    residual = np.empty_like(fit)
    scratch = (*np.empty((2, NODES), np.int64), np.zeros(NODES, NODE), np.empty(rows, np.uint8))
    forests = np.zeros((size, *forest.shape), NODE)
    fits = np.empty((size, rows), np.float32)
    ks = np.empty(size)

    for draws, kept in ((settings.burn_in, False), (settings.draws, True)):
        for start in range(0, draws, size):
            checkpoint()
            count = min(size, draws - start)
            rng.random(out=uniforms[: count * sweeps_per_draw])
            run_sweeps(
                *(forest, leaf_of, fit, k, settings.k is None),
                *(columns.bins, cut_counts, sign, rng),
                *(uniforms[: count * sweeps_per_draw], residual, scratch),
                *(forests, fits, ks[:count]),
            )
            k = float(ks[count - 1])
            if kept:
                yield Batch(forests[:count], fits[:count], ks[:count])
