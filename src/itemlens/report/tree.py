"""A DIF tree in words, and drawn."""

from dataclasses import dataclass

from itemlens.analysis.review import Review
from itemlens.data.blocks import DifTree, ItemDifference, TreeNode
from itemlens.data.evidence import SIZES
from itemlens.errors import counted, listing
from itemlens.report.style import BLUE, FAINT, GREY, INK, Plot, canvas, short, styled, wrapped
from itemlens.report.wording import p_value, signed

_ROW_INCHES = 0.62
_INDENT = 0.07
_MOST_NAMED = 4


@dataclass(frozen=True, eq=False)
class TreeStory:
    review: Review
    tree: DifTree

    def branches(self, node: TreeNode) -> list[TreeNode]:
        return [own for own in self.tree.nodes if own.parent == node.node]

    @property
    def splits(self) -> list[TreeNode]:
        return [node for node in self.tree.nodes if node.variable]

    def _lineage(self, node: TreeNode) -> list[TreeNode]:
        """From below the root down to the node."""
        parents = [own for own in self.tree.nodes if own.node == node.parent]
        return [*self._lineage(parents[0]), node] if parents else []

    def who(self, node: TreeNode) -> str:
        return " and ".join(own.rule for own in self._lineage(node)) or "everyone"

    def headline(self) -> str:
        scale = f"{self.tree.scale}: " if len(self.review.variables[0].scales) > 1 else ""
        if not self.splits:
            return f"{scale}The tree finds no subgroup for which any item differs by more than a negligible amount."
        variables = listing(dict.fromkeys(node.variable for node in self.splits))
        return f"{scale}The tree finds {len(self.splits) + 1} subgroups for which the items differ, by {variables}."

    def _named(self, node: TreeNode) -> list[ItemDifference]:
        return [own for own in node.differences if own.size != SIZES[0]] or list(node.differences)

    def sentence(self, node: TreeNode) -> str:
        first, second = self.branches(node)
        words = ("higher", "lower") if self.review.is_trait else ("easier", "harder")
        parts = []
        for word, sign in zip(words, (1, -1), strict=True):
            if items := [f"{own.item} ({signed(own.effect)})" for own in self._named(node) if sign * own.effect > 0]:
                parts.append(f"{word}: {listing(items)}")
        among = "" if node.parent is None else f", among those with {self.who(node)}"
        found = "; ".join(parts) or "the items differ together, and none clearly by itself"
        return f"For {second.rule} against {first.rule}{among}, {found}."

    def sentences(self) -> list[str]:
        return [self.sentence(node) for node in self.splits]

    def _split_text(self, node: TreeNode) -> str:
        named = self._named(node)
        items = [f"{short(own.item, 14)} {signed(own.effect)}" for own in named[:_MOST_NAMED]]
        more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
        return f"Splits on {short(node.variable or '')} (p {p_value(node.p)}): {', '.join(items)}{more}".rstrip(": ")

    @styled()
    def figure(self) -> Plot:
        """A row for each node, so that any depth and any label fits a page's width."""
        nodes = self.tree.nodes
        figure, axes = canvas(_ROW_INCHES * len(nodes) + 0.1, left=0.05, top=0.05, bottom=0.05, right=0.05)
        axes.set(xlim=(0, 1), ylim=(len(nodes) - 0.5, -0.5))
        axes.axis("off")
        places = {node.node: (0.02 + _INDENT * len(self._lineage(node)), row) for row, node in enumerate(nodes)}
        for node in nodes:
            x, y = places[node.node]
            if node.parent is not None:
                from_x, from_y = places[node.parent]
                axes.plot([from_x + 0.02, from_x + 0.02, x], [from_y, y, y], color=GREY, linewidth=1)
            lines = [f"{short(node.rule, 52)}  ({counted(node.people, 'person', 'people')})"]
            if node.variable:
                lines.append(wrapped(self._split_text(node), round(84 * (1 - x))))
            fill, edge = ("white", BLUE) if node.variable else (FAINT, GREY)
            box = {"boxstyle": "round,pad=0.45", "facecolor": fill, "edgecolor": edge}
            axes.text(x, y, "\n".join(lines), va="center", fontsize=8, color=INK, bbox=box)
        return figure


def tree_stories(review: Review) -> list[TreeStory]:
    outcomes = [outcome for variable in review.variables for outcome in variable.methods]
    return [TreeStory(review, tree) for outcome in outcomes for tree in outcome.blocks.trees]
