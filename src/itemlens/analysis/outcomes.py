"""The result of an analysis: the only input of a report."""

from dataclasses import dataclass
from functools import cached_property

from itemlens.analysis.anchors import Anchors, describe
from itemlens.analysis.decisions import REVIEW, Row
from itemlens.data.blocks import Blocks
from itemlens.data.evidence import Evidence, Table, labelled, stacked
from itemlens.data.responses import Responses
from itemlens.methods.base import Method
from itemlens.models.store import Store
from itemlens.settings import Settings


@dataclass(frozen=True, eq=False)
class Contrast:
    """One method on one set of groups. A variable has one, or one for each group if the reference is pooled."""

    responses: Responses
    anchors: Anchors
    evidence: Evidence
    store: Store


@dataclass(frozen=True, eq=False)
class MethodOutcome:
    method: Method
    label: str
    contrasts: tuple[Contrast, ...]
    rows: tuple[Row, ...]
    failure: str | None

    @property
    def pairwise(self) -> list[Row]:
        return [row for row in self.rows if not row.is_omnibus]

    @property
    def notes(self) -> list[str]:
        listed = [note for contrast in self.contrasts for note in (*contrast.evidence.notes, *contrast.anchors.notes)]
        return list(dict.fromkeys([*listed, *filter(None, [self.failure])]))

    @property
    def anchor_summary(self) -> str:
        endings = ("stopped", "cycled", "settled")
        worst = min(self.contrasts, key=lambda c: endings.index(c.anchors.ending) if c.anchors.ending in endings else 3)
        return describe(worst.anchors)

    def locate(self, focal: str) -> tuple[Contrast, int]:
        """The contrast that holds a focal group, and the group's comparison in it."""
        contrast = next(own for own in self.contrasts if focal in own.responses.grouping.labels[1:])
        return contrast, contrast.responses.grouping.labels.index(focal) - 1

    @property
    def blocks(self) -> Blocks:
        return Blocks.joined([contrast.evidence.blocks for contrast in self.contrasts])

    def table(self, name: str) -> Table:
        """One of the method's own tables; empty if it has none of that name."""
        return stacked([c.evidence.tables[name] for c in self.contrasts if name in c.evidence.tables])


@dataclass(frozen=True, eq=False)
class VariableOutcome:
    responses: Responses
    methods: tuple[MethodOutcome, ...]
    """The first decides; the rest are checks."""
    own_notes: tuple[str, ...]
    settings: Settings

    @property
    def name(self) -> str:
        return self.responses.grouping.name

    @property
    def deciding(self) -> MethodOutcome:
        return self.methods[0]

    @property
    def to_review(self) -> list[Row]:
        """Largest first. An item that only the test across groups finds is listed by that row."""
        rows = [row for row in self.deciding.pairwise if row.decision == REVIEW]
        found = {row.item for row in rows}
        rows += [
            row for row in self.deciding.rows if row.is_omnibus and row.decision == REVIEW and row.item not in found
        ]
        return sorted(rows, key=lambda row: -row.magnitude / (row.scale.moderate if row.scale else 1))

    @property
    def notes(self) -> list[str]:
        return [*self.own_notes, *(f"{outcome.label}: {note}" for outcome in self.methods for note in outcome.notes)]


@dataclass(frozen=True, eq=False)
class Analysis:
    responses: Responses
    settings: Settings
    variables: tuple[VariableOutcome, ...]

    @cached_property
    def rows(self) -> list[Row]:
        return [row for variable in self.variables for outcome in variable.methods for row in outcome.rows]

    @cached_property
    def tables(self) -> dict[str, Table]:
        """Each method's further columns, under its name; the tables that methods supply; and the anchor history."""
        parts: dict[str, list[Table]] = {}
        for variable in self.variables:
            for outcome in variable.methods:
                labels = {"variable": variable.name, "method": outcome.label}
                if rows := [row for row in outcome.rows if row.extras]:
                    names = dict.fromkeys(name for row in rows for name in row.extras)
                    table: Table = {key: [getattr(row, key) for row in rows] for key in ("item", "reference", "focal")}
                    table |= {name: [row.extras.get(name) for row in rows] for name in names}
                    parts.setdefault(outcome.method.name.replace("-", "_"), []).append(labelled(table, **labels))
                for name in dict.fromkeys(name for contrast in outcome.contrasts for name in contrast.evidence.tables):
                    parts.setdefault(name, []).append(labelled(outcome.table(name), **labels))
                for contrast in outcome.contrasts:
                    if contrast.anchors.history:
                        parts.setdefault("anchor_rounds", []).append(labelled(_rounds(contrast), **labels))
        return {name: stacked(tables) for name, tables in parts.items()}


def _rounds(contrast: Contrast) -> Table:
    responses = contrast.responses
    rounds = [
        (
            focal,
            number,
            int(row.sum()),
            ", ".join(item for item, kept in zip(responses.items, row, strict=True) if not kept),
        )
        for number, mask in enumerate(contrast.anchors.history, 1)
        for focal, row in zip(responses.grouping.labels[1:], mask, strict=True)
    ]
    return dict(zip(("focal", "round", "anchors", "left_out"), zip(*rounds, strict=True), strict=True))
