"""Kraus, Wild and Hilbert's rule: flag the items that matter more than a random variable for predicting the group."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from itemlens.data.blocks import Accuracy, Importance
from itemlens.data.evidence import Evidence, Findings, Table
from itemlens.data.ordering import item_order, person_order
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, rows_by_label
from itemlens.engines.irt.scores import map_scores, wle
from itemlens.errors import FitError, InputError
from itemlens.methods.base import Feature, Run
from itemlens.methods.forest.base import ForestMethod, evidence_with, focal_of, target_of
from itemlens.methods.observed_score.delta_plot import NO_P_VALUE
from itemlens.models.parameters import ml_spec
from itemlens.models.store import Store
from itemlens.options import option
from itemlens.parallel import announce, child_seed

RANDOM_VARIABLE = "(random variable)"
_LONG_TEST = 15
_MOST_STRATA = 20


def _balanced_rows(responses: Responses, order: Array, rng: np.random.Generator) -> Array:
    """As many people from each group as the smallest has, within each stratum of the covariates."""
    stratum = np.zeros(len(order), np.int64)
    if responses.covariates is not None:
        binned = [
            own
            if len(np.unique(own)) <= _MOST_STRATA
            else np.searchsorted(np.quantile(own, np.arange(1, 10) / 10), own)
            for own in responses.covariates.values[order].T
        ]
        stratum = np.unique(np.column_stack(binned), axis=0, return_inverse=True)[1]
    kept = []
    codes = target_of(responses)[0][order]
    for members in rows_by_label(stratum, stratum.max() + 1):
        by_group = rows_by_label(codes[members], len(responses.grouping.labels))
        kept += [rng.choice(members[own], min(map(len, by_group)), replace=False) for own in by_group]
    if len(rows := np.sort(np.concatenate(kept))) < 20:
        raise FitError("The groups share too few strata of the covariates for a balanced subsample.")
    return order[rows]


def _with_estimator(
    estimator: Any, features: Array, target: Array, classify: bool, repeats: int, rng: np.random.Generator
) -> tuple[float, Array, Array]:
    """The training loss, the loss after each shuffle, and held-out predictions, for a scikit-learn estimator."""
    from sklearn.base import clone, is_classifier
    from sklearn.model_selection import KFold, cross_val_predict

    if is_classifier(estimator) != classify:
        raise InputError(
            f"This grouping variable needs a {'classifier' if classify else 'regressor'}, not {estimator!r}."
        )
    unseeded = [
        name for name, value in estimator.get_params().items() if name.endswith("random_state") and value is None
    ]
    model = clone(estimator).set_params(**dict.fromkeys(unseeded, int(rng.integers(2**31))))
    has_chances = classify and hasattr(model, "predict_proba")
    try:
        splits = KFold(5, shuffle=True, random_state=int(rng.integers(2**31)))
        held_out = cross_val_predict(
            model, features, target, cv=splits, method="predict_proba" if has_chances else "predict"
        )
        model.fit(features, target)
    except ValueError as error:
        raise InputError(f"{type(estimator).__name__} cannot be fitted: {str(error).splitlines()[0]}") from None

    def loss(inputs: Array) -> float:
        errors = model.predict(inputs) - target
        return float(np.mean(errors != 0 if classify else errors**2))

    losses = np.empty((features.shape[1], repeats))
    for column, repeat in np.ndindex(losses.shape):
        announce("Shuffling predictors", column, len(losses))
        shuffled = features.copy()
        shuffled[:, column] = rng.permutation(features[:, column])
        losses[column, repeat] = loss(shuffled)
    return loss(features), losses, np.eye(target.max() + 1)[held_out] if classify and not has_chances else held_out


def _accuracy(responses: Responses, target: Array, held_out: Array) -> tuple[Accuracy, dict[str, Table]]:
    """For the report, and as tables."""
    from itemlens.engines.forest import class_accuracy, value_accuracy

    if responses.grouping.values is not None:
        fit = value_accuracy(target, held_out)
        table = {"people": [len(target)], "oob_error": [fit.mean_squared_error], "r_squared": [fit.r_squared]}
        return Accuracy(float(fit.mean_squared_error), None, {}), {"forest_accuracy": table}
    accuracy = class_accuracy(target, held_out)
    labels = sorted(responses.grouping.labels)
    tables: dict[str, Table] = {
        "forest_accuracy": {"people": [len(target)], "oob_error": [accuracy.error], "auc": [accuracy.auc]},
        "forest_confusion": {
            "group": np.repeat(labels, len(labels)),
            "predicted": labels * len(labels),
            "people": accuracy.confusion.ravel(),
            "class_error": np.repeat(accuracy.class_errors, len(labels)),
        },
    }
    misplaced = dict(zip(labels, accuracy.class_errors.tolist(), strict=True))
    return Accuracy(float(accuracy.error), accuracy.auc, misplaced), tables


@dataclass(frozen=True, kw_only=True)
class PublishedForest(ForestMethod):
    name = "forest-published"
    title = "Random-forest DIF, as published"
    description = (
        "A random forest predicted the group from the items and a random variable, and items whose permutation "
        "importance lay wholly above the random variable's were flagged (Kraus, Wild & Hilbert, 2024)."
    )
    references = (
        "Kraus, E. B., Wild, J., & Hilbert, S. (2024). Using interpretable machine learning for differential item "
        "functioning detection in psychometric tests. Applied Psychological Measurement, 48, 167-186.",
    )
    supports = ForestMethod.supports | {Feature.COVARIATES}

    scores: Literal["auto", "wle", "map", "none"] = option(
        "auto", f"Ability scores as predictors. Default: wle from {_LONG_TEST} items, none below, as the paper advises."
    )
    level: float = option(0.9, "The share of the shuffles that the limits span.", 0.01, 1)
    repeats: int = option(10, "Shuffles of each predictor.", 2, 1000)
    baseline: Literal["bernoulli", "normal", "uniform"] = option("bernoulli", "The random variable's distribution.")
    balance: bool = option(False, "Use a subsample with equal groups, stratified by --covariates.")
    estimator: Any = option(None, "From Python, a scikit-learn estimator in place of the forest.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.estimator is not None and not hasattr(self.estimator, "get_params"):
            raise InputError(
                f"estimator is {self.estimator!r}. It must be a scikit-learn estimator, given from Python."
            )

    def _abilities(self, responses: Responses, store: Store) -> Array:
        if self.scores == "none" or (self.scores == "auto" and len(responses.items) < _LONG_TEST):
            return np.empty((responses.people, 0))
        alone = store.get(Responses.as_one_group, responses)
        fit = store.converged_fit(alone, ml_spec(alone, "2pl", None)).fit
        return (map_scores if self.scores == "map" else wle)(fit).estimate.round(4)

    def _grown(self, responses: Responses, anchor: Array, findings: Findings, run: Run) -> Evidence:
        from itemlens.engines.forest import shuffle_importance

        seed = run.seed_for(self.name)
        target, classify = target_of(responses)
        if self.balance and not classify:
            raise InputError("forest-published:balance=true needs groups, and this variable is continuous.")
        rng = np.random.default_rng(child_seed(seed, 0))
        rows = person_order(responses)
        columns = item_order(responses)
        rows = _balanced_rows(responses, rows, rng) if self.balance else rows
        draws = {
            "bernoulli": rng.random(len(rows)).round(),
            "normal": rng.normal(size=len(rows)),
            "uniform": rng.random(len(rows)),
        }
        abilities = self._abilities(responses, run.store)[rows]
        features = np.column_stack(
            [responses.answers.take(rows).as_floats()[:, columns], abilities, draws[self.baseline]]
        )
        if self.estimator is None:
            grown = shuffle_importance(
                features,
                target[rows],
                classify=classify,
                seed=child_seed(seed, 1),
                trees=self.trees,
                repeats=self.repeats,
                stage="Growing the forest",
            )
            base = grown.base_loss
            losses = grown.shuffled_loss
            held_out = grown.out_of_bag
        else:
            base, losses, held_out = _with_estimator(
                self.estimator, features, target[rows], classify, self.repeats, rng
            )
        # As in iml: the ratio of errors, or their difference where the training error is zero.
        importance = losses / base if base > 0 else losses
        median, low, high = np.quantile(importance, [0.5, (1 - self.level) / 2, (1 + self.level) / 2], axis=1)
        back = np.argsort(columns)
        findings.flagged[:] = low[back] > high[-1]
        findings.statistic[:] = median[back]
        findings.add_note(slice(None), NO_P_VALUE)
        findings.extras = {"importance": median[back], "importance_low": low[back], "importance_high": high[back]}
        findings.extras |= {
            "random_importance": np.full(len(back), median[-1]),
            "random_high": np.full(len(back), high[-1]),
        }
        names = [responses.items[item] for item in columns] + [
            f"({name} score)" for name in responses.factors[: abilities.shape[1]]
        ]
        accuracy, accuracy_tables = _accuracy(responses, target[rows], held_out)
        block = Importance(
            focal=focal_of(responses),
            measure="error ratio" if base > 0 else "rise in error",
            predictors=(*names, RANDOM_VARIABLE),
            kinds=("item",) * len(columns) + ("ability",) * abilities.shape[1] + ("random",),
            values=median,
            low=low,
            high=high,
            accuracy=accuracy,
        )
        notes = []
        if self.balance:
            notes.append(f"A balanced subsample of {len(rows):,} of {responses.people:,} people is used.")
        elif responses.covariates is not None:
            notes.append("The covariates are used only with balance=true.")
        evidence = evidence_with(findings, block)
        return replace(evidence, tables=evidence.tables | accuracy_tables, notes=tuple(notes))
