"""Work in a forked child, which inherits its parent's state but none of its other threads.

polars cannot start a second thread pool, so any parallel step of it would wait for ever in such a child. Those steps go
to a fresh interpreter.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from threading import RLock
from typing import TypeVar, TypeVarTuple

from itemlens.errors import ItemlensError

Arguments = TypeVarTuple("Arguments")
Value = TypeVar("Value")
_IMPORTED_IN = os.getpid()
_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from itemlens.forks import serve; serve()"


def fork_safe(lock: "RLock") -> "RLock":
    """The lock, which a fork now waits for. A child would otherwise inherit it held, by a thread that it lacks."""
    if hasattr(os, "register_at_fork"):  # Windows does not fork
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


def with_polars(work: Callable[[*Arguments], Value], *arguments: *Arguments) -> Value:
    """`work(*arguments)`. The function, its arguments and its value must pickle."""
    if os.getpid() == _IMPORTED_IN:
        return work(*arguments)
    command = [sys.executable, "-c", _SERVE, *map(str, sys.path)]
    finished = subprocess.run(command, input=pickle.dumps((work, arguments)), stdout=subprocess.PIPE, check=True)
    outcome = pickle.loads(finished.stdout)
    if isinstance(outcome, ItemlensError):
        raise outcome
    return outcome


def serve() -> None:
    work, arguments = pickle.load(sys.stdin.buffer)
    try:
        outcome = work(*arguments)
    except ItemlensError as error:
        outcome = error
    pickle.dump(outcome, sys.stdout.buffer)
