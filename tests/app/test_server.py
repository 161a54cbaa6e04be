"""The guards, files and jobs of a server that these tests start. A foreign Host or Origin is only a header's text."""

import http.client
import re
import signal
import socket
import stat
import subprocess
import sys
import time
from dataclasses import fields

import pytest
from helpers import command, simulated, small

from itemlens import limits
from itemlens.app.server import _listening
from itemlens.app.workers import Job, TaskError, Workers
from itemlens.settings import Settings

CSV = small().data.write_csv().encode()
QUICK = {"items": "item*", "group": "group", "method": "mh", "action": "run"}


def settled(client, response):
    """The page that follows the progress page."""
    while response.url.path.endswith("/wait"):
        client.get(response.url.path.replace("/wait", "/progress"))
        response = client.get(response.url)
    return response


def uploaded(client, content=CSV, name="answers.csv"):
    return settled(client, client.post("/upload", files={"data": (name, content)}))


def submitted(client, form, files=None, **values):
    return settled(client, client.post(form.url, data=QUICK | values, files=files))


def port_of(app):
    return int(app.origin.rpartition(":")[2])


@pytest.fixture(scope="module")
def client(app):
    with app.client() as client:
        yield client


@pytest.fixture(scope="module")
def addresses(client):
    """One request that works for each route."""
    form = uploaded(client)
    data = form.url.path
    result = submitted(client, form).url.path
    assert result.startswith("/results/")
    gets = ["/", data, f"{data}/wait", f"{data}/progress", result]
    posts = ["/upload", "/example", "/quit", data, f"{data}/cancel", f"{data}/delete", f"{result}/rescore"]
    return [*(("GET", path) for path in gets), *(("POST", path) for path in [*posts, f"{result}/download"])]


def test_a_request_without_the_token_is_refused(app, addresses):
    with app.client(admitted=False) as stranger:
        for method, path in addresses:
            wrong_cookie = {"cookie": f"itemlens-{port_of(app)}=wrong"}
            for guess in ({}, {"params": {"token": ""}}, {"params": {"token": "wröng"}}, {"headers": wrong_cookie}):
                response = stranger.request(method, path, **guess)
                assert (response.status_code, "answers.csv" in response.text) == (403, False)
                assert "set-cookie" not in response.headers


@pytest.mark.parametrize(
    "header",
    [
        {"host": "example.invalid"},
        {"host": "example.invalid:{port}"},
        {"host": "127.0.0.1.example.invalid:{port}"},
        {"origin": "http://example.invalid"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ],
)
def test_a_foreign_host_or_origin_is_refused_even_with_the_token(app, client, addresses, header):
    headers = {name: value.format(port=port_of(app)) for name, value in header.items()}
    token = {"token": app.address.partition("=")[2]}
    for method, path in addresses:
        assert client.request(method, path, headers=headers, params=token).status_code == 403
    assert client.get(addresses[1][1], headers={"origin": app.origin}).status_code == 200


def test_pages_cannot_be_framed_cached_or_have_their_cookie_read(app, client):
    response = client.get(app.address, follow_redirects=False)
    assert "httponly" in response.headers["set-cookie"].lower()
    assert response.headers["location"] == "/"
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
    assert response.headers["cache-control"] == "no-store"


@pytest.mark.parametrize(
    ("header", "status"), [(("Content-Length", limits.FILE_BYTES + 1), 413), (("Transfer-Encoding", "chunked"), 411)]
)
def test_too_large_an_upload_is_refused_before_it_is_sent(app, header, status):
    connection = http.client.HTTPConnection("127.0.0.1", port_of(app), timeout=10)
    connection.putrequest("POST", f"/upload?{app.address.partition('?')[2]}")
    connection.putheader(*header)
    connection.endheaders()
    assert connection.getresponse().status == status
    connection.close()


def test_every_setting_has_a_control(client):
    page = uploaded(client).text
    assert {field.name for field in fields(Settings)} == set(re.findall(r' name="(\w+)"', page)) - {
        "viewport",
        "action",
    }


def test_it_takes_uploads_and_never_paths(app, client, tmp_path):
    private = tmp_path / "private.csv"
    private.write_text("item,key,text\nitem1,1,SECRET\n")
    assert client.post("/upload", data={"data": str(private)}).status_code == 400
    form = uploaded(client, name="../../escaped.csv")
    assert [file.parent.name for file in app.folder.parent.rglob("escaped.csv")] == ["inputs"]
    for name in (field.name for field in fields(Settings) if field.metadata["shown"] == "FILE"):
        page = submitted(client, form, **{name: str(private)})
        assert (page.url, "cannot be typed here" in page.text) == (form.url, True)
    report = submitted(client, form, config=str(private), out=str(tmp_path / "out"))
    assert "itemlens analyze escaped.csv --items" in report.text
    assert list(tmp_path.iterdir()) == [private]
    assert "SECRET" in submitted(client, form, files={"item_text": ("escaped.csv", private.read_bytes())}).text


def test_a_second_file_or_another_layout_gives_other_columns(client):
    data = small().data.with_row_index("id")
    form = uploaded(client, data.drop("group").write_csv().encode())
    people = {"people": ("people.csv", data.select("id", "group").write_csv().encode())}
    joined = submitted(client, form, people, id="id", group="")
    assert "The file now has other columns" in joined.text
    assert 'name="group" value="group" checked' in joined.text
    assert "1 of 8 items needs review" in submitted(client, form, id="id").text
    long = uploaded(client, data.unpivot(index=["id", "group"]).write_csv().encode())
    assert "1 of 8 items needs review" in submitted(client, long, items="value", long="id,variable,value").text


def test_a_failed_run_leaves_the_app_usable(client):
    assert 'id="problem"' in uploaded(client, b"\x00\x01 not a table", "broken.sav").text
    form = uploaded(client)
    failed = submitted(client, form, alpha="2")
    assert re.search(r'at-fault" id="field-alpha".*?value="2".*?It must be from', failed.text, re.S)
    assert "1 of 8 items needs review" in submitted(client, form).text


def test_a_cancelled_run_leaves_nothing_and_the_app_usable(app, client):
    form = uploaded(client, simulated(people=200, items=400).data.write_csv().encode(), "long.csv")
    folder = app.folder / form.url.path.rpartition("/")[2]
    waiting = client.post(form.url, data=QUICK | {"figures": "true"})
    assert waiting.url.path.endswith("/wait")
    assert client.get(f"{form.url}/progress").json()["finished"] is False
    assert "Cancelled" in client.post(f"{form.url}/cancel").text
    assert [own.name for own in folder.iterdir()] == ["inputs"]
    assert submitted(client, form, items="item001:item005").url.path.startswith("/results/")
    client.post(f"{form.url}/delete")
    assert not folder.exists()
    assert client.get(form.url).status_code == 404


def test_a_worker_that_dies_is_replaced(tmp_path):
    (tmp_path / "a.csv").write_bytes(CSV)
    workers = Workers()
    try:
        workers._idle[0].stop()
        with pytest.raises(TaskError, match="stopped unexpectedly"):
            workers.call(Job(""), "outline", tmp_path, "a.csv", {})
        assert workers.call(Job(""), "outline", tmp_path, "a.csv", {}).rows == 600
    finally:
        workers.close()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, "button"])
def test_no_upload_is_left_behind(start, tmp_path, ending):
    app = start(tmp_path)
    assert stat.S_IMODE(app.folder.stat().st_mode) == 0o700
    with app.client() as client:
        assert str(app.folder) in client.get("/").text
        client.post("/upload", files={"data": ("answers.csv", CSV)}, follow_redirects=False)
        assert list(app.folder.rglob("answers.csv"))
        client.post("/quit") if ending == "button" else app.process.send_signal(ending)
    assert app.process.wait(30) == 0
    assert list(tmp_path.iterdir()) == []


def test_the_next_start_clears_up_after_a_killed_app_and_spares_a_running_one(start, tmp_path):
    killed = start(tmp_path)
    running = start(tmp_path)
    killed.process.kill()
    killed.process.wait()
    assert killed.folder.exists()
    latest = start(tmp_path)
    assert set(tmp_path.iterdir()) == {running.folder, latest.folder}


def test_the_browser_is_opened_with_an_address_that_works_once(start, tmp_path):
    noted = tmp_path / "address"
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > {noted}.part && mv {noted}.part {noted}\n')
    browser.chmod(0o700)
    app = start(None, "--port", 0, BROWSER=str(browser))
    deadline = time.monotonic() + 30
    while not noted.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    address = noted.read_text().strip()
    assert address.startswith(f"{app.origin}/?token=")
    for status in (200, 403):
        with app.client(admitted=False) as client:
            assert client.get(address).status_code == status


def test_it_listens_on_the_loopback_alone_and_names_a_port_that_is_taken(capsys):
    with _listening(0) as listener:
        host, port = listener.getsockname()
        assert (listener.family, host) == (socket.AF_INET, "127.0.0.1")
        status, printed = command(capsys, "app", "--port", port, "--no-browser")
    assert (status, "Choose another with --port" in printed) == (2, True)


def test_the_server_loads_no_numerical_library():
    code = "import sys, itemlens.app.server; sys.exit(bool({'numpy', 'polars', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
