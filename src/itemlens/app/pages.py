"""The app's pages, in the report's styles. A result's page is its own report under a bar of buttons."""

import io
import zipfile
from functools import cache
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import escape

import itemlens
from itemlens import limits
from itemlens.app.forms import FIELDS, RESCORE_FIELDS, folded_sections
from itemlens.app.problems import Remedy
from itemlens.app.store import DECISIONS, Dataset, Run
from itemlens.errors import counted, listing

_IN_VIEW = ("items", "group", "continuous", "reference", "key", "missing", "cut_score")
_REPORT = "report.html"
_DESK = '<div id="desk" data-handed="{}"'


@cache
def _environment() -> Environment:
    loader = ChoiceLoader([PackageLoader("itemlens.app"), PackageLoader("itemlens.report")])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"counted": counted}
    environment.globals |= {"version": itemlens.__version__, "most_bytes": limits.FILE_BYTES}
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def design_offer(dataset: Dataset) -> Remedy | None:
    """The columns whose names suggest a sampling design, unless one has been given."""
    possible = dataset.outline.possible if dataset.outline else {}
    if not possible or any(name in dataset.values for name in possible):
        return None
    roles = [f"{listing(columns, 1)} as the {FIELDS[name].label.lower()}" for name, columns in possible.items()]
    return Remedy(f"Use {listing(roles)}", possible)


def form_page(dataset: Dataset) -> str:
    return render(
        "form.html",
        title=dataset.file,
        dataset=dataset,
        fields=FIELDS,
        sections=folded_sections(_IN_VIEW if dataset.outline else ()),
        offer=design_offer(dataset),
    )


def result_page(run: Run) -> str:
    report = (run.results / _REPORT).read_text("utf-8")
    toolbar = render("toolbar.html", run=run, fields=RESCORE_FIELDS, has_decisions=_DESK.format("") in report)
    return report.replace("<main>", f"<main>{toolbar}", 1)


def _with_decisions(report: str, decisions: str) -> str:
    """As the report's own button for passing it on would write it."""
    return report.replace(_DESK.format(""), _DESK.format(escape(decisions)), 1)


def archive(run: Run, decisions: str) -> bytes:
    """The folders that the commands would write, and the decisions. The uploads stay out of it."""
    analysis = run.analysis or run
    if run.analysis:
        decisions = (run.folder / DECISIONS).read_text("utf-8-sig")
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as zipped:
        for own in dict.fromkeys([analysis, run]):
            for file in sorted(own.results.rglob("*")):
                zipped.write(file, file.relative_to(own.folder))
        zipped.writestr("commands.txt", "".join(f"{own.command}\n" for own in dict.fromkeys([analysis, run])))
        if run.dataset.is_example:  # the user has no copy of their own
            zipped.write(analysis.folder / run.dataset.file, run.dataset.file)
        if decisions:
            report = (analysis.results / _REPORT).read_text("utf-8")
            zipped.writestr(DECISIONS, decisions.encode("utf-8-sig"))
            zipped.writestr("report-with-decisions.html", _with_decisions(report, decisions))
    return content.getvalue()
