"""What a method of several variables sees besides the one under analysis."""

from dataclasses import dataclass

from itemlens.data.responses import Responses


@dataclass(frozen=True, eq=False)
class Background:
    everyone: Responses
    """With every grouping variable, and the people for whom some are unknown."""
    views: tuple[Responses, ...]
    """What methods see of each grouping variable: its people, and the items that it can test."""
    anchors: frozenset[str] | None = None
    """The items taken as fair for every grouping variable. Default: found from the data, for each."""
