"""Time the app as a user meets it: from the command to its first page, and from Run to the report, in Chromium.

python benchmarks/app.py ../shared/data/msatb.csv
"""

import re
import shutil
import statistics
import subprocess
import sys
import time

from playwright.sync_api import Page, sync_playwright

STARTS = 5
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def first_run(page: Page, file: str) -> tuple[float, float]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "itemlens", "app", "--no-browser", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as app:
        try:
            page.goto(next(found[0] for line in app.stdout if (found := re.search(r"http\S+", line))))
            ready = time.perf_counter() - started
            page.get_by_label("Your data file").set_input_files(file)
            page.get_by_role("button", name="Open", exact=True).click()
            page.wait_for_selector(".go")
            started = time.perf_counter()
            page.get_by_role("button", name="Run", exact=True).click()
            page.wait_for_url("**/results/*")
            return ready, time.perf_counter() - started
        finally:
            app.terminate()


if __name__ == "__main__":
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        timings = [first_run(page, sys.argv[1]) for _ in range(STARTS)]
    for name, seconds in zip(("Ready", "Run to report"), zip(*timings, strict=True), strict=True):
        print(f"{name}: median {statistics.median(seconds):.2f} s, from {min(seconds):.2f} to {max(seconds):.2f}")
