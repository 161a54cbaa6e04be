"""What a worker tells the server about a file, as plain data."""

from dataclasses import dataclass
from typing import Any

Values = dict[str, list[str]]
"""Settings as a form holds them: the texts of each field that is not at its default."""


@dataclass(frozen=True)
class ColumnOutline:
    name: str
    labels: dict[str, int]
    """Each value with its count, if they are few enough to be groups or answers."""
    distinct: int
    is_numeric: bool
    summary: str

    @property
    def is_quantity(self) -> bool:
        """Past a dozen values, a number is seldom a group's code."""
        return self.is_numeric and self.distinct > 12


@dataclass(frozen=True)
class Outline:
    """A file's columns, before any has a role."""

    rows: int
    columns: list[ColumnOutline]
    notes: tuple[str, ...]
    suggested: Values
    """To start the form with."""
    possible: Values
    """To offer: a column named weight may as well be in kilograms."""
    methods: dict[str, str]
    """Their titles, by name."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]


@dataclass(frozen=True)
class Reading:
    """What `check` found."""

    overview: list[str]
    notes: list[str]
    header: list[str]
    rows: list[tuple[Any, ...]]
