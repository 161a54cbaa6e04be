"""The parameter table: what a model estimates, and how that gives each group's item parameters and density.

Each group has its own *local* parameters. They are linear in the table's one vector:

    local[group, position] = sum over blocks and their sets of  design[group, set] x multiple x vector[set, parameter]

So a bank, a rating scale model, partial invariance and a testlet are all rows of a table, and none is a flag.
"""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np
from scipy import sparse

from itemlens.engines.arrays import Array, Matrix, assembled, spread_over, starts


class Status(Enum):
    FREE = "estimated, under a prior that does little more than keep it finite"
    SHARED = "as free, with one value for several items"
    PENALISED = "estimated, and shrunk to its prior mean"
    UNIT = "as penalised, but it only chooses the unit of ability, so tests and errors take it as known"
    FIXED = "held at its prior mean"
    CONSTRAINED = "held at zero under the null hypothesis, which can be tested; a fit may free it"


@dataclass(frozen=True, eq=False)
class Block:
    """Rows of the table that are alike."""

    name: str
    status: Status
    local: Array
    """The local parameters that the block adds to."""
    prior_sd: Array | float = 1.0
    prior_mean: Array | float = 0.0
    owner: Array | None = None
    """Which parameter of the block adds to each of `local`, from 0. Default: each has its own."""
    multiple: Array | float = 1.0
    design: Array | None = None
    """(groups, sets): the block has a set of parameters for each column. Default: one set, alike in all groups."""
    start: Array | float | None = None
    """Default: what the answers suggest for an item's intercept, slopes and shapes, and otherwise the prior mean."""
    count: int | None = None
    """For a block that adds to no local parameter, how many it has."""
    centring: Array | None = None
    """(sets,) weights. Half the square of each parameter's weighted sum over the sets is a penalty. It holds the
    groups' average at zero as a centred design would, and leaves each set acting on one group alone."""

    @cached_property
    def owners(self) -> Array:
        return np.arange(len(self.local)) if self.owner is None else self.owner

    @cached_property
    def set_size(self) -> int:
        return int(self.owners.max(initial=-1)) + 1 if self.count is None else self.count

    @property
    def sets(self) -> int:
        return 1 if self.design is None else self.design.shape[1]

    def column(self, values: Array | float) -> Array:
        """A value for each of the block's parameters, from one value or from one for each parameter of a set."""
        return np.full((self.sets, self.set_size), values, float).ravel()


def shared(name: str, local: Array, prior_sd: float, start: float, multiple: Array | float = 1.0) -> Block:
    """One parameter for all of `local`."""
    return Block(name, Status.SHARED, local, prior_sd, owner=np.zeros(len(local), int), multiple=multiple, start=start)


@dataclass(frozen=True, eq=False)
class ParameterTable:
    blocks: tuple[Block, ...]
    groups: int
    local_size: int

    @cached_property
    def span(self) -> dict[str, slice]:
        """Each block's stretch of the vector."""
        edges = starts([block.sets * block.set_size for block in self.blocks]).tolist()
        return {block.name: slice(*ends) for block, *ends in zip(self.blocks, edges, edges[1:], strict=False)}

    def __getitem__(self, name: str) -> Block:
        return next(block for block in self.blocks if block.name == name)

    def positions(self, name: str) -> Array:
        """(sets, parameters of a set) in the vector."""
        span = self.span[name]
        return self._all_positions[span].reshape(self[name].sets, self[name].set_size)

    @cached_property
    def _all_positions(self) -> Array:
        return np.arange(self.size)

    @property
    def size(self) -> int:
        return len(self.prior_mean)

    def having(self, *statuses: Status) -> Array:
        """The positions of the parameters of these statuses."""
        matches = [block.status in statuses for block in self.blocks]
        return np.flatnonzero(np.repeat(matches, [block.sets * block.set_size for block in self.blocks]))

    def of_group(self, group: int) -> Array:
        """The positions of the parameters that act on one group, without those that are alike in all."""
        own = [self.positions(b.name)[b.design[group] != 0].ravel() for b in self.blocks if b.design is not None]
        return np.concatenate(own)

    @cached_property
    def prior_mean(self) -> Array:
        return np.concatenate([block.column(block.prior_mean) for block in self.blocks])

    @cached_property
    def prior_precision(self) -> Array:
        return np.concatenate([block.column(block.prior_sd) for block in self.blocks]) ** -2.0

    @cached_property
    def centring(self) -> sparse.csr_array | None:
        """(vector, vector): the curvature of the blocks' centring penalties, if there are any."""
        rows = []
        for block in self.blocks:
            if block.centring is not None and block.set_size:
                rows.append(spread_over(self.positions(block.name).T, block.centring, self.size))
        return sparse.csr_array(sparse.vstack(rows).T @ sparse.vstack(rows)) if rows else None

    def _map(self, designs: dict[str, Array], groups: int) -> Matrix:
        entries = []
        for block in self.blocks:
            if (design := designs.get(block.name)) is None:
                continue
            group, column = np.nonzero(design)
            values = design[group, column, None] * np.full(len(block.local), block.multiple)
            rows = (self.local_size * group)[:, None] + block.local
            columns = (self.span[block.name].start + block.set_size * column)[:, None] + block.owners
            entries.append((values.ravel(), rows.ravel(), columns.ravel()))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        return assembled(values, rows, columns, (groups * self.local_size, self.size))

    @cached_property
    def to_local(self) -> Matrix:
        """(groups x local parameters, vector)"""
        everyone = np.ones((self.groups, 1))
        designs = {block.name: everyone if block.design is None else block.design for block in self.blocks}
        return self._map(designs, self.groups)

    @cached_property
    def from_local(self) -> Matrix:
        return self.to_local.T

    @cached_property
    def to_common(self) -> Matrix:
        """(local parameters, vector): the part that is alike in all groups."""
        return self._map({block.name: np.ones((1, 1)) for block in self.blocks if block.design is None}, 1)

    def carried_over(self, start: Array, other: "ParameterTable", vector: Array) -> Array:
        """`start`, with the values in another table's vector of each block that both estimate at the same size."""
        carried = start.copy()
        for block in self.blocks:
            values = vector[other.span.get(block.name, slice(0))]
            if block.status is not Status.FIXED and len(values) == block.sets * block.set_size:
                carried[self.span[block.name]] = values
        return carried
