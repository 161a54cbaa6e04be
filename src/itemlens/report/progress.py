"""Show what a long run is doing, on standard error. A short run shows nothing."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from itemlens.parallel import NOTICE, progress_to

_QUIET_SECONDS = 1.5
_SECONDS_BETWEEN_LINES = 10.0


def is_watched() -> bool:
    return (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules


class _Display:
    def __init__(self) -> None:
        self.stage = "Working"
        self.done = 0
        self.total = 0
        self.counting_since = time.monotonic(), 0
        self.noticed: set[str] = set()
        self.finished = threading.Event()

    def hear(self, stage: str, done: int, total: int) -> None:
        if total == NOTICE:
            if stage not in self.noticed:
                self.noticed.add(stage)
                print(stage, file=sys.stderr, flush=True)
            return
        # The steps inside a counted stage say less than its count, unless that has yet to move.
        is_counting = self.done < self.total - 1 and (not total or self.done > self.counting_since[1])
        if stage != self.stage and is_counting:
            return
        if stage != self.stage or done < self.done:
            self.counting_since = time.monotonic(), done
        self.stage = stage
        self.done = done
        self.total = total

    def _detail(self) -> str:
        if not self.total:
            return ""
        started, first = self.counting_since
        left = (time.monotonic() - started) * (self.total - self.done) / max(self.done - first, 1)
        remaining = f", about {left / 60:.0f} min left" if left > 90 else f", about {left:.0f} s left"
        count = f"{self.done:,} of {self.total:,}"
        return count + remaining if self.done > first and left >= 2 else count

    def _bar(self) -> Any:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        line = Table.grid(padding=(0, 1))
        line.add_row(Text(self.stage), ProgressBar(self.total or None, self.done, width=24), Text(self._detail()))
        return line

    def show(self) -> None:
        if self.finished.wait(_QUIET_SECONDS):
            return
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            with Live(console=Console(stderr=True), get_renderable=self._bar, transient=True, redirect_stdout=False):
                self.finished.wait()
            return
        while True:  # in a log or a notebook, an occasional plain line
            print(f"{self.stage}... {self._detail()}".rstrip(), file=sys.stderr, flush=True)
            if self.finished.wait(_SECONDS_BETWEEN_LINES):
                return


@contextmanager
def showing_progress() -> Iterator[None]:
    display = _Display()
    thread = threading.Thread(target=display.show, daemon=True)
    thread.start()
    try:
        with progress_to(display.hear):
            yield
    finally:
        display.finished.set()
        thread.join()
