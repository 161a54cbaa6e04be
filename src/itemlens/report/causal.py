"""The causal reading of a separable analysis: its graphs, its assumptions and its checks."""

from dataclasses import dataclass
from typing import NamedTuple

from matplotlib.patches import FancyArrowPatch

from itemlens.analysis.review import MethodReview
from itemlens.data.blocks import EffectCurve, SeparableEffects
from itemlens.errors import counted, listing
from itemlens.report.style import GREY, INK, ORANGE, Plot, canvas, styled, wrapped
from itemlens.report.wording import Narrator, capital, p_value, signed


class Assumption(NamedTuple):
    name: str
    meaning: str
    check: str | None
    """What the data say; None where they cannot say."""


@dataclass(frozen=True, eq=False)
class CausalStory:
    outcome: MethodReview
    effects: SeparableEffects
    """The first comparison's. All have the same estimand and components."""
    narrator: Narrator

    @property
    def covariates(self) -> list[str]:
        return list(self.narrator.review.data.covariates)

    @property
    def _held_equal(self) -> str:
        *first, last = [self.narrator.measure, *self.covariates]
        return f"{listing(first)} and {last}" if first else last

    def claim(self) -> str:
        if self.effects.component is None:
            return (
                f"These are differences between the groups at equal {self._held_equal}. No component was named, "
                "so they are adjusted differences, and no cause is claimed."
            )
        return (
            f"If the assumptions below hold, each curve is the effect of {self.effects.component} on the item: how far "
            f"answers would change if that alone were changed, at each {self.narrator.measure}."
        )

    def assumptions(self) -> list[Assumption]:
        checks = [overlap for block in self.outcome.blocks.separable_effects for overlap in block.checks]
        if not checks:
            return []
        variable = self.narrator.variable.name
        measure = self.narrator.measure
        component = self.effects.component
        low = min(overlap.lowest_propensity for overlap in checks)
        high = max(overlap.highest_propensity for overlap in checks)
        left_out = max(overlap.left_out for overlap in checks)
        restricted = f" {counted(left_out, 'person', 'people')} with no counterpart were left out." if left_out else ""
        clearest = min(checks, key=lambda overlap: overlap.impact_p)
        found = f"The gap given the covariates is {signed(clearest.impact)} (p {p_value(clearest.impact_p)})."
        is_simple = self.effects.estimand == "simple"
        if is_simple and clearest.impact_p < 0.05:
            found += " This assumption fails; use the general estimand."
        listed = [
            Assumption(
                "Overlap",
                f"People of both groups are found at every mix of {self._held_equal}.",
                f"The chance of being in the focal group runs from {low:.0%} to {high:.0%}.{restricted}",
            ),
            Assumption(
                "No impact" if is_simple else "Impact is allowed",
                f"The groups {'do not' if is_simple else 'may'} differ in {measure}.",
                found,
            ),
        ]
        if component is None:
            return listed
        through = (
            f"{self.effects.ability_component or 'Whatever else differs between the groups'} affects the item only "
            f"through {measure}."
        )
        return [
            *listed,
            Assumption(
                "No hidden confounder",
                f"Nothing besides {self._held_equal} affects both {variable} and the answer.",
                None,
            ),
            Assumption(
                "The component tracks the group",
                f"In these data, {component} goes wholly with {variable}; it has one form, "
                "and one person's does not affect another's answers.",
                None,
            ),
            Assumption("One path to the item", capital(through), None),
            Assumption(f"No path to {measure}", f"{capital(component)} does not itself change {measure}.", None),
        ]

    def sensitivity(self, curve: EffectCurve) -> str:
        erase = curve.confounding_to_erase
        doubt = curve.confounding_to_doubt
        if not doubt:
            return "The average over people may be zero, so no confounder is needed to explain the average away."
        return (
            f"To explain the average away, an unmeasured confounder would have to account for {erase:.1%} of what is "
            f"left unexplained in both the group and the item; {doubt:.1%} would bring its interval to zero."
        )

    @styled()
    def graph(self, intervened: bool) -> Plot:
        """The DAG or, if intervened, the SWIG, in which each component is split into its own value and a set one."""
        figure, axes = canvas(2.9, 0.02, 0.3, 0.02, 0.02)
        axes.set(xlim=(0, 10), ylim=(0, 5))
        axes.set_title("If the components were set (SWIG)" if intervened else "As observed (DAG)")
        axes.set_axis_off()
        is_general = self.effects.estimand == "general"
        places = {"group": (1, 2.5), "component": (3.8, 2.5), "ability": (8, 4.3), "item": (9, 2.5)}
        names = {
            "group": wrapped(self.narrator.variable.name, 12),
            "component": wrapped(self.effects.component or "component", 18),
            "ability": f"{self.narrator.measure}\nif so set" if intervened and is_general else self.narrator.measure,
            "item": "answer\nif so set" if intervened else "answer",
        }
        edges = [("group", "component", INK, 2.6), ("component", "item", ORANGE, 1.6), ("ability", "item", GREY, 1)]
        if is_general:
            places["route"] = (3.8, 4.3)
            names["route"] = wrapped(self.effects.ability_component or "other differences", 18)
            edges += [("group", "route", INK, 2.6), ("route", "ability", GREY, 1)]
        if self.covariates:
            places["covariates"] = (6.7, 0.55)
            names["covariates"] = wrapped(listing(self.covariates, 5), 30)
            targets = ("group", "item", "ability") if is_general else ("group", "item")
            edges += [("covariates", target, GREY, 1) for target in targets]
        if intervened:
            halves: dict[str, str] = {key: f"{key} as set" for key in ("component", "route") if key in places}
            places |= {half: (5.9, places[key][1]) for key, half in halves.items()}
            names |= dict.fromkeys(halves.values(), "its set\nvalue")
            edges = [(halves.get(start, start), end, colour, width) for start, end, colour, width in edges]
        boxes = {}
        for key, place in places.items():
            frame = {
                "boxstyle": "round,pad=0.4",
                "facecolor": "white",
                "edgecolor": ORANGE if key.startswith("component") else GREY,
            }
            boxes[key] = axes.text(
                *place, names[key], ha="center", va="center", fontsize=8.5, bbox=frame
            ).get_bbox_patch()
        figure.draw_without_rendering()  # the arrows stop at the boxes, whose sizes are known only once drawn
        for start, end, colour, width in edges:
            ends = {"patchA": boxes[start], "patchB": boxes[end], "arrowstyle": "-|>", "mutation_scale": 11}
            axes.add_patch(FancyArrowPatch(places[start], places[end], color=colour, linewidth=width, zorder=4, **ends))
        return figure


def stories_of(narrator: Narrator) -> list[CausalStory]:
    return [
        CausalStory(outcome, effects, narrator)
        for outcome in narrator.variable.methods
        for effects in outcome.blocks.separable_effects[:1]
    ]
