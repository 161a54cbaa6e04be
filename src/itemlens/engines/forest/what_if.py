"""Predictions for rows under many small changes ("settings") at once.

A row goes down each tree with a 64-bit mask: one bit for the row as observed and one for each of 63 settings. The
mask divides only at a node where a setting changes the answer, so only those paths are routed again.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic

from itemlens.engines.forest.batches import Batch
from itemlens.engines.forest.grower import CHILD, COLUMN, MISSING_RIGHT, THRESHOLD
from itemlens.engines.jit import kernel

BITS = 64
EVERY_BIT = np.uint64(2**BITS - 1)

step = kernel(_nrt=False, no_cpython_wrapper=True, forceinline=True)
vector_step: Any = intrinsic
index: Any = np.uint64  # an unsigned index spares Numba's test for a negative one


@dataclass(frozen=True)
class Router:
    """A batch of trees, laid out for routing."""

    trees: int
    offsets: np.ndarray
    links: np.ndarray
    """(nodes, 2): the place of a node's question in the table of answers, and its left child."""
    values: np.ndarray
    """(nodes, outputs) float32."""

    @classmethod
    def of(cls, batch: Batch, offsets: np.ndarray, values: np.ndarray) -> "Router":
        nodes = batch.nodes
        links = np.empty((len(nodes), 2), dtype=np.uint32)
        links[:, 0] = 2 * (offsets[nodes[:, COLUMN]] + nodes[:, THRESHOLD]) + nodes[:, MISSING_RIGHT]
        links[:, 1] = nodes[:, CHILD]
        return cls(batch.trees, offsets, links, np.ascontiguousarray(values, dtype=np.float32))

    def add(self, totals: np.ndarray, codes: np.ndarray, columns: np.ndarray, new_codes: np.ndarray) -> None:
        """Add the trees' predictions to `totals` (rows, settings + 1, outputs), the rows as observed last.

        `codes` is (rows, columns). Setting s puts `new_codes[row, s, :]` in the distinct columns `columns[s, :]`.
        """
        visits = len(self.links) + 2
        _add_predictions(
            totals,
            np.ascontiguousarray(codes),
            np.ascontiguousarray(columns, dtype=np.uint32),
            np.ascontiguousarray(new_codes),
            self.offsets,
            self.trees,
            self.links,
            self.values,
            np.zeros(self.offsets[-1], dtype=np.uint64),
            np.empty(2 * self.offsets[-1], dtype=np.uint64),
            np.empty((visits, 2), dtype=np.uint64),
            np.empty(visits, dtype=np.uint32),
            np.empty(BITS, dtype=np.float32),
            np.empty(len(columns) + 1, dtype=np.uint8),
        )


@vector_step
def _add_where(_: Any, sums: Any, mask: Any, value: Any) -> Any:
    """Add `value` to sums[bit] for each bit set in `mask`, by vector instructions."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        floats = ir.VectorType(ir.FloatType(), BITS)
        places = ir.VectorType(ir.IntType(32), BITS)
        array = context.make_array(signature.args[0])(context, builder, args[0])
        address = builder.bitcast(array.data, floats.as_pointer())
        first = builder.insert_element(floats(None), args[2], ir.IntType(32)(0))
        before = builder.load(address, align=4)
        after = builder.fadd(before, builder.shuffle_vector(first, first, places(None)))
        chosen = builder.bitcast(args[1], ir.VectorType(ir.IntType(1), BITS))
        builder.store(builder.select(chosen, after, before), address, align=4)

    return types.void(sums, types.uint64, types.float32), generate


@step
def _tabulate_answers(holders: np.ndarray, offsets: np.ndarray, goes_left: np.ndarray) -> None:
    """From the bits that hold each code (cleared here) to the bits that go left at every possible split."""
    for column in range(len(offsets) - 1):
        missing = holders[offsets[column]]
        below = np.uint64(0)
        for place in range(offsets[column], offsets[column + 1]):
            below |= holders[index(place)]
            holders[index(place)] = 0
            goes_left[index(2 * place)] = below
            goes_left[index(2 * place + 1)] = below & ~missing


@step
def _route(trees: int, links: np.ndarray, goes_left: np.ndarray, queue: np.ndarray, leaves: np.ndarray) -> int:
    """Visit all trees breadth first, so that no step waits for the last or branches on the data.

    Returns the number of leaves reached; `leaves` holds their places in the queue of (node, mask).
    """
    for tree in range(trees):
        queue[tree, 0] = tree
        queue[tree, 1] = EVERY_BIT
    head = 0
    tail = trees
    reached = 0
    while head < tail:
        node = queue[index(head), 0]
        mask = queue[index(head), 1]
        child = links[node, 1]
        leaves[index(reached)] = head
        reached += child == 0
        mask &= np.uint64(-np.int64(child != 0))
        left = mask & goes_left[links[node, 0]]
        queue[index(tail), 0] = child
        queue[index(tail), 1] = left
        tail += left != 0
        queue[index(tail), 0] = child + np.uint64(1)
        queue[index(tail), 1] = mask ^ left
        tail += mask != left
        head += 1
    return reached


@kernel(_nrt=False)
def _add_predictions(
    totals: np.ndarray,
    codes: np.ndarray,
    columns: np.ndarray,
    new_codes: np.ndarray,
    offsets: np.ndarray,
    trees: int,
    links: np.ndarray,
    values: np.ndarray,
    holders: np.ndarray,
    goes_left: np.ndarray,
    queue: np.ndarray,
    leaves: np.ndarray,
    sums: np.ndarray,
    bit_of_setting: np.ndarray,
) -> None:
    settings = len(columns)
    for row in range(len(codes)):
        end = 0
        while end <= settings:
            start = end
            bits = 1
            for column in range(codes.shape[1]):
                holders[index(offsets[column] + codes[row, column])] = EVERY_BIT
            # A setting that changes nothing for this row shares bit 0 with the row as observed.
            while end < settings and bits < BITS:
                bit = np.uint64(1) << np.uint64(bits)
                changes = False
                for change in range(columns.shape[1]):
                    column = columns[index(end), change]
                    old = codes[row, column]
                    new = new_codes[row, index(end), change]
                    holders[index(offsets[column] + old)] ^= bit
                    holders[index(offsets[column] + new)] ^= bit
                    changes |= old != new
                bit_of_setting[index(end)] = bits * changes
                bits += changes
                end += 1
            if end == settings:
                bit_of_setting[end] = 0
                end += 1
            _tabulate_answers(holders, offsets, goes_left)
            reached = _route(trees, links, goes_left, queue, leaves)
            for output in range(values.shape[1]):
                for place in range(BITS):
                    sums[place] = 0
                for leaf in range(reached):
                    _add_where(sums, queue[leaves[leaf], 1], values[queue[leaves[leaf], 0], output])
                for setting in range(start, end):
                    totals[row, index(setting), output] += sums[bit_of_setting[index(setting)]]
