"""An item response model as a result in its own right: parameters, abilities, fit and scores."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, get_args

import numpy as np

from itemlens.analysis.screening import Screening, screen
from itemlens.data.evidence import Table, stacked
from itemlens.data.responses import FEWEST_TO_SHOW, Grouping, Responses
from itemlens.engines.arrays import Array, assembled
from itemlens.engines.irt.fit_indices import FitIndices, Margins, fit_indices
from itemlens.engines.irt.items import Role
from itemlens.engines.irt.maximise import Fit
from itemlens.engines.irt.scores import Scores, eap, map_scores, wle
from itemlens.errors import FitError, InputError, counted, listing, quoted
from itemlens.io.read import item_names
from itemlens.models.booklets import model_notes
from itemlens.models.fitted import FittedModel
from itemlens.models.parameters import BinaryModel, OrderedModel, ml_spec, model_names, readable, readable_jacobians
from itemlens.models.spec import ModelSpec
from itemlens.models.store import Store
from itemlens.settings import FitSettings

_MOST_ITEMS_IN_FULL = 250
_MODELS = get_args(BinaryModel) + get_args(OrderedModel)


@dataclass(frozen=True, eq=False)
class Calibration:
    whole: Responses
    responses: Responses
    """Those of the items that passed the screening."""
    screening: Screening
    settings: FitSettings
    spec: ModelSpec
    is_rasch: bool
    fitted: FittedModel

    @property
    def fit(self) -> Fit:
        return self.fitted.fit

    @property
    def labels(self) -> tuple[str, ...]:
        return self.responses.grouping.labels if self.responses.groupings else ("everyone",)

    def _unit(self, local: Array) -> Array:
        """Logits for each unit of fitted ability. The Rasch model reports ability in logits, with slopes of 1."""
        slopes = self.fit.model.items.slopes(local[0])
        return slopes.sum(axis=0) / self.responses.loads.sum(axis=0) if self.is_rasch else np.ones(slopes.shape[1])

    @cached_property
    def unit(self) -> Array:
        return self._unit(self.fit.point.local)

    def _parameters_of(self, group: int) -> Table:
        items, factors = self.fit.model.items, self.responses.factors
        parameters, is_fixed = (
            self.fit.point.local[group, : items.size].copy(),
            self.is_rasch & (items.role == Role.SLOPE),
        )
        parameters[is_fixed] = 1
        jacobian = self.fit.model.jacobian(self.fit.point.vector)[group * self.fit.model.local_size :][: items.size]
        table: Table = {}
        jacobians = readable_jacobians(items, parameters, factors)
        for name, values in readable(items, parameters, factors).items():
            by_item = assembled(
                jacobians[name] * ~is_fixed, np.arange(items.size), items.item_of, (items.size, len(values))
            )
            se = np.sqrt(self.fitted.covariance.variances(jacobian.T @ by_item))
            table |= {name: values, f"{name}_se": np.where(np.isnan(values) | (se == 0), np.nan, se)}
        return table

    @cached_property
    def parameters(self) -> Table:
        """A row for each item; for an untied item, a row for each group."""
        responses, answers, is_untied = self.responses, self.responses.answers, self.fit.free.any(axis=0)
        binary_name = "rasch" if self.is_rasch else "1pl" if self.spec.common_slope else "2pl"
        models = model_names(self.fit.model.items, binary_name)
        notes = np.where(
            self.fitted.runaway_items, "The slope runs away: the other answers all but determine this one.", None
        )  # type: ignore[call-overload]
        tables: list[Table] = []
        for group, label in enumerate(self.labels if is_untied.any() else self.labels[:1]):
            answered = answers.by_item(answers.cell_counts)
            table: Table = {"item": responses.items, "group": np.where(is_untied, label, "(all)"), "model": models}
            table |= {
                "n": np.where(is_untied, responses.answered[group] if is_untied.any() else 0, answered).astype(int)
            }
            numbers, unseen = self._parameters_of(group), np.asarray(table["n"]) == 0
            table |= {name: np.where(unseen, np.nan, column) for name, column in numbers.items()}
            if not responses.is_binary.all():  # as a bank, the table must say how ordered items are scored
                table["lowest"] = responses.worth[answers.first_cell[:-1]]
            table["note"] = np.where(unseen, f"Nobody in {label} answered this item.", notes)
            tables.append({name: np.asarray(column)[is_untied | (group == 0)] for name, column in table.items()})
        if left_out := [name for name in self.whole.items if name not in responses.items]:
            tables.append(
                {"item": left_out, "note": [f"Not fitted. {self.screening.reasons[name]}" for name in left_out]}
            )
        table = stacked(tables)
        place = {name: position for position, name in enumerate(self.whole.items)}
        order = np.argsort([place[name] for name in table["item"]], kind="stable")
        return {name: [column[row] for row in order] for name, column in table.items()}

    def _population(self, vector: Array) -> dict[tuple[str, str], float]:
        model, factors, covariates = self.fit.model, self.responses.factors, self.responses.covariates
        local = model.local(vector)
        unit, values = self._unit(local), {}
        for group, label in enumerate(self.labels):
            linear, precision = model.density.as_normal(local[group], np.eye(1 + model.density.covariates)[:, 1:])
            covariance = np.linalg.inv(precision)
            means, sds = linear @ covariance * unit, np.sqrt(np.diag(covariance))
            for k, factor in enumerate(factors):
                values[label, f"mean {factor}"], values[label, f"variance {factor}"] = (
                    means[0, k],
                    (sds[k] * unit[k]) ** 2,
                )
                for other in range(k):
                    values[label, f"correlation {factors[other]}, {factor}"] = covariance[k, other] / (
                        sds[k] * sds[other]
                    )
                if covariates is not None and group == 0:
                    slopes = (means[1:, k] - means[0, k]) / covariates.values.std(axis=0)
                    values |= {
                        ("(all)", f"{factor} on {name}"): slope
                        for name, slope in zip(covariates.names, slopes, strict=True)
                    }
        return values

    @cached_property
    def population(self) -> Table:
        """Ability means, variances and correlations by group, and regression weights. With covariates, means are
        those at the covariates' means, and variances are residual."""
        model, vector = self.fit.model, self.fit.point.vector
        values = self._population(vector)
        blocks = [
            block for block in model.table.blocks if block.local.min(initial=model.local_size) >= model.items.size
        ]
        names = [block.name for block in blocks] + (["slopes"] if self.is_rasch else [])
        gradients = np.zeros((len(vector), len(values)))
        for position in np.concatenate([model.table.positions(name).ravel() for name in names]):
            nudged = self._population(vector + 1e-6 * (np.arange(len(vector)) == position))
            gradients[position] = (np.array([*nudged.values()]) - [*values.values()]) / 1e-6
        se = np.sqrt(self.fitted.covariance.variances(gradients))
        groups, parameters = zip(*values, strict=True)
        return {
            "group": groups,
            "parameter": parameters,
            "estimate": np.round([*values.values()], 12),
            "se": np.where(se > 1e-7, se, np.nan),
        }

    @cached_property
    def _indices(self) -> FitIndices | str:
        alone = self.responses.as_one_group()
        is_alone = not self.responses.groupings and self.responses.covariates is None
        try:
            fit = self.fit if is_alone else Store().fit(alone, self.spec).fit
            return fit_indices(fit, [Margins.of(alone.answers, alone.weights)])
        except FitError as error:
            return f"M2 is not computed. {error}"

    @cached_property
    def eap(self) -> Scores:
        return eap(self.fit)

    @cached_property
    def statistics(self) -> dict[str, float | int | bool | None]:
        count, log_likelihood = len(self.fitted.covariance.active), self.fit.point.log_likelihood
        indices = (
            dict.fromkeys(FitIndices.__dataclass_fields__) if isinstance(self._indices, str) else asdict(self._indices)
        )
        names = (
            ["reliability"]
            if len(self.responses.factors) == 1
            else [f"reliability_{f}" for f in self.responses.factors]
        )
        return {
            "people": self.responses.head_count(),
            "items": len(self.responses.items),
            "parameters": count,
            "converged": self.fit.converged,
            "log_likelihood": float(log_likelihood),
            "aic": float(2 * count - 2 * log_likelihood),
            "bic": float(np.log(self.responses.people) * count - 2 * log_likelihood),
            **dict(zip(names, self.eap.reliability.tolist(), strict=True)),
            **indices,
        }

    @cached_property
    def scores(self) -> Table:
        """A row for each row of the input."""
        person = self.responses.person_of_row()
        table: Table = {"row": np.arange(len(person)) + 1}
        if self.responses.ids is not None:
            table["id"] = [None if at < 0 else self.responses.ids[at] for at in person.tolist()]
        if self.responses.groupings and self.responses.time == self.responses.grouping.name:
            table["occasion"] = [None if at < 0 else self.labels[self.responses.grouping.codes[at]] for at in person]
        for name, scores in (("eap", self.eap), ("map", map_scores(self.fit)), ("wle", wle(self.fit))):
            for k, factor in enumerate(self.responses.factors):
                column = name if len(self.responses.factors) == 1 else f"{name}_{factor}"
                table[column] = np.append(scores.estimate[:, k] * self.unit[k], np.nan)[person]
                table[f"{column}_se"] = np.append(scores.se[:, k] * abs(self.unit[k]), np.nan)[person]
        return table

    @property
    def notes(self) -> list[str]:
        notes = [*self.whole.notes, *self.screening.notes, *model_notes(self.responses)]
        if not self.fit.converged:
            notes.append(f"The fit did not converge in {self.fit.steps} steps. Do not rely on these estimates.")
        if (runaway := self.fitted.runaway_items).any():
            notes.append(f"The slope runs away for {listing(np.array(self.responses.items)[runaway])}.")
        if isinstance(self._indices, str):
            notes.append(self._indices)
        elif self.responses.groupings or self.responses.covariates:
            notes.append("M2 and the indices from it are those of the same items in one group, without covariates.")
        if not self.fitted.covariance.is_full:
            notes.append(
                "With this many items, standard errors allow for the other items only through the ability scale."
            )
        return notes

    def tables(self) -> dict[str, Table]:
        summary: Table = {name: [value] for name, value in self.statistics.items()}
        tables = {"parameters": self.parameters, "population": self.population, "fit": summary}
        return tables | ({"scores": self.scores} if self.settings.scores else {})


def model_spec(responses: Responses, whole: Responses, models: tuple[str, ...]) -> tuple[ModelSpec, bool]:
    entries = [(name.strip().lower(), items) for entry in models for name, _, items in [entry.partition("=")]]
    entries = [(part.strip(), items) for name, items in entries for part in name.split(",")]
    for name, items in entries:
        if name not in _MODELS:
            raise InputError(f"There is no model {quoted(name)}. Choose from {listing(_MODELS)}.")
        if items and name in ("1pl", "rasch"):
            raise InputError(f"{name} ties all slopes, so it applies to the whole test. Write --model {name} alone.")
    general: list[Any] = [name for name, items in entries if not items]
    binary: Any = next((name for name in general if name in get_args(BinaryModel)), "2pl")
    spec = ml_spec(responses, binary, next((name for name in general if name in get_args(OrderedModel)), None))
    families = np.array(spec.families, dtype=object)
    for name, items in entries:
        if items:
            chosen = np.isin(responses.items, item_names(whole).find([items], "--model"))
            if name in get_args(BinaryModel) and (ordered := chosen & ~responses.is_binary).any():
                raise InputError(
                    f"{listing(np.array(responses.items)[ordered])}: {name} needs binary items. Use graded or gpcm."
                )
            families[chosen] = "graded" if name == "2pl" else name
    return replace(spec, families=tuple(families), covariates="linear"), binary == "rasch"


def _without_small_groups(whole: Responses) -> Responses:
    """A group's mean ability, or its own parameters, would show the answers of so few people."""
    grouping = whole.grouping
    is_shown = grouping.sizes >= FEWEST_TO_SHOW
    if is_shown.all():
        return whole
    if not is_shown.any():
        raise InputError(f"No group of {grouping.name} has {FEWEST_TO_SHOW} people. Merge them, or leave out --group.")
    note = (
        f"{grouping.name}: {counted(grouping.sizes[~is_shown].sum(), 'person', 'people')} in "
        f"{counted((~is_shown).sum(), 'group')} of fewer than {FEWEST_TO_SHOW} left out, so that nobody's answers show."
    )
    renumbered = np.append(np.where(is_shown, np.cumsum(is_shown) - 1, -1), -1)[grouping.codes]
    labels = tuple(label for label, shown in zip(grouping.labels, is_shown, strict=True) if shown)
    notes = [own for own in whole.notes if not (own.startswith(f"{grouping.name}: ") and " is a group of " in own)]
    kept = replace(whole.grouped_by(Grouping(grouping.name, labels, renumbered)), notes=(*notes, note))
    return kept if len(labels) > 1 else replace(kept, groupings=())


def with_groups_to_fit(whole: Responses, settings: FitSettings) -> Responses:
    if len(whole.groupings) > 1 or (whole.groupings and whole.grouping.values is not None):
        raise InputError("fit takes one --group of labels. Cross two as 'a*b', and give quantities as --covariates.")
    if whole.ability is not None:
        raise InputError("fit estimates ability. Leave out --ability, or give that column as --covariates.")
    if settings.free and not whole.groupings:
        raise InputError("--free lets items differ between groups. Name the groups with --group.")
    return _without_small_groups(whole.grouped_by(whole.grouping)) if whole.groupings else whole


def freed_items(responses: Responses, whole: Responses, screening: Screening, settings: FitSettings) -> Array:
    """(comparisons, items) of the screened `responses`, true where the item may differ by group."""
    untied = item_names(whole).mask(settings.free, "--free")[screening.usable]
    if untied.all() and len(untied):
        raise InputError(
            "--free names every item, which leaves nothing to put the groups on one scale. Tie at least one."
        )
    free = np.zeros((0, len(untied)), bool)
    if responses.groupings:
        is_shown = responses.answered >= FEWEST_TO_SHOW
        free = untied & responses.comparable & is_shown[1:] & is_shown[0]
    return free


def calibrate(whole: Responses, settings: FitSettings) -> Calibration:
    whole = with_groups_to_fit(whole, settings)
    screening = screen(whole, to_compare=False)
    if not screening.usable.any():
        raise InputError("No item's answers vary, so there is nothing to fit. Check --items.")
    responses = whole.select(screening.usable)
    spec, is_rasch = model_spec(responses, whole, settings.model)
    free = freed_items(responses, whole, screening, settings)
    try:
        fitted = replace(Store().fit(responses, spec, free), most_items_in_full=_MOST_ITEMS_IN_FULL)
    except FitError as error:
        raise InputError(f"{error} Check --items.") from None
    return Calibration(whole, responses, screening, settings, spec, is_rasch, fitted)
