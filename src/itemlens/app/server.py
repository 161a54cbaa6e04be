"""Start the app on this computer alone, and clear up after it."""

import signal
import socket
import threading
import webbrowser
from contextlib import closing

import uvicorn

from itemlens.app.guard import HOST, Guard
from itemlens.app.routes import Site
from itemlens.app.store import Store, private_folder
from itemlens.app.workers import Workers
from itemlens.errors import InputError

_USUAL_PORT = 8642
"""A browser keeps decisions by port, so the next start finds them again if it can have the same one."""
_ENDINGS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
"""Ctrl-C, a polite kill, and a closed terminal. Each system has some of them."""


def _listening(port: int | None) -> socket.socket:
    try:
        return socket.create_server((HOST, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listening(0)
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None


def serve(port: int | None, opens_browser: bool) -> None:
    def stop(*_: object) -> None:
        server.should_exit = True

    with _listening(port) as listener, private_folder() as folder, closing(Workers()) as workers:
        port = listener.getsockname()[1]
        guard = Guard(Site(Store(folder), workers, stop).application(), port)
        config = uvicorn.Config(
            guard, ws="none", lifespan="off", log_level="warning", proxy_headers=False, timeout_graceful_shutdown=3
        )
        server = uvicorn.Server(config)
        # uvicorn raises a signal again once it has stopped, which by default would skip the clearing up.
        for ending in signal.Signals:
            if ending.name in _ENDINGS:
                signal.signal(ending, stop)
        address = f"http://{HOST}:{port}/?token="
        print(
            f"itemlens is ready, on this computer only:\n\n    {address}{guard.token}\n\n"
            f"Uploads and results are kept in {folder}, and deleted when the app stops.\nPress Ctrl-C to stop it.",
            flush=True,
        )
        if opens_browser:
            threading.Thread(target=webbrowser.open, args=(f"{address}{guard.ticket}",), daemon=True).start()
        server.run([listener])
