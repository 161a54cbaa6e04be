"""The checks that every request passes before any route sees it, and the headers that every answer gets."""

import secrets
from http import HTTPStatus

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from itemlens import limits

HOST = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",  # so that the browser keeps no copy of a page about people
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _is_same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())


class Guard:
    """The token keeps out this computer's other users; the Host check, sites whose names resolve to this computer;
    and the Origin check, other pages that are open in the same browser."""

    def __init__(self, app: ASGIApp, port: int) -> None:
        self._app = app
        self._hosts = {f"{HOST}:{port}", f"localhost:{port}"}
        self._cookie = f"itemlens-{port}"  # all ports of a host share their cookies
        self.token = secrets.token_urlsafe(24)
        self.ticket: str | None = secrets.token_urlsafe(24)
        """A token that works once. The browser is started with it, since other users can list a program's arguments."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._intercept(Request(scope)) or self._app
        await answer(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        if host not in self._hosts or request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("itemlens answers only its own pages, on this computer.", HTTPStatus.FORBIDDEN)
        given = request.query_params.get("token", "")
        if self.ticket and _is_same(given, self.ticket):
            self.ticket = None
            return self._admit()
        if _is_same(given, self.token) and request.scope["path"] == "/":
            return self._admit()
        if not (_is_same(given, self.token) or _is_same(request.cookies.get(self._cookie, ""), self.token)):
            refusal = "Open the whole address that `itemlens app` printed, with its token."
            return PlainTextResponse(refusal, HTTPStatus.FORBIDDEN)
        if "transfer-encoding" in request.headers:
            return PlainTextResponse("An upload must state its length.", HTTPStatus.LENGTH_REQUIRED)
        if (length := int(request.headers.get("content-length", 0))) > limits.FILE_BYTES:
            refusal = f"Bytes uploaded: {length:,}, and the limit is {limits.FILE_BYTES:,}. Keep only what is needed."
            return PlainTextResponse(refusal, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        return None

    def _admit(self) -> Response:
        """The token moves from the address to a cookie, so that it is not on show."""
        response = RedirectResponse("/", HTTPStatus.SEE_OTHER)
        response.set_cookie(self._cookie, self.token, httponly=True, samesite="lax")
        return response
