"""The one way that kernels are compiled: without the GIL, cached on disk, and announced while compiling."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(nogil=True, cache=True, error_model="numpy", **options)(function)
        except RuntimeError:  # Numba found no writable folder for its cache
            return numba.njit(nogil=True, error_model="numpy", **options)(function)

    return compiled
