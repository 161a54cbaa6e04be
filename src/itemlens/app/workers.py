"""Tasks run in a process of their own, which can be stopped at any point and cannot take the server down with it."""

import contextlib
import multiprocessing
import signal
import threading
import traceback
from pathlib import Path
from typing import Any, NamedTuple

from itemlens.errors import ItemlensError


class Progress(NamedTuple):
    stage: str
    done: int
    total: int
    """0 where that is unknown."""


class TaskError(ItemlensError):
    """A task gave no result. The message is for the user."""


class CancelledError(TaskError):
    """The user stopped it."""


def _outcome(task: Any, folder: Path, arguments: tuple[Any, ...]) -> Any:
    try:
        # Files then go by their bare names, in messages and in the command that repeats a run.
        with contextlib.chdir(folder):
            return task(*arguments)
    except ItemlensError as error:
        return TaskError(str(error))
    except MemoryError:
        return TaskError("Out of memory. Analyse fewer people or items at once, or use a larger machine.")
    except Exception as error:
        traceback.print_exc()
        return TaskError(f"A fault in itemlens stopped this ({type(error).__name__}). Its window has the details.")


def _serve(connection: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the server too, which ends this process
    from itemlens.app import tasks
    from itemlens.parallel import NOTICE, progress_to

    def tell(stage: str, done: int, total: int) -> None:
        if total != NOTICE:  # only notices come from other threads, and a pipe takes one writer
            connection.send(Progress(stage, done, total))

    tasks.warm_up()
    with progress_to(tell), contextlib.suppress(EOFError, ConnectionError):  # the server has gone
        while True:
            name, folder, arguments = connection.recv()
            connection.send(_outcome(getattr(tasks, name), folder, arguments))


class _Worker:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()


class Job:
    """One or more tasks that the user waits for."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.progress = Progress("Starting", 0, 0)
        self.is_cancelled = False
        self.finished = threading.Event()
        self.destination = "/"
        """The page to go to afterwards."""


class Workers:
    """Keeps one worker ready, since loading the libraries takes longer than a small analysis."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle = [_Worker()]
        self._busy: dict[Job, _Worker] = {}
        self._is_closed = False

    def call(self, job: Job, name: str, folder: Path, *arguments: Any) -> Any:
        """Wait for the function of this name in `tasks`."""
        with self._lock:
            if job.is_cancelled or self._is_closed:
                raise CancelledError("Cancelled.")
            worker = self._busy[job] = self._idle.pop() if self._idle else _Worker()
        try:
            worker.connection.send((name, folder, arguments))
            while isinstance(message := worker.connection.recv(), Progress):
                job.progress = message
        except (EOFError, OSError):
            worker.stop()
            message = TaskError("The work stopped unexpectedly, perhaps for lack of memory. Try again.")
        self._release(job)
        if job.is_cancelled:
            raise CancelledError("Cancelled.")
        if isinstance(message, TaskError):
            raise message
        return message

    def _release(self, job: Job) -> None:
        with self._lock:
            worker = self._busy.pop(job)
            if self._idle or self._is_closed:
                worker.stop()
            else:
                self._idle.append(worker if worker.process.is_alive() else _Worker())

    def cancel(self, job: Job) -> None:
        with self._lock:
            job.is_cancelled = True
            if job in self._busy:
                self._busy[job].stop()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for worker in (*self._idle, *self._busy.values()):
                worker.stop()
