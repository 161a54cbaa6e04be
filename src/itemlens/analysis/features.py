"""What the items that differ have in common: their shifts regressed on their features, and each bundle's total.

The regression asks whether a kind of item leans one way by more than items vary anyway, and so speaks of such items in
general. A bundle's total asks what these very items add to a score.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag, orth

from itemlens.analysis.outcomes import VariableOutcome
from itemlens.analysis.scales import scale_views
from itemlens.analysis.shifts import Shifts
from itemlens.data.scales import scales_of
from itemlens.engines.arrays import Array
from itemlens.engines.inference import critical_value, z_test
from itemlens.engines.meta_regression import Estimates, Regression
from itemlens.errors import FitError
from itemlens.io.names import folded
from itemlens.io.table import BLANKS, as_number
from itemlens.methods.base import Method

ALL_LEVELS = "(all)"
PER_UNIT = "(per unit)"
_FEWEST_IN_A_LEVEL = 2
"""One item's difference is in its own row of items.csv."""
_FEWEST_DF = 3
"""With fewer, a t distribution has no variance."""


@dataclass(frozen=True)
class FeatureEffect:
    """The fields are columns of features.csv."""

    focal: str
    feature: str
    level: str | None = None
    items: int | None = None
    effect: float | None = None
    """In logits: these items' shift towards the focal group, less the other items'; or the change for each unit."""
    se: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    df: float | None = None
    p: float | None = None
    q: float | None = None
    tau: float | None = None
    """The SD of the items' own shifts, about what the features predict."""
    feature_sd: float | None = None
    adjusted_for: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class Bundle:
    """The fields are columns of bundles.csv."""

    focal: str
    feature: str
    level: str
    items: int
    anchors: int
    points: float | None = None
    """What the items together add to the focal group's total at equal ability."""
    se: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p: float | None = None
    q: float | None = None
    note: str | None = None


@dataclass(frozen=True, eq=False)
class _Feature:
    name: str
    columns: Array
    """(items, columns) whose coefficients are its effects."""
    unknown: Array
    """(items,) true where it has no value. Those items get a mean of their own."""
    levels: dict[str, Array]
    """The items of each level that is reported. Empty for a quantity."""

    @classmethod
    def of(cls, name: str, values: Mapping[str, str], items: Sequence[str]) -> "_Feature":
        texts = [values.get(item, "") for item in items]
        unknown = np.array([folded(text) in BLANKS for text in texts])
        numbers = np.array([as_number(text) for text in texts], float)
        if np.isfinite(numbers[~unknown]).all() and len(set(numbers[~unknown])) > 2:
            return cls(name, np.where(unknown, 0, numbers - numbers[~unknown].mean())[:, None], unknown, {})
        keys = np.array([folded(text) for text in texts])
        counts = Counter(keys[~unknown].tolist())
        levels = {
            texts[int((keys == key).argmax())]: keys == key
            for key in sorted(counts)
            if counts[key] >= _FEWEST_IN_A_LEVEL
        }
        rare = ~unknown & ~np.any([np.zeros_like(unknown), *levels.values()], axis=0)
        classes = [*levels.values(), rare] if rare.any() else list(levels.values())
        columns = np.array(classes[1:], float).reshape(-1, len(items)).T
        return cls(name, columns, unknown, {"1": levels["1"]} if set(levels) == {"0", "1"} else levels)

    @property
    def block(self) -> Array:
        return np.column_stack([self.columns, self.unknown])

    def contrast(self, members: Array) -> Array:
        """The mean of these items less that of the others that have a value."""
        return self.columns[members].mean(axis=0) - self.columns[~members & ~self.unknown].mean(axis=0)


def _basis(blocks: Sequence[Array]) -> Array:
    """Orthonormal columns that span the blocks', whatever their units."""
    columns = np.hstack(blocks)
    return orth(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300), rcond=1e-8)


def _design(feature: _Feature, others: Sequence[_Feature], confounded: Array) -> Array | None:
    """The feature's columns and then what it is adjusted for; None if it cannot be told from that."""
    nuisance = _basis([confounded, feature.unknown[:, None], *(other.block for other in others)])
    design = np.hstack([feature.columns, nuisance])
    is_estimable = _basis([design]).shape[1] == design.shape[1] <= len(design) - _FEWEST_DF
    return design if is_estimable else None


def _effect(blank: FeatureEffect, fit: Regression, contrast: Array) -> FeatureEffect:
    row = np.zeros(len(fit.coefficients))
    row[: len(contrast)] = contrast
    effect = float(row @ fit.coefficients)
    se = float(np.sqrt(row @ fit.covariance @ row))
    margin = critical_value(fit.df) * se
    return replace(blank, effect=effect, se=se, ci_low=effect - margin, ci_high=effect + margin, p=fit.test(row[None]))


def _feature_rows(blank: FeatureEffect, feature: _Feature, fit: Regression) -> Iterator[FeatureEffect]:
    known = int((~feature.unknown).sum())
    if not feature.levels:
        spread = float(feature.columns[~feature.unknown].std())
        yield _effect(replace(blank, level=PER_UNIT, items=known, feature_sd=spread), fit, np.ones(1))
    if (count := feature.columns.shape[1]) > 1:
        yield replace(blank, level=ALL_LEVELS, items=known, p=fit.test(np.eye(count, len(fit.coefficients))))
    for level, members in feature.levels.items():
        yield _effect(replace(blank, level=level, items=int(members.sum())), fit, feature.contrast(members))


def _joined(parts: Sequence[Shifts], design_df: float) -> tuple[Estimates, Array]:
    """The scales' shifts together, and the columns that a true gap is confounded with: each scale's mean and slopes."""
    shifts = [part.estimate.part(slice(len(part.items))) for part in parts]
    has_design = shifts[0].design_covariance is not None
    estimates = Estimates(
        np.concatenate([own.values for own in shifts]),
        block_diag(*(own.covariance for own in shifts)),
        block_diag(*(own.design_covariance for own in shifts)) if has_design else None,
        design_df,
    )
    return estimates, block_diag(*(np.column_stack([np.ones(len(part.items)), part.slopes]) for part in parts))


def _regressions(
    focal: str, features: Sequence[_Feature], estimates: Estimates, confounded: Array
) -> Iterator[FeatureEffect]:
    """Each feature is adjusted for those that can be told from all the rest. So columns of 0 and 1 that together
    sort the items, or a domain and its subdomains, are each compared with the other items."""
    usable = [own for own in features if own.columns.size and _design(own, [], confounded) is not None]
    distinct = [own for own in usable if _design(own, [o for o in usable if o is not own], confounded) is not None]
    for feature in features:
        if feature not in usable:
            reason = "It cannot be told from the scales, or there are too few items for its values."
            lack = "It does not vary, or no two items share a value."
            yield FeatureEffect(focal, feature.name, note=f"Not tested. {reason if feature.columns.size else lack}")
            continue
        others = [own for own in distinct if own is not feature]
        design = _design(feature, others, confounded)
        assert design is not None  # or one of the others would not be distinct
        fit = estimates.regress(design)
        adjusted_for = ", ".join(own.name for own in others) or None
        blank = FeatureEffect(focal, feature.name, df=fit.df, tau=fit.tau, adjusted_for=adjusted_for)
        yield from _feature_rows(blank, feature, fit)


def _bundle(focal: str, feature: str, level: str, members: Array, parts: Sequence[Shifts], df: float) -> Bundle:
    by_part = np.split(members, np.cumsum([len(part.items) for part in parts])[:-1])
    held = [(part, own) for part, own in zip(parts, by_part, strict=True) if own.any()]
    anchors = sum(int((part.is_anchor & ~own).sum()) for part, own in held)
    blank = Bundle(focal, feature, level, int(members.sum()), anchors)
    totals = [total for part, own in held if (total := part.bundle(own))]
    if len(totals) < len(held):
        return replace(blank, note="Not tested. No anchor of its scale lies outside it.")
    points = float(sum(total.values[0] for total in totals))
    se = float(np.sqrt(sum(total.se[0] ** 2 for total in totals)))
    margin = critical_value(df) * se
    p = float(z_test(np.array(points), np.array(se), df).p)
    return replace(blank, points=points, se=se, ci_low=points - margin, ci_high=points + margin, p=p)


def _shifts_by_focal(variable: VariableOutcome) -> tuple[dict[str, list[Shifts]], str]:
    """A part for each scale, and why any is lacking."""
    responses = variable.responses
    by_focal: dict[str, list[Shifts]] = {row.focal: [] for row in variable.deciding.pairwise}
    reason = f"A group has fewer than {Method.fewest_people} people."
    for mask in scales_of(responses).values():
        for view in scale_views(variable.deciding, set(np.array(responses.items)[mask].tolist())):
            grouping = view.responses.grouping
            for comparison, focal in enumerate(grouping.labels[1:]):
                is_large = grouping.sizes[[0, comparison + 1]].min() >= Method.fewest_people
                try:
                    if is_large and view.responses.comparable[comparison].any():
                        by_focal[focal].append(Shifts.of(view, comparison))
                except FitError as error:
                    reason = str(error)
    return by_focal, reason


def explain_by_features(variable: VariableOutcome) -> tuple[tuple[FeatureEffect, ...], tuple[Bundle, ...]]:
    given = variable.responses.item_features
    if not given:
        return (), ()
    design_df = variable.responses.design_df
    effects: list[FeatureEffect] = []
    bundles: list[Bundle] = []
    by_focal, reason = _shifts_by_focal(variable)
    for focal, parts in by_focal.items():
        if not parts:
            effects += [FeatureEffect(focal, name, note=f"Not tested. {reason}") for name in given]
            continue
        items = [item for part in parts for item in part.items]
        features = [_Feature.of(name, values, items) for name, values in given.items()]
        effects += _regressions(focal, features, *_joined(parts, design_df))
        bundles += [
            _bundle(focal, feature.name, level, members, parts, design_df)
            for feature in features
            for level, members in feature.levels.items()
            if not members.all()
        ]
    return tuple(effects), tuple(bundles)
