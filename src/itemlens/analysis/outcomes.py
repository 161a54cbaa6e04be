"""An analysis that has reached its decisions. It still holds the people and the fits, for `describe` or a study."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from itemlens.analysis.anchors import Anchors, describe
from itemlens.analysis.decisions import Row
from itemlens.data.blocks import Blocks
from itemlens.data.evidence import Evidence
from itemlens.data.responses import Responses
from itemlens.methods.base import Method, Run
from itemlens.models.store import Store
from itemlens.settings import Settings


@dataclass(frozen=True, eq=False)
class Contrast:
    """One method on one set of groups. A variable has one, or one for each group if the reference is pooled."""

    responses: Responses
    anchors: Anchors
    evidence: Evidence
    store: Store
    vouched: frozenset[str] = frozenset()
    alone: Anchors | None = None
    """In a joint analysis, this variable's anchors by itself. Its curves and totals hold nothing else equal."""


@dataclass(frozen=True, eq=False)
class MethodOutcome:
    method: Method
    label: str
    contrasts: tuple[Contrast, ...]
    rows: tuple[Row, ...]
    failure: str | None
    of_all_groups: Evidence | None = None
    """Under a pooled reference, the analysis of all groups at once, for what it says of each group."""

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

    @property
    def blocks(self) -> Blocks:
        blocks = Blocks.joined([contrast.evidence.blocks for contrast in self.contrasts])
        if whole := self.of_all_groups:
            return replace(blocks, group_means=whole.blocks.group_means, departures=whole.blocks.departures)
        return blocks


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
    def notes(self) -> list[str]:
        return [*self.own_notes, *(f"{outcome.label}: {note}" for outcome in self.methods for note in outcome.notes)]


@dataclass(frozen=True, eq=False)
class Analysis:
    responses: Responses
    settings: Settings
    variables: tuple[VariableOutcome, ...]
    store: Store
    run: Run
    retest: Callable[[Method, bool], list[MethodOutcome]]
    """A method's outcome for each variable, on the same fits: with the others held equal, or not."""
