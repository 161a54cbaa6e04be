"""What every entry point does: threads and progress around the work, and frames of the caller's kind."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from itemlens.data.evidence import Table
from itemlens.errors import InputError
from itemlens.output import AnyPath, write_files, write_folder
from itemlens.parallel import notice, threads
from itemlens.report.progress import is_watched, showing_progress
from itemlens.report.tables import frame


@contextmanager
def working(jobs: int | None, progress: bool | None) -> Iterator[None]:
    """Progress shows in a terminal or notebook, unless `progress` says otherwise."""
    with showing_progress() if (is_watched() if progress is None else progress) else nullcontext(), threads(jobs):
        yield


def is_pandas(data: Any) -> bool:
    return any(kind.__module__.partition(".")[0] == "pandas" for kind in type(data).__mro__)


def as_frame(table: Table, pandas: bool) -> Any:
    data = frame(table)
    if not pandas:
        return data
    import pandas as pd

    return pd.DataFrame({column.name: column.to_numpy() for column in data.get_columns()})


def indexed(frame: Any, index: Any) -> Any:
    """A pandas frame under the input's index, which a wide table of occasions repeats for each."""
    return frame.set_axis(index.append([index] * (len(frame) // len(index) - 1)))


def plain_text(renderable: Any) -> str:
    from rich.console import Console

    buffer = io.StringIO()
    Console(file=buffer, width=100, force_jupyter=False, color_system=None).print(renderable)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def save_folder(folder: AnyPath, files: dict[str, bytes], record: dict[str, Any]) -> Path:
    for name in write_folder(folder, files, record):
        notice(f"You had edited a file of the earlier run. It is kept as {name}.")
    return Path(folder)


def write_page(path: AnyPath, page: bytes) -> Path:
    """Only ever to an .html file, so that a slip of the hand cannot replace the data."""
    file = Path(os.fspath(path)).expanduser()
    if file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{file} is not an .html file. Give a name such as review.html.")
    write_files(file.parent, {file.name: page})
    return file
