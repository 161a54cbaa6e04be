"""Answers arranged for fitting: sorted into blocks of one group, with repeated patterns merged."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from itemlens.engines.answers import Answers
from itemlens.engines.arrays import Array, Matrix, assembled, dense, divide, starts
from itemlens.parallel import slices

_KEPT_ENTRIES = 1 << 24
"""Indicator matrices up to this many entries are kept between iterations; larger ones are rebuilt block by block."""
_MERGED_BITS = 22
"""Patterns rarely repeat once a test has more than 2**22 of them."""


class Patterns(NamedTuple):
    """The different ways in which some rows answered some items."""

    marks: Array
    """(patterns, the items' cells + 1): 1 in the cells that were chosen, and in the last column."""
    of_row: Array


@dataclass(frozen=True, eq=False)
class Sample:
    answers: Answers
    original: Answers
    """As given, one row a person. Counts and correlations must come from these, since `answers` has merged rows."""
    weights: Array
    covariates: Array
    """(rows, covariates)"""
    first_row: Array
    """Where each group's rows begin, and where the last group's end."""
    people: sparse.csr_array
    """(people, rows): each person's share of each row."""

    @classmethod
    def arrange(
        cls, answers: Answers, membership: sparse.csr_array, weights: Array, covariates: Array | None = None
    ) -> "Sample":
        """`membership` is (people, groups): a single 1, or interpolation shares for a continuous variable."""
        covariates = np.empty((answers.people, 0)) if covariates is None else covariates
        entries = membership.tocoo()
        person, group = entries.coords

        # Similar scores side by side let a block skip the abilities that none of its people can have.
        keys = [divide(*answers.totals)[person], group]
        merging = not covariates.size and np.log2(answers.categories + answers.incomplete_items).sum() <= _MERGED_BITS
        if merging:
            radix = np.cumprod(np.append(1.0, answers.categories[:-1] + 1))[answers.item_of_cell]
            keys.insert(0, answers.person_sums(radix * (answers.category_of_cell + 1))[person])
        order = np.lexsort(keys)
        is_new = np.ones(len(order), bool)
        if merging:
            is_new[1:] = (np.diff(keys[0][order]) != 0) | (np.diff(group[order]) != 0)
        shares = sparse.csr_array(
            (entries.data[order], (person[order], np.cumsum(is_new) - 1)), shape=(answers.people, is_new.sum())
        )
        kept = order[is_new]
        first_row = starts(np.bincount(group[kept], minlength=membership.shape[1]))
        return cls(answers.take(person[kept]), answers, shares.T @ weights, covariates[person[kept]], first_row, shares)

    def thinned(self, rows: int) -> "Sample":
        """About this many rows, evenly spread over each group's scores. A row keeps its weight."""
        step = round(len(self.weights) / rows)
        if step < 2:
            return self
        group = np.repeat(np.arange(self.groups), np.diff(self.first_row))
        # Ties in score are broken by the answers, so that the order of the file does not matter.
        fingerprint = self.answers.person_sums(np.sqrt(self.answers.cell_counts + 1) * self.answers.category_of_cell)
        order = np.lexsort([fingerprint.round(6), divide(*self.answers.totals), group])
        kept = order[(np.arange(len(order)) - self.first_row[group]) % step == 0]
        first_row = starts(np.bincount(group[kept], minlength=self.groups))
        answers = self.answers.take(kept)
        return Sample(
            answers, self.original, self.weights[kept], self.covariates[kept], first_row, self.people[:, kept]
        )

    @property
    def groups(self) -> int:
        return len(self.first_row) - 1

    @cached_property
    def group_weights(self) -> Array:
        return np.diff(np.append(0, np.cumsum(self.weights))[self.first_row])

    def blocks(self, size: int) -> list[tuple[int, slice]]:
        return [
            (group, slice(start + part.start, start + part.stop))
            for group, (start, stop) in enumerate(zip(self.first_row[:-1], self.first_row[1:], strict=True))
            for part in slices(stop - start, size)
        ]

    @cached_property
    def to_cells(self) -> Matrix:
        """As `Answers.to_cells`, with further cells for the ability density: a constant, then each covariate."""
        signs, rows, columns, (indicators, cells) = self.answers.links
        extra = np.arange(1 + self.covariates.shape[1])
        entries = (
            np.append(signs, np.ones(len(extra))),
            np.append(rows, indicators - 1 + extra),
            np.append(columns, cells + extra),
        )
        return assembled(*entries, (indicators + len(extra) - 1, cells + len(extra)))

    @cached_property
    def from_cells(self) -> Matrix:
        return self.to_cells.T

    @cached_property
    def _kept(self) -> dict[tuple[int, int], Matrix]:
        return {}

    def indicators(self, rows: slice) -> Matrix:
        if (known := self._kept.get((rows.start, rows.stop))) is not None:
            return known
        marks = self.answers.indicators(rows)
        if self.covariates.size and self.answers.is_sparse:
            marks = sparse.hstack([marks, sparse.csr_array(self.covariates[rows])], format="csr")
        elif self.covariates.size:
            marks = np.hstack([marks, self.covariates[rows]])
        if marks.size / marks.shape[0] * len(self.weights) <= _KEPT_ENTRIES:
            self._kept[rows.start, rows.stop] = marks
        return marks

    @cached_property
    def _kept_patterns(self) -> dict[tuple[int, int, tuple[int, ...]], Patterns]:
        return {}

    def patterns(self, rows: slice, items: tuple[int, ...]) -> Patterns:
        key = (rows.start, rows.stop, items)
        if key not in self._kept_patterns:
            ordered = sorted(items)
            codes = np.ascontiguousarray(dense(self.answers.codes[rows][:, ordered]))
            _, first, of_row = np.unique(codes.view(f"V{len(items)}")[:, 0], return_index=True, return_inverse=True)
            categories = self.answers.categories[ordered]
            chosen = codes[first].repeat(categories, axis=1) == np.concatenate([1 + np.arange(k) for k in categories])
            marks = np.column_stack([chosen, np.ones(len(first), bool)])
            self._kept_patterns[key] = Patterns(marks, of_row.astype(np.int32))
        marks, of_row = self._kept_patterns[key]
        return Patterns(marks.astype(float), of_row)

    def density_rows(self, rows: slice) -> tuple[Array, Array]:
        """The rows that the ability density sees, and their weights. Without covariates, one stands for all."""
        weights = self.weights[rows]
        if not self.covariates.size:
            return np.ones((1, 1)), weights.sum(keepdims=True)
        return np.column_stack([np.ones(len(weights)), self.covariates[rows]]), weights
