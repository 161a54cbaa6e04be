"""What each button sets going. A step waits for a worker on a thread of its own, and says which page comes next."""

import shlex
import shutil
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from itemlens.app.forms import FIELDS, LAYOUT, keywords
from itemlens.app.outline import Values
from itemlens.app.problems import Problem
from itemlens.app.store import ANALYSIS, DECISIONS, RESCORED, Dataset, Run, new_folder
from itemlens.app.workers import CancelledError, Job, TaskError, Workers
from itemlens.errors import InputError

_NAME_ITEMS_OTHERWISE = ("items", "long", "factors", "item_info", "occasion")


@dataclass(frozen=True)
class Steps:
    workers: Workers
    dataset: Dataset
    job: Job

    def start(self, step: Callable[[], str]) -> None:
        dataset = self.dataset
        self.job.destination = dataset.url
        dataset.job = self.job
        dataset.problem = None
        dataset.message = ""

        def work() -> None:
            try:
                self.job.destination = step()
            except CancelledError:
                dataset.message = "Cancelled. Your settings are as you left them."
            except (TaskError, InputError) as error:
                dataset.problem = Problem.of(error, dataset.values)
            except OSError as error:
                dataset.problem = Problem(f"Cannot write to {dataset.folder}: {error.strerror}.", None, [])
            finally:
                self.job.finished.set()

        threading.Thread(target=work, daemon=True).start()

    def _call(self, task: str, folder: Path, *arguments: Any) -> Any:
        return self.workers.call(self.job, task, folder, *arguments)

    def _find_columns(self) -> bool:
        """Returns whether they are new, in which case their roles are suggested afresh."""
        dataset = self.dataset
        given = keywords(dataset.values, dataset.uploads)
        wanted = (*LAYOUT, "people", "id", "long") if "people" in given else LAYOUT
        layout = {name: given[name] for name in wanted if name in given}
        if layout == dataset.outlined_with:
            return False
        earlier = dataset.outline
        outline = dataset.outline = self._call("outline", dataset.inputs, dataset.file, layout)
        dataset.outlined_with = layout
        if earlier and earlier.names == outline.names:
            return False
        gone = set(earlier.names) - set(outline.names) if earlier else set()
        gone |= set(given.get("split", []))
        kept = {
            name: entries if name in wanted else [entry for entry in entries if entry not in gone]
            for name, entries in dataset.values.items()
        }
        dataset.values = outline.suggested | {name: entries for name, entries in kept.items() if entries}
        if earlier:
            dataset.message = "The file now has other columns. Check their roles."
        return True

    def _arguments(self) -> tuple[str, dict[str, Any], list[str]]:
        dataset = self.dataset
        columns = dataset.outline.names if dataset.outline else []
        settings = keywords(dataset.values, dataset.uploads, columns)
        # The library would take all other columns. Where none looks like an item, it has more to say than we do.
        has_likely_items = dataset.outline and "items" in dataset.outline.suggested
        if has_likely_items and not any(name in settings for name in _NAME_ITEMS_OTHERWISE):
            raise InputError("--items: No column is ticked. Tick those that hold answers.")
        return dataset.file, settings, columns

    def check(self) -> str:
        self.dataset.reading = None
        self._find_columns()
        self.dataset.reading = self._call("check", self.dataset.inputs, *self._arguments())
        return self.dataset.url

    def example(self, name: str) -> str:
        self.dataset.is_example = True
        self.dataset.values = self._call("example", self.dataset.inputs, name, self.dataset.file)
        return self.check()

    def analyze(self) -> str:
        dataset = self.dataset
        dataset.reading = None
        if self._find_columns():  # nobody has seen the new suggestions yet
            return self.check()
        arguments = self._arguments()
        folder = dataset.snapshot()
        command = self._call_or_remove(folder, "analyze", folder, *arguments, ANALYSIS)
        dataset.runs.append(Run(dataset, folder, f"{command} --out {ANALYSIS}"))
        return dataset.runs[-1].url

    def _call_or_remove(self, unfinished: Path, task: str, folder: Path, *arguments: Any) -> Any:
        try:
            return self._call(task, folder, *arguments)
        except TaskError:
            shutil.rmtree(unfinished, ignore_errors=True)
            raise

    def rescore(self, analysis: Run, decisions: str, values: Values) -> str:
        folder = new_folder(self.dataset.folder)
        (folder / DECISIONS).write_text(decisions, "utf-8-sig", newline="")
        settings = {name: entries[0] for name, entries in values.items()}
        arguments = (ANALYSIS, str(folder / DECISIONS), settings, str(folder / RESCORED))
        analysis.problem = ""
        try:
            self._call_or_remove(folder, "rescore", analysis.folder, *arguments)
        except TaskError as error:
            analysis.problem = str(error)
            return analysis.url
        flags = [word for name, value in settings.items() for word in (FIELDS[name].flag, value)]
        command = shlex.join(["itemlens", "rescore", ANALYSIS, "--decisions", DECISIONS, *flags, "--out", RESCORED])
        self.dataset.runs.append(Run(self.dataset, folder, command, analysis))
        return self.dataset.runs[-1].url
