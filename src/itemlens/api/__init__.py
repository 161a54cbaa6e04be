"""The Python interface. The command line is a thin layer over it."""

from itemlens.api.analyzing import Checked, Result, analyze, check
from itemlens.api.fitting import FitResult, fit
from itemlens.api.saved import Saved, load
from itemlens.api.simulating import SimulatedData, power, run_study, simulate

__all__ = [
    "Checked",
    "FitResult",
    "Result",
    "Saved",
    "SimulatedData",
    "analyze",
    "check",
    "fit",
    "load",
    "power",
    "run_study",
    "simulate",
]
