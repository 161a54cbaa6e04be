"""Time everything, and rewrite the tables of docs/benchmarks.md. With names, time only those and print the rows."""

import argparse
import re
import tempfile
from pathlib import Path

import methods
import product
from measure import HERE

PAGE = HERE.parent / "docs/benchmarks.md"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("only", nargs="*", help="methods, or scale, bank, replicates, reports, starting, studies")
parser.add_argument("--no-command", action="store_true", help="skip the command-line timings")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    tables = {"methods": methods.table(Path(scratch), arguments.only, not arguments.no_command)}
    tables["jobs"] = product.jobs(Path(scratch), arguments.only)
    if not arguments.only:
        tables["formats"] = product.formats(Path(scratch))
        pattern = r"(<!-- (\w+) -->\n).*?(<!-- end -->)"
        PAGE.write_text(
            re.sub(pattern, lambda found: f"{found[1]}{tables[found[2]]}\n{found[3]}", PAGE.read_text(), flags=re.S)
        )
