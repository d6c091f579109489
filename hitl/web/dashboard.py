"""Assembles the dashboard, and serves it on loopback."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from fastapi import Response
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST

from hitl.context import WorkspaceContext
from hitl.services.dashboard import DashboardService
from hitl.web.api import create_api_router
from hitl.web.auth import add_authentication, load_or_create_password
from hitl.web.pages import create_page_router
from hitl.web.prometheus import render_metrics
from hitl.web.rendering import compile_templates
from hitl.web.server import ServerHandle, create_app, create_listener, run_app

_DESCRIPTION = "Every route but /health takes the dashboard's password, as `Authorization: Bearer PASSWORD`."


@contextmanager
def serve_dashboard(context: WorkspaceContext, label_studio_url: str | None) -> Iterator[ServerHandle]:
    """Serves on `dashboard.port` or, if that is taken, on a free port."""
    settings = context.settings.dashboard
    try:
        listener = create_listener("127.0.0.1", settings.port)
    except OSError:
        listener = create_listener("127.0.0.1", 0)
    password = load_or_create_password(context.paths.password_file)
    with closing(DashboardService(context)) as dashboard:
        app = create_app("hitl", _DESCRIPTION)
        app.include_router(create_api_router(dashboard))
        app.include_router(create_page_router(dashboard, label_studio_url))
        app.mount("/static", StaticFiles(packages=[(__package__, "static")]))

        @app.get("/metrics", response_class=Response)
        def get_metrics() -> Response:
            content = render_metrics(dashboard.get_recent_snapshot().status, dashboard.get_pipeline_status())
            return Response(content, media_type=CONTENT_TYPE_LATEST)

        add_authentication(app, password, listener.getsockname()[1], settings.hosts)
        compile_templates()
        with run_app(app, listener, password) as server:
            yield server
