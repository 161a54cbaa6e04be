"""Threads and progress for one run.

Work is cut into the same pieces and combined in the same order for any number of threads, so results never depend
on `jobs`. BLAS gets one thread, since its own threading changes the order of sums.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from itemlens.forks import fork_safe

Piece = TypeVar("Piece")
Outcome = TypeVar("Outcome")
Listener = Callable[[str, int, int], None]
"""Told the stage's name, the pieces done, and their total: 0 where that is unknown, or NOTICE."""
NOTICE = -1
_SECONDS_A_WAIT = 0.1
_THREAD_NAME = "itemlens"

# A pool thread starts with an empty context, so work that is already parallel does not fan out again.
_pool: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("pool", default=None)
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_worker = threading.local()


def all_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy ships a second BLAS, which must be loaded to be limited)

    return ThreadpoolController().select(user_api="blas")


class _OneBlasThread:
    """OpenBLAS has one limit for the whole process, which only the thread that set it can lift. So a keeper thread
    holds it from the first run's start to the last run's end."""

    def __init__(self) -> None:
        self._lock = fork_safe(threading.RLock())
        self._runs = 0
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._runs:
                self._keeper = ThreadPoolExecutor(1)
                self._keeper.submit(lambda: self._limit.enter_context(_blas().limit(limits=1))).result()
            self._runs += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._runs -= 1
            if not self._runs:
                self._keeper.submit(self._limit.close)
                self._keeper.shutdown()


_one_blas_thread = _OneBlasThread()


def _start_worker(stopping: threading.Event, listener: Listener | None) -> None:
    _worker.stopping = stopping
    _worker.listener = listener
    _blas().limit(limits=1)


@contextmanager
def threads(jobs: int | None) -> Iterator[None]:
    """Let `thread_map` use `jobs` threads (all cores for None) inside this block."""
    count = jobs or all_cores()
    stopping = threading.Event()
    pool = ThreadPoolExecutor(count, _THREAD_NAME, _start_worker, (stopping, _listener.get()))
    token = _pool.set((pool, count) if count > 1 else None)
    is_interrupted = False
    try:
        # Other libraries keep a limit for each thread, so this one and the workers set their own too.
        with _one_blas_thread, _blas().limit(limits=1):
            yield
    except KeyboardInterrupt:
        is_interrupted = True
        raise
    finally:
        _pool.reset(token)
        stopping.set()
        # A piece stops at its next checkpoint, but one that is compiling meets none for a long time.
        pool.shutdown(wait=not is_interrupted, cancel_futures=True)


def has_busy_threads() -> bool:
    """Whether an interrupted run has left pieces that have yet to stop."""
    return any(thread.name.startswith(_THREAD_NAME) for thread in threading.enumerate())


@contextmanager
def progress_to(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def announce(stage: str, done: int = 0, total: int = 0) -> None:
    if listener := _listener.get():
        listener(stage, done, total)


def notice(text: str) -> None:
    """Tell the user something at once, from any thread."""
    if listener := _listener.get() or getattr(_worker, "listener", None):
        listener(text, 0, NOTICE)


def checkpoint() -> None:
    """Call between the steps of a long piece, so that Ctrl-C need not wait for the piece to end."""
    if hasattr(_worker, "stopping") and _worker.stopping.is_set():
        raise KeyboardInterrupt


def thread_map(work: Callable[[Piece], Outcome], pieces: Sequence[Piece], stage: str = "") -> Iterator[Outcome]:
    """Yield `work(piece)` in order, holding few outcomes at a time. A named stage reports its progress."""
    for done, outcome in enumerate(_outcomes(work, pieces), 1):
        if stage:
            announce(stage, done, len(pieces))
        yield outcome


def _awaited(future: Future[Outcome]) -> Outcome:
    """polars installs a handler for Ctrl-C that resumes an endless wait, so this waits a little at a time."""
    while not future.done():
        wait([future], _SECONDS_A_WAIT)
    return future.result()


def _outcomes(work: Callable[[Piece], Outcome], pieces: Sequence[Piece]) -> Iterator[Outcome]:
    active = _pool.get()
    if active is None or len(pieces) < 2:
        for piece in pieces:
            checkpoint()
            yield work(piece)
        return
    pool, count = active
    waiting: deque[Future[Outcome]] = deque()
    for piece in pieces:
        waiting.append(pool.submit(work, piece))
        if len(waiting) > 2 * count:
            yield _awaited(waiting.popleft())
    while waiting:
        yield _awaited(waiting.popleft())


def slices(length: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def child_seed(seed: np.random.SeedSequence, *path: int) -> np.random.SeedSequence:
    """The seed at `path` below `seed`. Unlike `spawn` it keeps no count, so the order of calls does not matter."""
    return np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *path))
