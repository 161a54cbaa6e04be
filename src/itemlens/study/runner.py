"""Run the replicates of a study that its folder still lacks, and summarise them all."""

from pathlib import Path

from itemlens.data.evidence import Table
from itemlens.output import write_files
from itemlens.parallel import announce
from itemlens.report.tables import csv_bytes
from itemlens.study.plan import Plan
from itemlens.study.replicate import Job
from itemlens.study.store import opened
from itemlens.study.summary import model_fit_table, summary_table
from itemlens.study.workers import run_jobs


def run_plan(plan: Plan, folder: Path, processes: int | None, scheduler: str | None) -> Table:
    with opened(folder, plan.identity()) as store:
        # Replicate by replicate, so that a mistake in any condition shows at once and the time left is even.
        wanted = sorted(
            (replicate, index) for index, cell in enumerate(plan.cells) for replicate in range(cell.replicates)
        )
        jobs = [
            Job(index, plan.cells[index], replicate, plan.header.seed, plan.header.model_fit)
            for replicate, index in wanted
            if (index, replicate) not in store.records
        ]
        announce("Replicates", len(wanted) - len(jobs), len(wanted))
        for done, record in enumerate(run_jobs(jobs, processes, scheduler), len(wanted) - len(jobs) + 1):
            store.add(record)
            announce("Replicates", done, len(wanted))
        by_cell = [
            [store.records[index, replicate] for replicate in range(cell.replicates)]
            for index, cell in enumerate(plan.cells)
        ]
        tables = {"summary": summary_table(plan, by_cell)}
        if plan.header.model_fit:
            tables["model_fit"] = model_fit_table(plan, by_cell)
        from itemlens.study.page import study_page  # matplotlib is slow to load, and the workers do not need it

        files = {f"{name}.csv": csv_bytes(table) for name, table in tables.items()}
        write_files(folder, files | {"report.html": study_page(plan, by_cell, tables)})
    return tables["summary"]
