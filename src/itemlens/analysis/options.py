"""Each option of a keyed item: its share in each group at equal ability, and whether it draws one group.

As in a nested logit model, the key's share comes from the item's curves, and the distractors are compared among those
who chose one. So an item that is merely harder for one group does not make its distractors differ:

    logit P(option | a distractor, answers, group) = f(m) + beta x group

Here m is the posterior mean of ability given the scored answers and the group, and f is a cubic. At equal total score
the abler group is still abler, and would seem drawn to whatever abler people choose. At equal m it is not.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from itemlens.analysis.curves import FEWEST_IN_A_POINT
from itemlens.analysis.distractors import RARE, OptionShares
from itemlens.analysis.scales import ScaleView
from itemlens.analysis.shifts import model_of
from itemlens.data.responses import Choices, Responses
from itemlens.engines.arrays import Array, divide, spread_over, standardised
from itemlens.engines.binned_logistic import ScoreTest, fit_logistic
from itemlens.engines.inference import z_test
from itemlens.io.answers import NOT_REACHED, OMITTED
from itemlens.methods.base import Method
from itemlens.models.build import weight_factors
from itemlens.models.effects import Effects

_EDGES = np.linspace(-3, 3, 31)
"""Of the bins of m, in SDs. Each bin enters at its people's mean."""
_BINS = len(_EDGES) + 1
_BLANKS = (OMITTED, NOT_REACHED)
_FEWEST_EXPECTED = 5
"""In each group: the usual condition for a chi-square test."""


@dataclass(frozen=True)
class Option:
    """The fields are columns of options.csv."""

    focal: str
    item: str
    option: str
    is_key: bool
    people: int
    share_reference: float
    share_focal: float
    effect: float | None = None
    """Beta: the focal group's log odds of choosing it, less the reference's."""
    se: float | None = None
    p: float | None = None
    q: float | None = None


@dataclass(frozen=True, eq=False)
class _Wrong:
    """One wrong option, or an item's rare ones together. Cells are those of the choices."""

    item: int
    label: str
    cells: list[int]
    rivals: list[int]
    """The cells among which it is chosen, its own included."""

    @property
    def is_blank(self) -> bool:
        return self.label in _BLANKS


def _keyed_items(responses: Responses) -> list[int]:
    """Those with a choice between wrong answers."""
    choices = responses.choices
    if choices is None:
        return []
    return [
        place
        for place, item in enumerate(responses.items)
        if any(keyed := choices.keyed.get(item, ()))
        and keyed.count(False) - len(_BLANKS) > 1
        and responses.is_binary[place]
    ]


@dataclass(frozen=True, eq=False)
class _Table:
    """The choices of one scale, by group and bin of m."""

    effects: Effects
    choices: Choices

    @property
    def responses(self) -> Responses:
        return self.effects.responses

    @cached_property
    def _ability(self) -> Array:
        fitted = self.effects.fitted
        return standardised(fitted.person_scores.estimate @ fitted.direction())

    @cached_property
    def _bins(self) -> Array:
        return self.responses.grouping.codes.astype(np.intp) * _BINS + np.searchsorted(_EDGES, self._ability)

    @property
    def _size(self) -> int:
        return len(self.responses.grouping.labels) * _BINS

    @cached_property
    def _people(self) -> Array:
        """(labels x bins, cells)"""
        return self.choices.answers.count_by(self._bins, self._size)

    @cached_property
    def _counts(self) -> Array:
        if self.responses.design is None:
            return self._people
        weights = self.responses.weights * weight_factors(self.responses)
        return self.choices.answers.cell_sums(spread_over(self._bins, weights, self._size)).T

    @cached_property
    def _cubic(self) -> Array:
        """(labels x bins, 4): Hermite's polynomials, which keep the columns apart."""
        m = divide(np.bincount(self._bins, self._ability, self._size), np.bincount(self._bins, minlength=self._size))
        return np.polynomial.hermite_e.hermevander(m, 3)

    def _counts_as_wrong(self, item: int, option: int) -> bool:
        """A blank does if it was scored, and was not left missing."""
        is_chosen = self.choices.answers.category(item) == option
        return bool((self.responses.answers.category(item)[is_chosen] >= 0).any())

    def _wrong_options(self, item: int, people: Array) -> list[_Wrong]:
        name = self.responses.items[item]
        first = int(self.choices.answers.first_cell[item])
        by_label: dict[str, list[int]] = {}
        blanks = []
        for cell, (label, is_key) in enumerate(
            zip(self.choices.labels[name], self.choices.keyed[name], strict=True), first
        ):
            if is_key or not people[cell]:
                continue
            if label in _BLANKS:
                if not self._counts_as_wrong(item, cell - first):
                    continue
                blanks.append(cell)
            by_label.setdefault(label if people[cell] >= FEWEST_IN_A_POINT else RARE, []).append(cell)
        wrong = [cell for cells in by_label.values() for cell in cells]
        chosen = [cell for cell in wrong if cell not in blanks or cell in by_label.get(RARE, ())]
        return [
            _Wrong(item, label, by_label[label], wrong if label in _BLANKS else chosen)
            for label in sorted(by_label, key=lambda label: label == RARE)
        ]

    def _score_variances(self, options: Sequence[_Wrong], test: ScoreTest, label: int) -> Array:
        """Under a design, from what each person adds to the score: g (chose it - p), if they chose a rival."""
        design = self.responses.design
        if design is None:
            return test.information
        design = design.scaled(weight_factors(self.responses))
        answers = self.choices.answers
        codes = self.responses.grouping.codes
        pair = np.flatnonzero((codes == 0) | (codes == label))
        bins = self._bins[pair] % _BINS + _BINS * (codes[pair] == label)
        influence = []
        for place, option in enumerate(options):
            category = answers.category(option.item)[pair]
            cell = answers.first_cell[option.item] + category
            rows = np.flatnonzero((category >= 0) & np.isin(cell, option.rivals))
            values = test.g[place, bins[rows]] * (np.isin(cell[rows], option.cells) - test.p[place, bins[rows]])
            influence.append((pair[rows], np.array([place]), values[:, None, None]))
        return design.covariance(influence, len(options), 1)[:, 0, 0]

    def _key_shares(self, comparison: int) -> Array:
        """(2, items), over the abilities that both groups have."""
        fitted = self.effects.fitted
        chances = fitted.probabilities(self.effects.both_parameters(comparison), fitted.fit.nodes)
        return chances[:, self.responses.answers.first_cell[1:] - 1] @ self.effects.overlap(comparison)

    def _compared(self, options: Sequence[_Wrong], label: int) -> list[Option]:
        """With each option's share of its rivals."""
        bins = np.concatenate([np.arange(_BINS), label * _BINS + np.arange(_BINS)])
        counts = self._counts[bins]
        people = self._people[bins]
        events = np.array([counts[:, option.cells].sum(axis=1) for option in options])
        trials = np.array([counts[:, option.rivals].sum(axis=1) for option in options])
        cubic = self._cubic[bins]
        group = np.repeat([-0.5, 0.5], _BINS)

        test = ScoreTest.of(events, trials, cubic, group)
        score_se = np.sqrt(self._score_variances(options, test, label))
        p = z_test(test.score, score_se, self.responses.design_df).p
        expected = np.array([trials * test.p, trials * (1 - test.p)]).reshape(2, len(options), 2, _BINS).sum(axis=-1)
        is_tested = (expected.min(axis=(0, 2)) >= _FEWEST_EXPECTED) & np.isfinite(p)

        coefficients = fit_logistic(events, trials, np.column_stack([cubic, group]))
        beta = coefficients[:, -1]
        chances = expit(coefficients[:, :-1] @ cubic.T + np.multiply.outer([-0.5, 0.5], beta)[..., None])
        shares = divide(np.vecdot(chances, trials), trials.sum(axis=1))

        rows = []
        focal = self.responses.grouping.labels[label]
        for place, option in enumerate(options):
            count = round(people[:, option.cells].sum())
            row = Option(
                focal, self.responses.items[option.item], option.label, False, count, *shares[:, place].tolist()
            )
            if is_tested[place] and option.label != RARE:
                se = score_se[place] / test.information[place]
                row = replace(row, effect=float(beta[place]), se=float(se), p=float(p[place]))
            rows.append(row)
        return rows

    def rows(self, comparison: int) -> Iterator[Option]:
        responses = self.responses
        pair = [0, comparison + 1]
        people = self._people.reshape(-1, _BINS, self._people.shape[1])[pair].sum(axis=(0, 1))
        is_shown = responses.comparable[comparison] & (responses.answered[pair].min(axis=0) >= Method.fewest_people)
        by_item = {item: self._wrong_options(item, people) for item in _keyed_items(responses) if is_shown[item]}
        by_item = {item: options for item, options in by_item.items() if len(options) > 1}
        if not by_item:
            return
        compared = iter(self._compared([option for own in by_item.values() for option in own], comparison + 1))
        key_shares = self._key_shares(comparison)
        for item, options in by_item.items():
            rows = [next(compared) for _ in options]
            shares = _of_the_wrong(rows, np.array([option.is_blank for option in options])) * (1 - key_shares[:, item])
            name = responses.items[item]
            is_key = np.array(self.choices.keyed[name])
            key = " or ".join(np.array(self.choices.labels[name])[is_key])
            right = round(people[self.choices.answers.cells_of(item)][is_key].sum())
            yield Option(rows[0].focal, name, key, True, right, *key_shares[:, item].tolist())
            for row, (reference, focal) in zip(rows, shares.tolist(), strict=True):
                yield replace(row, share_reference=reference, share_focal=focal)


def _of_the_wrong(rows: Sequence[Option], is_blank: Array) -> Array:
    """(options, 2) shares that sum to one: the distractors divide what the blanks leave."""
    shares = np.array([(row.share_reference, row.share_focal) for row in rows])
    shares[~is_blank] *= np.maximum(1 - shares[is_blank].sum(axis=0), 0)
    return shares / shares.sum(axis=0)


def options_of(view: ScaleView) -> list[Option]:
    """May raise FitError."""
    choices = view.responses.choices
    if choices is None or not _keyed_items(view.responses):
        return []
    table = _Table(view.effects or Effects.of(model_of(view)), choices)
    return [row for comparison in range(view.responses.grouping.comparisons) for row in table.rows(comparison)]


def card_shares(options: Sequence[Option], focal: str, item: str) -> OptionShares | None:
    own = [row for row in options if (row.focal, row.item) == (focal, item)]
    if not own:
        return None
    shares = np.array([(row.share_reference, row.share_focal) for row in own]).T
    return OptionShares(item, focal, tuple(row.option for row in own), tuple(row.is_key for row in own), shares)
