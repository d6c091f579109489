"""Label Studio's Django settings, with outbound requests disabled and SQLite configured for concurrent raters."""

import os
from collections.abc import Callable

# The base settings are imported first: Django already reads this module while `label_studio` is being imported.
from core.settings.base import *  # noqa: F403
from django.http import HttpRequest, HttpResponse, JsonResponse
from label_studio.core.settings import label_studio as stock_settings

globals().update({name: value for name, value in vars(stock_settings).items() if name.isupper()})

# The server pings the default queue's Redis at every start. Without queues it makes no connection.
RQ_QUEUES: dict[str, object] = {}

stock_settings.DATABASES["default"]["OPTIONS"] = {
    "timeout": 30,
    "transaction_mode": "IMMEDIATE",
    "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA secure_delete=ON",
}

# Enforced, so that the rater's browser loads nothing from another host: the login page has a tracker.
CSP_REPORT_ONLY = False
CSP_INCLUDE_NONCE_IN: list[str] = []
CSP_DEFAULT_SRC = ("'self'", "'unsafe-inline'", "'unsafe-eval'", "data:", "blob:")
CSP_SCRIPT_SRC = CSP_STYLE_SRC = CSP_IMG_SRC = CSP_CONNECT_SRC = CSP_DEFAULT_SRC

MIDDLEWARE = [f"{__name__}.PrivacyMiddleware", *stock_settings.MIDDLEWARE]
if os.environ["HITL_GATED"]:
    MIDDLEWARE.append("hitl_gate.AuthorizationMiddleware")


class PrivacyMiddleware:
    """Stubs the product tips endpoint, which would proxy to GitHub, and marks cookies as secure on TLS."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        response = JsonResponse({}) if request.path.startswith("/heidi-tips") else self.get_response(request)
        for cookie in response.cookies.values():
            cookie["secure"] = request.is_secure()
        return response
