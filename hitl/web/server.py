"""Creates a web application and runs it in a background thread."""

import asyncio
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from hitl.core.errors import USER_FACING_ERRORS, NotFoundError

MAX_UPLOAD_BYTES = 100_000_000
MAX_BUFFERED_UPLOADS = 2  # one is received while another is processed
MAX_CONNECTIONS = 64

_parse_bearer = HTTPBearer(auto_error=False)


@dataclass(frozen=True)
class ServerHandle:
    """A running server. `secret` is its password or bearer token."""

    url: str
    secret: str = field(repr=False)

    def wait(self) -> None:
        """Blocks until Ctrl-C."""
        with suppress(KeyboardInterrupt):
            threading.Event().wait()


def create_app(title: str, description: str) -> FastAPI:
    """Returns an application without telemetry, and without the documentation pages, which load remote scripts."""
    telemetry = dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False)
    app = FastAPI(title=title, description=description, docs_url=None, redoc_url=None, telemetry=telemetry)  # type: ignore[arg-type]
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_UPLOAD_BYTES)
    app.state.upload_slots = asyncio.Semaphore(MAX_BUFFERED_UPLOADS)
    for error_type in USER_FACING_ERRORS:
        app.add_exception_handler(error_type, _create_error_response)

    @app.get("/health")
    def get_health() -> dict[str, bool]:
        return {"ok": True}

    return app


async def has_bearer_token(request: Request, token: str) -> bool:
    credentials = await _parse_bearer(request)
    return credentials is not None and is_equal_secret(credentials.credentials.strip(), token)


def is_equal_secret(provided: str, expected: str) -> bool:
    return secrets.compare_digest(provided.encode(errors="replace"), expected.encode())


def create_listener(host: str, port: int) -> socket.socket:
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def run_app(app: FastAPI, listener: socket.socket, secret: str) -> Iterator[ServerHandle]:
    """Serves `app` without an access log, since a query or a file name may be personal data."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        ws="none",
        lifespan="off",
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    host, port = listener.getsockname()[:2]
    url_host = f"[{host}]" if ":" in host else host
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield ServerHandle(f"http://{url_host}:{port}", secret)
    finally:
        server.should_exit = True
        thread.join(5)


def _create_error_response(_request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NotFoundError) else 400)
