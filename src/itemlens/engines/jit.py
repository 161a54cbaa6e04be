"""The one way that kernels are compiled: without the GIL, cached on disk, and announced while compiling."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

from itemlens.parallel import notice


class _Announcer(event.Listener):
    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("itemlens"):
            notice("Compiling some code for this machine. It takes a few seconds, and is kept for later runs.")

    def on_end(self, ended: Any) -> None:
        """Nothing to say: the stage's own progress follows."""


event.register("numba:compile", _Announcer())


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(nogil=True, cache=True, error_model="numpy", **options)(function)
        except RuntimeError:  # Numba found no writable folder for its cache
            return numba.njit(nogil=True, error_model="numpy", **options)(function)

    return compiled
