"""One page and one WebSocket, on loopback, for whoever has the token."""

import json
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from string import Template

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from diffeo.data import checks
from diffeo.editor import assets
from diffeo.editor.session import Session
from diffeo.errors import FileError

_LOOPBACK = "127.0.0.1"
_LARGEST_REQUEST = 2**16
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; connect-src 'self'; "
    "script-src 'unsafe-inline'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def is_allowed(connection: HTTPConnection, token: str) -> bool:
    """Host stops a site that points its own name at loopback, and Origin any other site's page.

    The port is not checked, so that an SSH tunnel may change it.
    """
    host = connection.headers.get("host", "")
    origin = connection.headers.get("origin", f"http://{host}")
    given = connection.query_params.get("token", "")
    is_local = host.rsplit(":", 1)[0] in (_LOOPBACK, "localhost") and origin == f"http://{host}"
    return is_local and secrets.compare_digest(given.encode(), token.encode())


def application(session: Session, token: str) -> Starlette:
    html = Template(assets.text("editor/page.html")).substitute(script=assets.script(), style=assets.style())

    async def page(request: Request) -> Response:
        if not is_allowed(request, token):
            return PlainTextResponse("Open the whole address that diffeo printed, with its token.", 403)
        return HTMLResponse(html, headers=_HEADERS)

    async def converse(connection: WebSocket) -> None:
        if not is_allowed(connection, token):
            return await connection.close()
        await connection.accept()
        with suppress(WebSocketDisconnect):  # The tab may close while its frame is being made.
            async for text in connection.iter_text():
                request = None
                with suppress(ValueError, RecursionError):
                    request = json.loads(text)
                await connection.send_json(await run_in_threadpool(session.respond, request))

    return Starlette(routes=[Route("/", page), WebSocketRoute("/socket", converse)])


@contextmanager
def serving(session: Session, port: int = 0) -> Iterator[str]:
    """Serve from a thread while the block runs, and give it the page's address."""
    try:
        listener = socket.create_server((_LOOPBACK, checks.count(port, "port", least=0)))
    except (OSError, OverflowError) as error:
        raise FileError(f"Port {port} cannot be used: {error}. Port 0 takes a free one.") from error
    token = secrets.token_urlsafe(24)
    config = uvicorn.Config(
        application(session, token),
        log_level="error",
        lifespan="off",
        ws_max_size=_LARGEST_REQUEST,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    with listener:
        thread.start()
        try:
            yield f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}"
        finally:
            server.should_exit = True
            thread.join()
