"""Write files and result folders so that nothing is half-written and no file of the user's is lost."""

import hashlib
import itertools
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from itemlens.errors import InputError, listing, quoted

RECORD = "run.json"
FIGURES = "figures"
"""The one subfolder of a result."""
RESULT_FORMAT = 2
_LOCK = ".itemlens.lock"
_SCRATCH = ".itemlens-"
AnyPath = str | os.PathLike[str]


@contextmanager
def writing(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {place}: {error.strerror}. Free some space, or choose another place."
        ) from None


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Wait for any other writer. Scratch folders that are there by then are those of runs that were killed."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / _LOCK):
        try:
            for abandoned in folder.glob(f"{_SCRATCH}*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            yield
        finally:
            with suppress(OSError):  # on Windows an open file cannot go, and the lock removes it itself
                (folder / _LOCK).unlink()


@contextmanager
def _staged(folder: Path, files: Mapping[str, bytes]) -> Iterator[Path]:
    """The files, whole and on disk, in a scratch folder from which they can be renamed into place."""
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder) as scratch:
        for name, content in files.items():
            (Path(scratch) / name).parent.mkdir(exist_ok=True)
            with (Path(scratch) / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        yield Path(scratch)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    with writing(folder), _alone_in(folder), _staged(folder, files) as scratch:
        for name in files:
            (scratch / name).replace(folder / name)


def read_record(folder: Path) -> dict[str, Any] | None:
    """The folder's run.json, if itemlens wrote it and it is whole."""
    try:
        record = json.loads((folder / RECORD).read_bytes()) if (folder / RECORD).is_file() else None
    except (OSError, ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or record.get("program") != "itemlens":
        return None
    if not isinstance(record.get("format_version"), int):
        return None
    if record["format_version"] > RESULT_FORMAT:
        version = quoted(record.get("package_version"))
        raise InputError(f"{folder} was written by a later itemlens, version {version}. Upgrade to open it.")
    is_whole = isinstance(record.get("files"), dict) and isinstance(record.get("command"), str)
    return record if is_whole else None


def _verb(record: Mapping[str, Any]) -> str:
    """analyze, fit or rescore, from the command line or the Python call that repeats the run."""
    found = re.match(r"itemlens[ .](fit|rescore)", record["command"])
    return found[1] if found else "analyze"


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _is_inside(folder: Path, name: str) -> bool:
    """A record may have been tampered with, and its names must not lead out of the folder."""
    own = Path(name).name
    return name == own or (name == f"{FIGURES}/{own}" and not (folder / FIGURES).is_symlink())


def _ours(folder: Path, names: Iterable[str], verb: str) -> dict[str, str]:
    """The files of an earlier run with their hashes. Refuses to replace what is not an earlier run of this verb."""
    record = read_record(folder)
    if record is None:
        earlier = {}
        foreign = [*names, RECORD]
    elif _verb(record) != verb:
        raise InputError(
            f"{folder} holds the results of `itemlens {_verb(record)}`, which `itemlens {verb}` would replace. "
            "Choose another --out, or remove that folder."
        )
    else:
        earlier = {name: known for name, known in record["files"].items() if _is_inside(folder, name)}
        foreign = [name for name in names if name not in earlier]
    if (folder / FIGURES).is_file() and any(name.startswith(f"{FIGURES}/") for name in names):
        foreign.append(FIGURES)
    if taken := [name for name in foreign if os.path.lexists(folder / name)]:
        raise InputError(
            f"{folder} holds {listing(taken)}, which itemlens did not write. Move it, or choose another --out."
        )
    return earlier


def check_folder(path: AnyPath, names: Iterable[str], verb: str) -> None:
    """Fail before the work, and not after it, if the results could not be saved. Leaves nothing behind."""
    folder = Path(path).expanduser()
    with writing(folder):
        existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
        if not existing.is_dir():
            raise InputError(f"Cannot write to {folder}: {existing} is a file. Choose another folder for --out.")
        tempfile.TemporaryFile(dir=existing).close()
        _ours(folder, names, verb)


def _clear(folder: Path, earlier: Mapping[str, str]) -> list[str]:
    """Remove an earlier run's files. Returns the new names of any that the user had edited."""
    kept = []
    for name, known in earlier.items():
        old = folder / name
        if not old.is_file():
            continue
        if digest(old.read_bytes()) == known:
            old.unlink()
        else:
            spare = (old.with_stem(f"{old.stem}.edited-{number}") for number in itertools.count(1))
            kept.append(old.rename(next(place for place in spare if not place.exists())).name)
    if any(name.startswith(f"{FIGURES}/") for name in earlier):
        with suppress(OSError):  # it stays if it holds anything of the user's
            (folder / FIGURES).rmdir()
    return kept


def write_folder(path: AnyPath, files: Mapping[str, bytes], record: Mapping[str, Any]) -> list[str]:
    """Replace an earlier run's files with these. Returns the new names of any that the user had edited.

    The old files go, then run.json changes, then the new files come. So wherever a run is killed, the folder holds
    files of one run alone, and run.json names them.
    """
    folder = Path(path).expanduser()
    described = {"program": "itemlens", "format_version": RESULT_FORMAT, **record}
    described["files"] = {name: digest(content) for name, content in files.items()}
    text = json.dumps(described, indent=2, ensure_ascii=False, default=str)
    everything = {RECORD: f"{text}\n".encode(errors="backslashreplace"), **files}
    with writing(folder), _alone_in(folder):
        earlier = _ours(folder, files, _verb(record))
        with _staged(folder, everything) as scratch:
            kept = _clear(folder, earlier)
            for name in everything:
                (folder / name).parent.mkdir(exist_ok=True)
                (scratch / name).replace(folder / name)
    return kept
