"""Write files and result folders so that nothing is half-written and no file of the user's is lost."""

import hashlib
import itertools
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from itemlens.errors import InputError, listing

RECORD = "run.json"
RESULT_FORMAT = 1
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
def _staged(folder: Path, files: Mapping[str, bytes]) -> Iterator[Path]:
    """The files, whole and on disk, in a scratch folder from which they can be renamed into place."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".itemlens-", dir=folder) as scratch:
        for name, content in files.items():
            with (Path(scratch) / name).open("wb") as file:
                file.write(content)
                os.fsync(file.fileno())
        yield Path(scratch)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    with writing(folder), _staged(folder, files) as scratch:
        for name in files:
            (scratch / name).replace(folder / name)


def read_record(folder: Path) -> dict[str, Any] | None:
    """The folder's run.json, if itemlens wrote it."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
    except (OSError, ValueError):
        return None
    if not isinstance(record, dict) or record.get("program") != "itemlens":
        return None
    if not isinstance(record.get("format_version"), int) or record["format_version"] > RESULT_FORMAT:
        raise InputError(
            f"{folder} was written by a later itemlens ({record.get('package_version')}). Upgrade to open it."
        )
    return record


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _ours(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """The files of an earlier run with their hashes. Refuses if one of `names` is somebody else's."""
    record = read_record(folder)
    earlier = {name: known for name, known in (record or {}).get("files", {}).items() if name == Path(name).name}
    foreign = [name for name in names if name not in earlier] + [RECORD] * (record is None)
    if taken := [name for name in foreign if os.path.lexists(folder / name)]:
        raise InputError(
            f"{folder} holds {listing(taken)}, which itemlens did not write. Move it, or choose another --out."
        )
    return earlier


def check_folder(path: AnyPath, names: Iterable[str]) -> None:
    """Fail before the work, and not after it, if the results could not be saved. Leaves nothing behind."""
    folder = Path(path).expanduser()
    with writing(folder):
        existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
        if not existing.is_dir():
            raise InputError(f"Cannot write to {folder}: {existing} is a file. Choose another folder for --out.")
        tempfile.TemporaryFile(dir=existing).close()
        _ours(folder, names)


def write_folder(path: AnyPath, files: Mapping[str, bytes], record: Mapping[str, Any]) -> list[str]:
    """Replace an earlier run's files with these. Returns the new names of any that the user had edited."""
    folder, kept = Path(path).expanduser(), []
    described = {"program": "itemlens", "format_version": RESULT_FORMAT, **record}
    described["files"] = {name: digest(content) for name, content in files.items()}
    everything = {RECORD: json.dumps(described, indent=2, ensure_ascii=False, default=str).encode() + b"\n", **files}
    with writing(folder):
        earlier = _ours(folder, files)
        with _staged(folder, everything) as scratch:
            for name, known in earlier.items():
                old = folder / name
                if old.is_file() and digest(old.read_bytes()) != known:
                    spare = (old.with_stem(f"{old.stem}.edited-{number}") for number in itertools.count(1))
                    kept.append(old.rename(next(place for place in spare if not place.exists())).name)
                elif old.is_file() and name not in files:
                    old.unlink()
            for name in everything:
                (scratch / name).replace(folder / name)
    return kept
