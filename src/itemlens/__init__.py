"""itemlens finds the items of a test that work differently for equally able people of different groups."""

from typing import TYPE_CHECKING, Any

from itemlens.errors import InputError, ItemlensError

if TYPE_CHECKING:
    from itemlens.api import FitResult, Rescored, Result, analyze, check, fit, load, power, run_study, simulate

__version__ = "0.1.0"
__all__ = [
    "FitResult",
    "InputError",
    "ItemlensError",
    "Rescored",
    "Result",
    "analyze",
    "check",
    "fit",
    "load",
    "power",
    "run_study",
    "simulate",
]


def __getattr__(name: str) -> Any:
    """The numerical libraries load on first use, so that `itemlens --help` is quick."""
    from importlib import import_module

    if name in __all__:
        return getattr(import_module("itemlens.api"), name)
    if name == "methods":
        return import_module("itemlens.methods")
    raise AttributeError(f"module 'itemlens' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "methods", "__version__"]
