"""Background variables as the columns by which items may differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from itemlens.data.responses import Covariates, Grouping, Responses
from itemlens.engines.arrays import Array, divide, standardised
from itemlens.engines.splines import natural_spline
from itemlens.errors import listing
from itemlens.models.covariates import whitened

_KNOTS = np.linspace(0.05, 0.95, 4)
"""Quantiles, as Harrell (2015) places four knots. They give two curved terms."""
_FEWEST_VALUES_TO_CURVE = 7
_ALIASED = 0.999
_HARD_TO_TELL = 0.9
"""The share of a column's variance that the other variables explain: a variance inflation of 10."""
_PARTNER_SHARE = 0.25
"""Of the strongest partner's standardised coefficient, for another variable to be named beside it."""


class Term(IntEnum):
    MAIN = 0
    """A label against the reference, or a quantity's line."""
    CURVED = 1
    UNKNOWN = 2


class Variable(NamedTuple):
    name: str
    values: Array
    """(people, columns): a quantity, or 0/1 for each label but the reference. NaN where unknown."""
    labels: tuple[str, ...]
    """Of the columns."""
    is_quantity: bool
    reference: str = "other"

    @classmethod
    def of(cls, grouping: Grouping) -> "Variable":
        if grouping.values is not None:
            return cls(grouping.name, grouping.values[:, None], grouping.labels[1:], True)
        codes = grouping.codes[:, None]
        values = np.where(codes < 0, np.nan, codes == np.arange(1, len(grouping.labels)))
        return cls(grouping.name, values, grouping.labels[1:], False, grouping.labels[0])

    @property
    def is_unknown(self) -> Array:
        return np.isnan(self.values[:, 0])


def covariate_variables(covariates: Covariates | None) -> Iterator[Variable]:
    if covariates is None:
        return
    names = np.array(covariates.names)
    for source in dict.fromkeys(covariates.sources):
        own = np.array(covariates.sources) == source
        marks = own & (names == f"{source} unknown")
        values = covariates.values[:, own & ~marks]
        labels = tuple(names[own & ~marks].tolist())
        if not labels:  # it varies only in being known
            yield Variable(source, covariates.values[:, marks], (f"{source} unknown",), False)
            continue
        values[covariates.values[:, marks].any(axis=1)] = np.nan
        is_quantity = labels == (source,) and not np.isin(values[~np.isnan(values)], (0, 1)).all()
        if labels == (source,) and not is_quantity:
            yield Variable(source, values, ("1",), False, "0")
        else:
            yield Variable(source, values, labels, is_quantity)


def as_covariates(groupings: Sequence[Grouping], covariates: Covariates | None) -> Covariates | None:
    """The covariates, with some grouping variables among them."""
    columns = (
        [] if covariates is None else list(zip(covariates.names, covariates.sources, covariates.values.T, strict=True))
    )
    for variable in map(Variable.of, groupings):
        name = variable.name
        names = [name] if variable.is_quantity else [f"{name}={label}" for label in variable.labels]
        columns += [(own, name, values) for own, values in zip(names, _at_means(variable).T, strict=True)]
        if variable.is_unknown.any():
            columns.append((f"{name} unknown", name, variable.is_unknown))
    if not columns:
        return None
    labelled, sources, values = zip(*columns, strict=True)
    return Covariates(np.column_stack(values).astype(float), labelled, sources)


def _at_means(variable: Variable) -> Array:
    known = variable.values[~variable.is_unknown]
    return np.where(np.isnan(variable.values), known.sum(axis=0) / max(len(known), 1), variable.values)


def _curved_terms(values: Array) -> Array:
    """Of unit variance, and uncorrelated with the line and with each other."""
    z = standardised(values)
    knots = np.unique(np.quantile(z, _KNOTS))
    if len(np.unique(z)) < _FEWEST_VALUES_TO_CURVE or len(knots) < 3:
        return np.empty((len(z), 0))
    terms = standardised(natural_spline(z, knots))
    return whitened(terms - np.outer(z, z @ terms) / len(z))


def _own_columns(variable: Variable) -> Array:
    """With NaN where unknown. A unit of a quantity is two SDs, as from one SD below its mean to one above."""
    if not variable.is_quantity:
        return variable.values
    known = variable.values[~variable.is_unknown, 0]
    terms = np.column_stack([standardised(known), _curved_terms(known)]) / 2
    columns = np.full((len(variable.values), terms.shape[1]), np.nan)
    columns[~variable.is_unknown] = terms
    return columns


def _filled(columns: Array, others: Array) -> Array:
    """Unknown values as the other variables predict them. At the mean, they would leave their DIF to any proxy."""
    is_unknown = np.isnan(columns[:, 0])
    if not is_unknown.any():
        return columns
    design = np.column_stack([np.ones(len(others)), standardised(others)])
    coefficients = np.linalg.lstsq(design[~is_unknown], columns[~is_unknown], rcond=1e-6)[0]
    return np.where(is_unknown[:, None], design @ coefficients, columns)


@dataclass(frozen=True, eq=False)
class Moderators:
    variables: tuple[Variable, ...]
    values: Array
    """(people, columns)"""
    owner: Array
    """(columns,) positions in `variables`."""
    part: Array

    @classmethod
    def of(cls, responses: Responses) -> "Moderators":
        """The grouping variables, and then the covariates."""
        variables = [*map(Variable.of, responses.groupings)]
        tested = {variable.name for variable in variables}
        for variable in covariate_variables(responses.covariates):
            if variable.name not in tested and np.ptp(_at_means(variable), axis=0).any():
                variables.append(variable)
        columns = []
        owner: list[int] = []
        parts: list[Term] = []
        for number, variable in enumerate(variables):
            others = [_at_means(other) for other in variables if other is not variable]
            own = _filled(_own_columns(variable), np.hstack([np.empty((responses.people, 0)), *others]))
            columns.append(own)
            parts += [Term.MAIN if k < len(variable.labels) else Term.CURVED for k in range(own.shape[1])]
            if variable.is_unknown.any():
                columns.append(variable.is_unknown[:, None])
                parts.append(Term.UNKNOWN)
            owner += [number] * (len(parts) - len(owner))
        return cls(tuple(variables), np.hstack(columns).astype(float), np.array(owner), np.array(parts))

    @cached_property
    def centred(self) -> Array:
        return self.values - self.values.mean(axis=0)

    @property
    def straight(self) -> Array:
        """(people, columns) without the curved terms."""
        return self.values[:, self.part != Term.CURVED]

    def as_given(self) -> Array:
        """`straight` in the variables' own units. A quantity whose range does not hold zero is centred."""
        values = self.values.copy()
        for variable in self.variables:
            if variable.is_quantity:
                known = variable.values[~variable.is_unknown]
                offset = known.mean() if known.min() <= 0 <= known.max() else 0
                column = self.main_columns(variable.name)
                values[:, column] = offset + 2 * known.std() * values[:, column]
        return values[:, self.part != Term.CURVED]

    def main_columns(self, name: str) -> Array:
        number = [variable.name for variable in self.variables].index(name)
        return np.flatnonzero((self.owner == number) & (self.part == Term.MAIN))

    def variable_of(self, column: int) -> Variable:
        return self.variables[self.owner[column]]

    def label_of(self, column: int) -> str:
        variable = self.variable_of(column)
        if self.part[column] == Term.UNKNOWN:
            return f"{variable.name} unknown"
        label = variable.labels[column - self.main_columns(variable.name)[0]]
        is_named = label.startswith(f"{variable.name}=") or label == variable.name
        return variable.name if variable.is_quantity else label if is_named else f"{variable.name}={label}"

    @cached_property
    def _precision(self) -> Array:
        z = standardised(self.values)
        return np.linalg.inv(z.T @ z / len(z) + 1e-8 * np.eye(z.shape[1]))

    @cached_property
    def explained(self) -> Array:
        """(columns,) the share of what its own variable's other columns leave of each, that other variables explain."""
        shares = np.empty(len(self.owner))
        for number in range(len(self.variables)):
            own = self.owner == number
            z = standardised(self.values[:, own])
            alone = np.linalg.inv(z.T @ z / len(z) + 1e-8 * np.eye(own.sum()))
            shares[own] = 1 - divide(np.diag(alone), np.diag(self._precision)[own])
        return shares

    def partners(self, column: int) -> str:
        """The other variables that explain a column."""
        strength = np.abs(self._precision[column]) * (self.owner != self.owner[column])
        named = np.unique(self.owner[strength >= _PARTNER_SHARE * strength.max()])
        return listing(self.variables[number].name for number in named)

    def why_untestable(self, column: int) -> str | None:
        if self.explained[column] < _ALIASED:
            return None
        return f"{self.label_of(column)} cannot be told apart from {self.partners(column)}. Leave one of them out."

    def tangles(self, name: str) -> tuple[str, ...]:
        """Names the variables that are hard to tell from this one."""
        columns = self.main_columns(name)
        column = columns[self.explained[columns].argmax()]
        if reason := self.why_untestable(column):
            return (reason,)
        if self.explained[column] < _HARD_TO_TELL:
            return ()
        return (
            f"{self.label_of(column)} is hard to tell apart from {self.partners(column)}: they share "
            f"{self.explained[column]:.0%} of its variance, so its effects are imprecise.",
        )
