"""What a method returns: its findings by comparison and item, before any adjustment or decision."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from itemlens.data.blocks import Blocks
from itemlens.engines.arrays import Array
from itemlens.engines.inference import ChiSquare, critical_value

ALL_GROUPS = "(all)"
DELTA_PER_LOGIT = 2.35
SIZES = ("negligible", "moderate", "large")
Table = dict[str, Any]
"""Columns by name, each a sequence or an array."""


@dataclass(frozen=True)
class Scale:
    """The unit of an effect, and where moderate and large begin."""

    name: str
    moderate: float
    large: float
    large_must_exceed_moderate: bool = False
    """The ETS rule: large only if also significantly above the moderate bound."""

    def size(self, magnitude: float, se: float, significant: bool) -> str:
        if not significant or not magnitude >= self.moderate:
            return SIZES[0]
        is_sure = not self.large_must_exceed_moderate or magnitude - self.moderate > 1.645 * se
        return SIZES[2] if magnitude >= self.large and is_sure else SIZES[1]


DELTA = Scale("delta", 1.0, 1.5, large_must_exceed_moderate=True)
STANDARDISED = Scale("standardised difference", 0.17, 0.25)
PROPORTION = Scale("difference in proportion", 0.05, 0.10)


def usual_scales(binary: Array) -> Array:
    """Delta for binary items, and the standardised difference for ordered ones."""
    return np.array([STANDARDISED, DELTA])[binary.astype(int)]


@dataclass(eq=False)
class Findings:
    """One comparison, or the test across all groups. Each array has an entry for each item; NaN or None is absent.

    An item is testable if it has a p-value or the method's own `flagged`. Otherwise its `note` says why not.
    """

    effect: Array
    """Positive where the focal group scores higher at equal ability."""
    scale: Array
    se: Array
    ci_low: Array
    ci_high: Array
    statistic: Array
    df: Array
    p: Array
    flagged: Array
    """The method's own verdict, for a rule with no p-value."""
    unsigned: Array
    """For crossing DIF, the effect with both sides counted as positive. It then sets the size."""
    size: Array
    """The method's own size class, where that does not follow from the effect."""
    pattern: Array
    note: Array
    referred_with: Array
    """The name of the item's testlet, if that goes to review as a whole."""
    points: Array
    """The focal group's gain in item points at equal ability, averaged over its people."""
    points_se: Array
    shift: Array
    """The uniform part of the DIF, in logits."""
    shift_se: Array
    uniform: ChiSquare
    """The parts of a test: of a shift of the curve, of any other change in it, and of both together."""
    non_uniform: ChiSquare
    overall: ChiSquare
    extras: dict[str, Array] = field(default_factory=dict)
    """Further columns of the method's own table. Nothing else reads them."""

    @classmethod
    def blank(cls, items: int, note: str | None = None) -> "Findings":
        texts = ("scale", "flagged", "size", "pattern", "note", "referred_with")
        columns: dict[str, Any] = {
            name: np.full(items, None) if name in texts else np.full(items, np.nan) for name in _COLUMNS
        }
        columns["note"][:] = note
        tests: dict[str, Any] = {name: ChiSquare(*np.full((3, items), np.nan)) for name in _TESTS}
        return cls(**columns, **tests)

    def copy(self) -> "Findings":
        return Findings.placed([(np.ones(len(self.p), bool), self)])

    def select(self, kept: Array) -> "Findings":
        """Those of the items where the mask `kept` is true."""
        columns: dict[str, Any] = {name: getattr(self, name)[kept] for name in _COLUMNS}
        columns |= {name: ChiSquare(*(part[kept] for part in getattr(self, name))) for name in _TESTS}
        return Findings(**columns, extras={name: column[kept] for name, column in self.extras.items()})

    def _test_columns(self) -> dict[str, Array]:
        return {f"{name}_{part}": values for name in _TESTS for part, values in getattr(self, name)._asdict().items()}

    def _arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in _COLUMNS} | self._test_columns()

    def own_columns(self) -> dict[str, Array]:
        """The method's own table: the numbers that it gave and that items.csv has no column for."""
        columns = self._test_columns() if np.isfinite(self.overall.p).any() else {}
        for name in ("points", "points_se", "shift", "shift_se"):
            if np.isfinite(getattr(self, name)).any():
                columns[name] = getattr(self, name)
        return columns | self.extras

    @property
    def testable(self) -> Array:
        return np.isfinite(self.p) | np.not_equal(self.flagged, np.array(None))

    def set_effect(self, effect: Array, se: Array, scale: Scale | Array, df: float = np.inf) -> None:
        margin = critical_value(df) * se
        self.effect[:] = effect
        self.se[:] = se
        self.scale[:] = scale
        self.ci_low[:] = effect - margin
        self.ci_high[:] = effect + margin

    def set_test(self, test: ChiSquare) -> None:
        self.statistic[:], self.df[:], self.p[:] = test

    def add_note(self, where: Any, text: str) -> None:
        for item in np.atleast_1d(np.arange(len(self.note))[where]):
            self.note[item] = f"{self.note[item]} {text}" if self.note[item] else text

    def withdraw(self, where: Any, reason: str) -> None:
        """Make some items not testable."""
        blank = Findings.blank(1, reason)._arrays()
        for name, column in self._arrays().items():
            column[where] = blank[name][0]
        for column in self.extras.values():
            column[where] = np.nan

    @classmethod
    def placed(cls, parts: "Sequence[tuple[Array, Findings]]") -> "Findings":
        """Each part's findings in the places where its mask is true, and blanks between them."""
        wide = cls.blank(len(parts[0][0]))
        arrays = wide._arrays()
        for kept, part in parts:
            for name, column in part._arrays().items():
                arrays[name][kept] = column
            for name, column in part.extras.items():
                wide.extras.setdefault(name, np.full(len(kept), np.nan))[kept] = column
        return wide


_TESTS = ("uniform", "non_uniform", "overall")
_COLUMNS = [column.name for column in fields(Findings) if column.name not in ("extras", *_TESTS)]


@dataclass(frozen=True, eq=False)
class Evidence:
    comparisons: tuple[Findings, ...]
    omnibus: Findings | None = None
    """The test across all groups, where there are three or more."""
    tables: dict[str, Table] = field(default_factory=dict)
    """Further CSV files, by name. Nothing else reads them."""
    notes: tuple[str, ...] = ()
    anchor: Array | None = None
    """(comparisons, items): the anchors that the method would use next. Default: the items that it does not flag."""
    anchor_notes: tuple[str, ...] = ()
    blocks: Blocks = field(default_factory=Blocks)


def stacked(tables: Sequence[Table]) -> Table:
    """Tables one below another. A column that a table lacks is empty there."""
    names = dict.fromkeys(name for table in tables for name in table)
    lengths = [len(next(iter(table.values()), ())) for table in tables]
    return {
        name: [
            value.item() if isinstance(value, np.generic) else value
            for table, length in zip(tables, lengths, strict=True)
            for value in table.get(name, [None] * length)
        ]
        for name in names
    }


def labelled(table: Table, **labels: Any) -> Table:
    """The table with constant columns in front."""
    length = len(next(iter(table.values()), ()))
    return {**{name: [value] * length for name, value in labels.items()}, **table}
