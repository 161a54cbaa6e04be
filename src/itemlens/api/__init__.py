"""The Python interface. The command line is a thin layer over it."""

from itemlens.api.analyzing import analyze, check
from itemlens.api.fitting import FitResult, fit
from itemlens.api.rescoring import Rescored
from itemlens.api.result import Result
from itemlens.api.saved import load
from itemlens.api.simulating import power, run_study, simulate
