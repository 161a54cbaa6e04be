"""What the words in labels and answers mean: ways of giving no answer, and the usual steps of rating scales."""

import re
from collections.abc import Collection
from enum import IntEnum

from itemlens.io.names import folded
from itemlens.io.table import as_number


class Blank(IntEnum):
    """The ways of having no answer, as their codes in a matrix of raw answers."""

    PLAIN = 0
    DECLARED = 124
    """The file marks it as missing, and does not say why."""
    NOT_ADMINISTERED = 125
    OMITTED = 126
    NOT_REACHED = 127


_NO_ANSWER = {
    Blank.NOT_REACHED: r"not reached|unreached|nicht erreicht",
    Blank.NOT_ADMINISTERED: (
        r"n/?a|nap|iap|not (administered|admin|applicable|presented|asked|given|shown|in booklet|in universe)"
        r"|(item |logically )not (administered|applicable|presented)|inapplicable|does not apply|missing by design"
        r"|(valid|legitimate|logical) skip|nicht (vorgelegt|erhoben)|no aplica"
    ),
    Blank.OMITTED: (
        r"(i )?(dont|do not) know|dk|ref|refus(ed|al)( to answer)?|omit(ted)?|invalid( response)?"
        r"|missing( data| value)?|no (answer|response|reply)|not (answered|ascertained|stated)|unanswered|non ?response"
        r"|skipped|declined|(i )?(prefer|would rather|rather) not (to )?(say|answer)|decline to answer"
        r"|(cant|cannot) (choose|say)|multiple (responses?|marks?)"
        r"|keine angabe|weiss nicht|verweigert|ne sait pas|refus|no sabe|no contesta"
    ),
}
_NUMBERED = re.compile(r"[(\[]?(-?[0-9]{1,3})(?:[)\]]\s*|\s*[-\N{EN DASH}\N{EM DASH}=:.]\s*|\s+)\(?([^\W\d].*?)\)?")
_NUMBERED_LAST = re.compile(r"([^\W\d].*?)\s*[(\[](-?[0-9]{1,3})[)\]]")
_PAIRS = (
    "false true", "f t", "no yes", "n y", "incorrect correct", "wrong right", "unchecked checked", "fail pass",
    "nein ja", "non oui", "no sí", "no si", "não sim", "nee ja",
)  # fmt: skip
_LADDERS = (
    "never, almost never, very rarely, rarely|seldom, occasionally, sometimes, fairly often, often|frequently,"
    " very often, usually|mostly|most of the time, almost always, always",
    "none, very mild, mild, moderate, severe, very severe, extreme",
    "strongly disagree, disagree, somewhat disagree, slightly disagree, neutral|undecided|neither agree nor disagree,"
    " slightly agree, somewhat agree, agree, strongly agree",
    "not at all, a little|a little bit|slightly, somewhat, moderately, quite a bit|a lot, very|very much, extremely",
    "not at all, several days, more than half the days, nearly every day",
    "none of the time, a little of the time, some of the time, most of the time, all of the time",
    "very poor, poor, fair, good, very good, excellent",
    "very dissatisfied, dissatisfied, neutral|neither satisfied nor dissatisfied, satisfied, very satisfied",
)
"""Steps whose order no reader would dispute. Words that share a step must not both occur."""


def numbered(text: str) -> tuple[float, str] | None:
    """The number and the words of an answer such as "0 - Never" or "Never (0)"."""
    if as_number(text) is not None:
        return None
    if found := _NUMBERED.fullmatch(text):
        return float(found[1]), found[2]
    if found := _NUMBERED_LAST.fullmatch(text):
        return float(found[2]), found[1]
    return None


def number_of(text: str) -> float | None:
    """The number that an answer is, or that it carries beside its words."""
    return found[0] if (found := numbered(text)) else as_number(text)


def kind_of_blank(label: str) -> Blank | None:
    """What a label such as "Refused" or "Omitted or invalid" says, if all of it says that there is no answer."""
    _, words = numbered(label) or (0, label)
    words = re.sub("['\N{RIGHT SINGLE QUOTATION MARK}.]", "", folded(words)).replace("-", " ").replace("_", " ")
    kinds = []
    for part in [words] if words == "n/a" else re.split(r" or |[/,;]", words):
        kinds.append(next((kind for kind, said in _NO_ANSWER.items() if re.fullmatch(said, part.strip())), None))
    return None if None in kinds else max(kind for kind in kinds if kind)


def yes_or_no(values: Collection[str]) -> dict[str, float]:
    """Scores for the answers if they are two opposite words, and otherwise none."""
    for pair in map(str.split, _PAIRS):
        if all(folded(value) in pair for value in values):
            return {value: float(pair.index(folded(value))) for value in values}
    return {}


def steps_on_a_ladder(values: Collection[str]) -> dict[str, int] | None:
    """The step of each answer on a usual scale that holds them all. "Yes, often" stands where "often" does."""
    for ladder in _LADDERS:
        step_of = {word.strip(): step for step, words in enumerate(ladder.split(",")) for word in words.split("|")}
        words = {value: re.sub(r"^(yes|no), ", "", folded(value)) for value in values}
        if all(word in step_of for word in words.values()):
            steps = {value: step_of[word] for value, word in words.items()}
            if len(set(steps.values())) == len(set(map(folded, values))):
                return steps
    return None
