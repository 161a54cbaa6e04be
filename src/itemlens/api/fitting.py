"""`fit` and its result."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from itemlens.analysis.fitting import Calibration, calibrate
from itemlens.api.analyzing import Specs
from itemlens.api.common import as_frame, is_pandas, plain_text, save_folder, working
from itemlens.errors import InputError
from itemlens.forks import with_polars
from itemlens.io.read import item_names, read
from itemlens.output import AnyPath
from itemlens.report import provenance
from itemlens.report.tables import csv_files
from itemlens.settings import FitSettings, load

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class FitResult:
    """A fitted item response model. Standard errors, fit indices and scores are computed when first asked for."""

    _calibration: Calibration
    _source: provenance.Source
    _pandas: bool
    _progress: bool | None

    def _computed(self, name: str) -> Any:
        with working(self._calibration.settings.jobs, self._progress):
            return getattr(self._calibration, name)

    @property
    def log_likelihood(self) -> float:
        return float(self._calibration.fit.point.log_likelihood)

    @property
    def converged(self) -> bool:
        return self._calibration.fit.converged

    @cached_property
    def parameters(self) -> Any:
        """Slopes, intercepts and difficulties, with standard errors."""
        return as_frame(self._computed("parameters"), self._pandas)

    @cached_property
    def population(self) -> Any:
        """Means, variances and correlations of ability by group, and latent regression weights."""
        return as_frame(self._computed("population"), self._pandas)

    @property
    def statistics(self) -> dict[str, Any]:
        """The log-likelihood, AIC, BIC, reliability, and M2 with RMSEA, CFI, TLI and SRMSR."""
        return dict(self._computed("statistics"))

    @cached_property
    def scores(self) -> Any:
        """Each person's EAP, MAP and WLE score with its error. `row` counts the input's rows from 1."""
        return as_frame(self._computed("scores"), self._pandas)

    @property
    def notes(self) -> list[str]:
        return self._computed("notes")

    def plot(self, item: str) -> "Figure":
        """One item's category curves and information."""
        from itemlens.report.fitted import item_figure

        name, fitted = item_names(self._calibration.whole).one(item, "item"), self._calibration.responses.items
        if name not in fitted:
            raise InputError(f"{name} was not fitted, because its answers do not vary.")
        return item_figure(self._calibration, fitted.index(name))

    def plot_information(self) -> "Figure":
        from itemlens.report.fitted import information_figure

        return information_figure(self._calibration)

    def save(self, folder: AnyPath) -> Path:
        """Write the tables, a report and run.json. People's scores are written only if `scores=True` was given."""
        from itemlens.report.fitted import fit_page

        calibration = self._calibration
        with working(calibration.settings.jobs, self._progress):
            files = with_polars(csv_files, calibration.tables())
            record = provenance.record("fit", self._source, calibration.settings, calibration.notes)
            return save_folder(folder, files | {"report.html": fit_page(calibration, self._source)}, record)

    def __rich__(self) -> Any:
        from itemlens.report.terminal import fit_summary

        with working(self._calibration.settings.jobs, self._progress):
            return fit_summary(self._calibration)

    def __repr__(self) -> str:
        return plain_text(self)


def fit(
    data: Any, items: Specs = None, *, config: AnyPath | None = None, progress: bool | None = None, **settings: Any
) -> FitResult:
    """Fit an item response model by marginal maximum likelihood. The keywords are the flags of `itemlens fit`."""
    chosen = load(FitSettings, config, {"items": items} | settings, "fit")
    with working(chosen.jobs, progress):
        responses = with_polars(read, data, chosen)
        return FitResult(calibrate(responses, chosen), provenance.Source.of(data, responses), is_pandas(data), progress)
