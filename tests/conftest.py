import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and R's values, which is not part of a clone."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"{folder} is absent")
        pytest.skip("the real data in ../shared are absent")
    return folder


@pytest.fixture(scope="module")
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("Chromium is not on the PATH; install it to test the pages in a browser")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*quiet, "--disable-gpu"])


@pytest.fixture
def browser(chromium):
    """A fresh profile, whose pages may raise no error, open no alert and ask nothing of another machine."""
    troubles = []
    own = ("file:", "blob:", "data:", "http://127.0.0.1:")
    context = chromium.new_context()
    context.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    context.on("weberror", lambda raised: troubles.append(raised.error))
    context.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
    context.on("request", lambda request: request.url.startswith(own) or troubles.append(request.url))
    yield context
    context.close()
    assert troubles == []
