"""The dashboard's password, sessions and CSRF checks. Raters' Label Studio accounts give no access here."""

import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import FastAPI, Form, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.middleware.trustedhost import TrustedHostMiddleware

from connectors.io.files import write_atomically
from hitl.web.rendering import render_page
from hitl.web.server import has_bearer_token, is_equal_secret

SESSION_SECONDS = 12 * 3600
MAX_LOGIN_BYTES = 1000
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; connect-src 'self'; "
    "img-src 'self' data: blob:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",  # cookies do not tell this port from another
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class _Session:
    csrf_token: str = ""
    expiry_time: float = 0


def load_or_create_password(path: Path) -> str:
    if not (path.exists() and path.read_text().strip()):
        write_atomically(path, secrets.token_urlsafe(15).encode())
    return path.read_text().strip()


def add_authentication(app: FastAPI, password: str, port: int, proxy_hosts: Sequence[str]) -> None:
    """Adds the login routes, and requires the password on every other route but /health."""
    cookie_name = f"hitl-{port}"
    sessions: dict[str, _Session] = {}

    @app.get("/login", include_in_schema=False)
    def show_login_page() -> Response:
        return render_page("login.html", is_rejected=False)

    @app.post("/login", include_in_schema=False)
    def log_in(request: Request, provided_password: Annotated[str, Form(alias="password")] = "") -> Response:
        if not is_equal_secret(provided_password.strip(), password):
            return render_page("login.html", 401, is_rejected=True)
        session_id = secrets.token_urlsafe(24)
        sessions[session_id] = _Session(secrets.token_urlsafe(24), time.time() + SESSION_SECONDS)
        response = RedirectResponse("/", 303)
        is_https = request.url.scheme == "https"
        response.set_cookie(cookie_name, session_id, httponly=True, samesite="strict", secure=is_https)
        return response

    @app.post("/logout", include_in_schema=False)
    def log_out(request: Request) -> None:
        sessions.pop(request.cookies.get(cookie_name, ""), None)

    @app.middleware("http")
    async def authenticate(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        session = sessions.get(request.cookies.get(cookie_name, ""), _Session())
        request.state.csrf_token = session.csrf_token
        response = await _find_rejection(request, session, password) or await call_next(request)
        response.headers.update(_SECURITY_HEADERS)
        return response

    app.add_middleware(
        TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost", *proxy_hosts], www_redirect=False
    )


async def _find_rejection(request: Request, session: _Session, password: str) -> Response | None:
    """Returns the response that rejects the request, or None if it is allowed."""
    path = request.scope["path"]
    is_write = request.method not in ("GET", "HEAD")
    if is_write and "origin" in request.headers and urlsplit(request.headers["origin"]).netloc != request.url.netloc:
        return JSONResponse({"detail": "This request comes from another site."}, 403)
    if path == "/login" and is_write and int(request.headers.get("content-length", MAX_LOGIN_BYTES)) >= MAX_LOGIN_BYTES:
        return render_page("login.html", 401, is_rejected=True)
    if path in ("/health", "/login") or await has_bearer_token(request, password):
        return None
    if session.expiry_time < time.time():
        expects_page = not is_write and "text/html" in request.headers.get("accept", "")
        return RedirectResponse("/login", 303) if expects_page else JSONResponse({"detail": "Log in first."}, 401)
    if is_write and not is_equal_secret(request.headers.get("x-csrf-token", ""), session.csrf_token):
        return JSONResponse({"detail": "The CSRF token is missing or expired. Reload the page."}, 403)
    return None
