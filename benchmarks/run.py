"""Time everything, and rewrite the tables of docs/benchmarks.md. With names, time only those and print the rows."""

import argparse
import tempfile
from pathlib import Path

import methods
import product
from measure import rewrite

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "only", nargs="*", help="methods, or scale, bank, replicates, reports, starting, floor, mixing, studies"
)
parser.add_argument("--no-command", action="store_true", help="skip the command-line timings")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    tables = {"methods": methods.table(Path(scratch), arguments.only, not arguments.no_command)}
    tables["jobs"] = product.jobs(Path(scratch), arguments.only)
    if not arguments.only:
        rewrite("benchmarks.md", formats=product.formats(Path(scratch)), **tables)
