"""Scanning and redaction over HTTP, for `hitl serve` and the dashboard."""

import base64
import json
import mimetypes
import secrets
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse

from hitl.advisor.profiles import DEFAULT_PROFILE, list_stored_profiles
from hitl.advisor.uploads import redact_upload, scan_upload
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.schemas.results import ScanResult
from hitl.web.server import ServerHandle, create_app, create_listener, has_bearer_token, run_app
from hitl.web.uploads import LIMITS_DESCRIPTION, OPENAPI_BODY, UploadedImage
from scheduler.executors import Executor


def validate_profile(context: WorkspaceContext, profile: str) -> str:
    """Returns `profile` if it names a stored profile. A client may not name a file."""
    if profile.partition(":")[0] not in list_stored_profiles(context.paths):
        raise HitlError(f"There is no stored profile '{profile}'.")
    return profile


def create_inference_router(
    context: WorkspaceContext, executor: Executor[WorkspaceContext], default_profile: str = DEFAULT_PROFILE
) -> APIRouter:
    router = APIRouter()

    def resolve_profile(profile: str | None) -> str:
        return validate_profile(context, profile) if profile else default_profile

    @router.post("/scan", openapi_extra=OPENAPI_BODY, description=f"Finds personal data. {LIMITS_DESCRIPTION}")
    def scan(upload: UploadedImage, profile: str | None = None) -> ScanResult:
        return executor(scan_upload, upload, resolve_profile(profile))

    @router.post("/redact", openapi_extra=OPENAPI_BODY)
    def redact(
        request: Request,
        upload: UploadedImage,
        attribute: Annotated[list[str], Query(default_factory=list)],
        profile: str | None = None,
    ) -> Response:
        """Returns the copy, with X-Hitl-Remaining. With `Accept: application/json`, it returns all fields."""
        result, copy = executor(redact_upload, upload, resolve_profile(profile), attribute)
        media_type, _ = mimetypes.guess_type(copy.name)
        if request.headers.get("accept") == "application/json":
            data_url = f"data:{media_type};base64,{base64.b64encode(copy.content).decode()}"
            return JSONResponse(asdict(result) | {"output": data_url})
        remaining = json.dumps([finding.attribute for finding in result.remaining])
        return Response(copy.content, media_type=media_type, headers={"X-Hitl-Remaining": remaining})

    return router


@contextmanager
def serve_inference(
    context: WorkspaceContext, host: str, port: int, token: str, profile: str
) -> Iterator[ServerHandle]:
    """Serves /scan and /redact, one image at a time. An empty `token` is replaced by a random one."""
    from hitl.advisor.scanner import Scanner

    token = token or secrets.token_urlsafe(24)
    listener = create_listener(host, port)
    Scanner(context, profile).classifier.feature_store.encoder.warm_up()
    lock = threading.Lock()

    def run_serially[T](function: Callable[..., T], /, *arguments: Any) -> T:
        with lock:
            return function(context, *arguments)

    app = create_app("hitl advisor", "Every route but /health takes `Authorization: Bearer TOKEN`.")
    app.include_router(create_inference_router(context, run_serially, profile))

    @app.middleware("http")
    async def authenticate(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        if request.scope["path"] != "/health" and not await has_bearer_token(request, token):
            return JSONResponse({"detail": "Send the token as a bearer."}, 401, {"WWW-Authenticate": "Bearer"})
        response = await call_next(request)
        response.headers["Cache-Control"] = "no-store"
        return response

    with run_app(app, listener, token) as server:
        yield server
