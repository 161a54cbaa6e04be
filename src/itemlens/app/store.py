"""Uploads and results on disk, in a private folder that lasts as long as the app."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

from itemlens.app.outline import Outline, Reading, Values
from itemlens.app.problems import Problem
from itemlens.app.workers import Job

_PREFIX = "itemlens-app-"
_LOCK = "in-use.lock"
_LONGEST_NAME = 60
"""In letters, of up to four bytes each; file systems take 255 bytes."""
ANALYSIS = "review"
RESCORED = "final"
DECISIONS = "decisions.csv"


@contextmanager
def private_folder() -> Iterator[Path]:
    """It goes when the app ends. That of an app which was killed goes when the next one starts."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(OSError):  # its app is running, or it is another user's
            with FileLock(lock, blocking=False):
                pass
            shutil.rmtree(lock.parent)
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as folder, FileLock(Path(folder, _LOCK)):
        yield Path(folder)


def safe_name(uploaded: str) -> str:
    """The user's own name for a file where possible, since commands show it; but never a path, flag or device."""
    name = re.sub(r'[\x00-\x1f<>:"|?*]', "_", re.split(r"[/\\]", uploaded)[-1])[-_LONGEST_NAME:]
    name = name.lstrip(".~- ").rstrip(". ") or "data"
    return f"_{name}" if re.fullmatch(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name) else name


def new_folder(parent: Path) -> Path:
    folder = parent / secrets.token_hex(6)
    folder.mkdir()
    return folder


@dataclass(eq=False)
class Dataset:
    """A data file, with its form as it was last sent."""

    folder: Path
    file: str
    values: Values = field(default_factory=dict)
    uploads: dict[str, str] = field(default_factory=dict)
    """The names of the other files, by setting."""
    outline: Outline | None = None
    outlined_with: dict[str, Any] | None = None
    reading: Reading | None = None
    problem: Problem | None = None
    message: str = ""
    is_example: bool = False
    wants_run: bool = False
    """Whether Run was pressed last, so that a remedy goes on with it."""
    job: Job | None = None
    runs: list["Run"] = field(default_factory=list)

    @property
    def url(self) -> str:
        return f"/data/{self.folder.name}"

    @property
    def inputs(self) -> Path:
        return self.folder / "inputs"

    @property
    def is_busy(self) -> bool:
        return self.job is not None and not self.job.finished.is_set()

    def write(self, name: str, content: IO[bytes]) -> None:
        with (self.inputs / name).open("xb") as file:
            shutil.copyfileobj(content, file)

    def attach(self, setting: str, uploaded: str, content: IO[bytes]) -> None:
        self.detach(setting)
        name = safe_name(uploaded)
        while (self.inputs / name).exists() or name.casefold() in (ANALYSIS, RESCORED):
            name = f"_{name}"
        self.write(name, content)
        self.uploads[setting] = name

    def detach(self, setting: str) -> None:
        if setting in self.uploads:
            (self.inputs / self.uploads.pop(setting)).unlink()
        if setting == "people":
            self.outlined_with = None

    def snapshot(self) -> Path:
        """A folder for one run, whose inputs stay as they are now when the form's change."""
        folder = new_folder(self.folder)
        for file in self.inputs.iterdir():
            os.link(file, folder / file.name)
        return folder


@dataclass(eq=False)
class Run:
    """An analysis, or a rescoring of one."""

    dataset: Dataset
    folder: Path
    command: str
    analysis: "Run | None" = None
    """What was rescored."""
    problem: str = ""
    """Why the last rescoring failed."""

    @property
    def url(self) -> str:
        return f"/results/{self.folder.name}"

    @property
    def results(self) -> Path:
        return self.folder / (RESCORED if self.analysis else ANALYSIS)


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.datasets: dict[str, Dataset] = {}

    def add(self, uploaded: str) -> Dataset:
        name = safe_name(uploaded)
        dataset = Dataset(new_folder(self.folder), f"_{name}" if name.casefold() == ANALYSIS else name)
        dataset.inputs.mkdir()
        self.datasets[dataset.folder.name] = dataset
        return dataset

    def remove(self, dataset: Dataset) -> None:
        if self.datasets.pop(dataset.folder.name, None):
            shutil.rmtree(dataset.folder)

    @property
    def runs(self) -> dict[str, Run]:
        return {run.folder.name: run for dataset in self.datasets.values() for run in dataset.runs}
