"""Where a result came from: its input, the command that repeats it, and a methods paragraph for a paper."""

import hashlib
import os
import shlex
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from scipy import sparse

import itemlens
from itemlens.analysis.outcomes import Analysis
from itemlens.data.responses import Responses
from itemlens.errors import counted, listing
from itemlens.methods.base import Method
from itemlens.options import Options

_ADJUSTMENTS = {
    "bh": "adjusted for the false discovery rate (Benjamini & Hochberg, 1995)",
    "holm": "adjusted by Holm's method",
    "bonferroni": "adjusted by Bonferroni's method",
    "none": "not adjusted for the number of items",
}
_BENJAMINI = (
    "Benjamini, Y., & Hochberg, Y. (1995). Controlling the false discovery rate: A practical and powerful approach to "
    "multiple testing. Journal of the Royal Statistical Society B, 57, 289-300."
)


@dataclass(frozen=True, eq=False)
class Source:
    file: str | None
    """As the user gave it; None for a data frame."""
    _content: str | Responses

    @classmethod
    def of(cls, data: Any, responses: Responses) -> "Source":
        if not isinstance(data, str | os.PathLike):
            return cls(None, responses)
        with Path(data).expanduser().open("rb") as file:  # now, since the file may change before the result is saved
            return cls(os.fspath(data), hashlib.file_digest(file, "sha256").hexdigest())

    @cached_property
    def sha256(self) -> str:
        """Of the file or, for a frame, of the scored answers and groups."""
        if isinstance(self._content, str):
            return self._content
        codes, digest = self._content.answers.codes, hashlib.sha256()
        parts = (codes.data, codes.indices, codes.indptr) if sparse.issparse(codes) else (codes,)
        for part in (*parts, *(grouping.codes for grouping in self._content.groupings)):
            digest.update(part.tobytes())
        return digest.hexdigest()

    @property
    def name(self) -> str:
        return "a data frame" if self.file is None else Path(self.file).name


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [*map(_plain, value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Method):
        return value.spec()
    return value if value is None or isinstance(value, str | int | float | dict) else f"({type(value).__name__})"


def command(verb: str, source: Source, settings: Options) -> str:
    changed = {name: _plain(value) for name, value in settings.changed().items() if name != "jobs"}
    if source.file is None or any(isinstance(value, dict) for value in changed.values()):
        keywords = "".join(
            f", {name}={(v[0] if isinstance(v, list) and len(v) == 1 else v)!r}" for name, v in changed.items()
        )
        return f"itemlens.{verb}({'data' if source.file is None else repr(source.file)}{keywords})"
    words = ["itemlens", verb, source.file]
    for name, value in changed.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [
                word for entry in (value if isinstance(value, list) else [value]) for word in (f"--{flag}", str(entry))
            ]
    return shlex.join(words)


def record(verb: str, source: Source, settings: Options, notes: list[str]) -> dict[str, Any]:
    """The contents of run.json."""
    values = {field.name: _plain(getattr(settings, field.name)) for field in fields(settings) if field.name != "jobs"}
    return {
        "package_version": itemlens.__version__,
        "command": command(verb, source, settings),
        "input": {"file": source.file, "sha256": source.sha256},
        "seed": values.get("seed"),
        "settings": values,
        "notes": notes,
    }


def _design_sentence(analysis: Analysis) -> str:
    design, settings = analysis.responses.design, analysis.settings
    if design is None:
        return ""
    if design.replicates is not None:
        errors = f"{design.replicates.shape[1]} {'jackknife' if settings.jk_zone else 'balanced'} replicates"
    else:
        errors = "linearisation" + f" over the clusters in {settings.cluster}" * bool(settings.cluster)
    return (
        f"{'Estimates used the sampling weights, and s' if settings.weight else 'S'}tandard errors came from {errors}."
    )


def methods_paragraph(analysis: Analysis) -> tuple[str, list[str]]:
    """The paragraph and the works that it cites."""
    responses, settings = analysis.responses, analysis.settings
    outcomes = {outcome.label: outcome for variable in analysis.variables for outcome in variable.methods}
    deciding, *checks = outcomes.values()
    scales = dict.fromkeys(
        row.scale for variable in analysis.variables for row in variable.deciding.pairwise if row.scale
    )
    bounds = " or ".join(f"{scale.moderate:.3g} ({scale.name})" for scale in scales) if len(scales) < 3 else ""
    has_p = any(row.p is not None for row in deciding.rows)
    variables = [
        f"{grouping.name} ("
        + (
            "continuous"
            if grouping.values is not None
            else "each group against all others"
            if grouping.pooled
            else f"reference: {grouping.labels[0]}"
        )
        + ")"
        for grouping in responses.groupings
    ]
    sentences = [
        f"Differential item functioning (DIF) was examined in {counted(len(responses.items), 'item')} answered by "
        f"{counted(responses.people, 'person', 'people')}, by {listing(variables, 20)}, "
        f"with itemlens {itemlens.__version__}.",
        deciding.method.description,
        f"The anchor items were {deciding.anchor_summary.partition(';')[0]}."
        * any(row.anchor for row in deciding.rows),
        _design_sentence(analysis),
        f"P-values were {_ADJUSTMENTS[settings.adjust]} and compared with {settings.alpha:g}." * has_p,
        "A flagged item was referred for review if its DIF was at least moderate"
        + (f", an absolute effect of {bounds}." if bounds and deciding.method.sizes_by_effect else "."),
        f"The following served as {'checks' if len(checks) > 1 else 'a check'}." * bool(checks),
        *dict.fromkeys(check.method.description for check in checks),
    ]
    cited = {work for outcome in outcomes.values() for work in outcome.method.references}
    return " ".join(filter(None, sentences)), sorted(
        cited | ({_BENJAMINI} if has_p and settings.adjust == "bh" else set())
    )
