"""A DIF tree: for whom the items differ."""

from dataclasses import asdict, dataclass, replace

from itemlens.data.background import Background
from itemlens.data.blocks import DifTree, TreeNode
from itemlens.data.evidence import SIZES, Evidence, Table, stacked
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array
from itemlens.errors import InputError
from itemlens.methods.base import Method, Run
from itemlens.methods.joint.growing import Limits, grow_tree
from itemlens.methods.joint.held_equal import background_of, held_equal, is_first_view, split_scales
from itemlens.methods.latent.method import Latent
from itemlens.models.store import Store
from itemlens.options import option


def _trees(store: Store, background: Background, latent: Latent, limits: Limits) -> tuple[DifTree, ...]:
    trees: list[DifTree] = []
    for scale in store.get(split_scales, store, background, background.everyone.groupings, latent):
        trees.append(grow_tree(store, scale, limits, 1 + sum(len(tree.nodes) for tree in trees)))
    return tuple(trees)


def _named_items(node: TreeNode) -> str | None:
    """The sizeable ones or, at a split that is kept for what lies below it, the significant ones."""
    sizeable = [own for own in node.differences if own.size != SIZES[0]]
    return ", ".join(own.item for own in sizeable or node.differences) or None


def _tables(trees: tuple[DifTree, ...]) -> dict[str, Table]:
    nodes = []
    differences = []
    for tree in trees:
        for node in tree.nodes:
            row = {name: getattr(node, name) for name in ("variable", "node", "parent", "rule", "cut", "people", "p")}
            nodes.append(row | {"items": _named_items(node), "scale": tree.scale})
            if node.variable:
                first, second = (own.rule for own in tree.nodes if own.parent == node.node)
                split = {"variable": node.variable, "node": node.node, "reference": first, "focal": second}
                differences += [split | asdict(own) for own in node.differences]
    by_name = {"tree": nodes, "tree_items": differences}
    return {
        name: stacked([{column: [value] for column, value in row.items()} for row in rows])
        for name, rows in by_name.items()
        if rows
    }


@dataclass(frozen=True, kw_only=True)
class Tree(Latent):
    name = "tree"
    title = "DIF tree"
    description = (
        "Subgroups were found by recursive partitioning (Strobl, Kopf & Zeileis, 2015) on the casewise scores of an "
        "item response model in which ability depended on every background variable, and splits with negligible "
        "effects were pruned. Each item was also tested by each variable with the others held equal."
    )
    references = (
        "Strobl, C., Kopf, J., & Zeileis, A. (2015). Rasch trees: A new method for detecting differential item "
        "functioning in the Rasch model. Psychometrika, 80, 289-316.",
    )
    is_always_joint = True
    details_name = "tree_details"

    min_leaf: int = option(50, "The fewest people in a leaf.", Method.fewest_people, 10_000_000)
    depth: int = option(3, "The most splits from the root to a leaf.", 1, 5)

    def given_a_bank(self) -> Method:
        raise InputError(f"{self.name} calibrates the items itself, and takes no --bank. Leave out one of them.")

    def test(self, responses: Responses, anchor: Array, run: Run) -> Evidence:
        store = run.store
        background = background_of(responses, run, is_joint=True)
        latent = Latent(curves=self.curves)
        evidence = store.get(held_equal, store, responses, background, latent)
        if run.searching or not is_first_view(responses, background):
            return evidence
        trees = store.get(_trees, store, background, latent, Limits(run.alpha, self.min_leaf, self.depth))
        return replace(evidence, tables=evidence.tables | _tables(trees), blocks=replace(evidence.blocks, trees=trees))
