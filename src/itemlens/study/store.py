"""A study's folder: its settings, and each finished replicate as one checksummed line that is appended at once."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import itemlens
from itemlens.errors import InputError, listing
from itemlens.output import write_files, writing
from itemlens.study.replicate import Record

STUDY_FORMAT = 1
SETTINGS = "study.json"
REPLICATES = "replicates.jsonl"
_LOCK = ".lock"
_OUTPUTS = (REPLICATES, "summary.csv", "model_fit.csv", "report.html")


def _line(record: Record) -> bytes:
    body = json.dumps(record, separators=(",", ":"))
    return f'{{"crc32":{zlib.crc32(body.encode())},"record":{body}}}\n'.encode()


def _parsed(line: bytes) -> Record | None:
    """None for a line that a crash or a full disk cut short; that replicate is simply run again."""
    try:
        record = json.loads(line)["record"]
    except (ValueError, KeyError, TypeError):
        return None
    return record if _line(record) == line else None


@dataclass(frozen=True)
class Store:
    folder: Path
    records: dict[tuple[int, int], Record]
    descriptor: int

    def add(self, record: Record) -> None:
        line = _line(record)
        with writing(self.folder):
            while line:
                line = line[os.write(self.descriptor, line) :]
        self.records[record["cell"], record["replicate"]] = record


def _difference(stored: Any, wanted: Any) -> str:
    for key in ("seed", "model_fit"):
        if stored.get(key) != wanted[key]:
            return f"{key} was {stored.get(key)}"
    for number, (before, now) in enumerate(zip(stored.get("cells", []), wanted["cells"], strict=False), 1):
        if before != now:
            return f"condition {number} differs"
    return "the number of conditions differs"


def _check(folder: Path, identity: Any) -> bool:
    """Whether the folder already holds this study. Refuses one that holds anything else of the same names."""
    if not (folder / SETTINGS).exists():
        if taken := [name for name in (*_OUTPUTS, "run.json") if (folder / name).exists()]:
            raise InputError(f"{folder} holds {listing(taken)}, which is not this study's. Choose another --out.")
        return False
    try:
        stored = json.loads((folder / SETTINGS).read_bytes())
        is_later = stored["format_version"] > STUDY_FORMAT
        study = dict(stored["study"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder / SETTINGS} is not an itemlens study's. Choose another --out.") from None
    if is_later:
        raise InputError(
            f"{folder} was written by a later itemlens ({stored.get('package_version')}). Upgrade to open it."
        )
    if study != identity:
        raise InputError(
            f"{folder} holds a study with other settings ({_difference(study, identity)}). Choose another --out."
        )
    return True


@contextmanager
def opened(folder: Path, identity: Any) -> Iterator[Store]:
    with writing(folder):
        _check(folder, identity)
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / _LOCK, blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"{folder} is in use by another run. Wait for it, or choose another --out.") from None
    try:
        if not _check(folder, identity):
            header = {"format_version": STUDY_FORMAT, "package_version": itemlens.__version__, "study": identity}
            write_files(folder, {SETTINGS: json.dumps(header, indent=1).encode() + b"\n"})
        with writing(folder):
            file = (folder / REPLICATES).open("a+b")
        with file:
            file.seek(0)
            records = {}
            whole = 0
            for line in file:
                whole += len(line) * line.endswith(b"\n")
                if record := _parsed(line):
                    records[record["cell"], record["replicate"]] = record
            file.truncate(whole)
            yield Store(folder, records, file.fileno())
    finally:
        lock.release()
