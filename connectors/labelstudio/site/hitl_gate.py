"""Restricts every account but the owner's to its assigned tasks. A request that is not allowlisted here is denied."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, JsonResponse, QueryDict
from hitl_pipe import call_parent
from organizations.models import Organization
from tasks.models import Task
from users.functions.common import login
from users.models import User

OWNER_USER_ID = 1
RATER_HOME_PATH = "/hitl/"
MAX_BODY_BYTES = 1_000_000

_PUBLIC_PATH = re.compile(
    r"/(static|react-app)/.*|/(favicon\.ico|sw\.js|sw-fallback\.js|health|logout|user/login|api/token/refresh)/?"
)
_CURRENT_USER_PATH = re.compile(r"/api/(version|current-user/(whoami|hotkeys|product-tour))")
_PROJECT_PATH = re.compile(r"/api/projects/(\d{1,9})|/api/dm/(?:project|columns)")
_EDITOR_PATH = re.compile(r"/projects/(\d{1,9})/data")
_NEXT_TASK_PATH = re.compile(r"/api/projects/(\d{1,9})/next")
_ANNOTATIONS_PATH = re.compile(r"/api/tasks/(\d{1,9})/annotations")
_DRAFTS_PATH = re.compile(r"/api/tasks/\d+/drafts")
# The editor requests these lists, and works when they are empty.
_EMPTY_LIST_PATH = re.compile(r"/api/(users|ml|dm/views|dm/actions|projects/\d+/label-stream-history)")
_EDITOR_SCRIPT = Path(__file__).with_name("editor.html").read_bytes()


class AuthorizationMiddleware:
    """Django middleware that delegates each access decision to the parent process."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        user_id = request.user.id
        path = request.path.rstrip("/")
        if user_id != OWNER_USER_ID and _is_body_too_large(request):
            return _build_error_response(413, "The request is too large.")
        if _PUBLIC_PATH.fullmatch(request.path):
            return self.get_response(request)
        if f"{path}/".startswith(RATER_HOME_PATH):
            return _serve_rater_page(request, path)
        if path == "/user/signup":
            return _build_error_response(403, "Joining takes an invitation: hitl raters invite NAME")
        if user_id is None:
            if path.startswith(("/api/", "/data/")):
                return _build_error_response(401, "Log in first.")
            return HttpResponseRedirect(f"/user/login/?next={quote(request.get_full_path())}")
        if project_id := _parse_next_task_request(request, path):
            return _serve_next_task(user_id, project_id)
        if request.method == "POST" and (match := _ANNOTATIONS_PATH.fullmatch(path)):
            return self._handle_annotation(request, int(match[1]))
        if user_id == OWNER_USER_ID:
            return self.get_response(request)
        return self._handle_rater_request(request, path)

    def _handle_rater_request(self, request: HttpRequest, path: str) -> HttpResponse:
        user_id = request.user.id
        if request.method == "GET" and path in ("", "/projects", "/user/account"):
            return HttpResponseRedirect(RATER_HOME_PATH)
        if request.method == "GET" and path == "/data/local-files":
            is_allowed = call_parent("may_see", account=user_id, file=request.GET.get("d", ""))
            return self.get_response(request) if is_allowed else _deny_request()
        project_ids = call_parent("projects", account=user_id)
        if request.method == "GET" and (match := _EDITOR_PATH.fullmatch(path)):
            if int(match[1]) not in (project_ids or ()):
                return HttpResponseRedirect(RATER_HOME_PATH)
            return self._serve_editor(request, path)
        if project_ids is None:  # the rater's access has been revoked
            return _deny_request()
        if request.method == "POST" and _DRAFTS_PATH.fullmatch(path):
            return JsonResponse({})  # discarded, because a draft could target another rater's annotation
        if request.method != "GET":
            return _deny_request()
        return self._handle_api_read(request, path, project_ids)

    def _serve_editor(self, request: HttpRequest, path: str) -> HttpResponse:
        if "labeling" not in request.GET:
            return HttpResponseRedirect(f"{path}?labeling=1")
        response = self.get_response(request)
        response.content = response.content.replace(b"<head>", b"<head>" + _EDITOR_SCRIPT, 1)
        return response

    def _handle_api_read(self, request: HttpRequest, path: str, allowed_project_ids: list[int]) -> HttpResponse:
        if _EMPTY_LIST_PATH.fullmatch(path):
            return JsonResponse([], safe=False)
        if path == "/api/label_links":
            return JsonResponse({"count": 0, "results": []})
        if path == "/api/tasks":
            return JsonResponse({"tasks": [], "total": 0, "total_annotations": 0, "total_predictions": 0})
        if match := _PROJECT_PATH.fullmatch(path):
            project_id = match[1] or request.GET.get("project", "")
            request.META["QUERY_STRING"] = ""
            request.GET = QueryDict(f"project={quote(project_id)}")
            return self.get_response(request) if project_id in map(str, allowed_project_ids) else _deny_request()
        return self.get_response(request) if _CURRENT_USER_PATH.fullmatch(path) else _deny_request()

    def _handle_annotation(self, request: HttpRequest, task_id: int) -> HttpResponse:
        """Keeps only the result and the skip flag of a rater's submission. The server sets its author and duration."""
        user_id = request.user.id
        if user_id != OWNER_USER_ID:
            duration_seconds = call_parent("may_answer", account=user_id, task=task_id)
            if duration_seconds is None:
                return _deny_request()
            try:
                payload = dict(json.loads(request.body))
            except ValueError, TypeError, RecursionError:
                return _build_error_response(400, "An answer is a JSON object.")
            is_skipped = bool(payload.get("was_cancelled") or request.GET.get("was_cancelled"))
            request._body = json.dumps(
                {"result": payload.get("result") or [], "was_cancelled": is_skipped, "lead_time": duration_seconds}
            ).encode()
            request.META |= {"CONTENT_TYPE": "application/json", "QUERY_STRING": ""}
            request.GET = QueryDict()
        response = self.get_response(request)
        if response.status_code == 201:
            call_parent("answered", task=task_id, annotation=json.loads(response.content))
        return response


def _is_body_too_large(request: HttpRequest) -> bool:
    """A chunked body has no declared length, so it counts as too large."""
    return "HTTP_TRANSFER_ENCODING" in request.META or int(request.META.get("CONTENT_LENGTH") or 0) > MAX_BODY_BYTES


def _parse_next_task_request(request: HttpRequest, path: str) -> int | None:
    """Returns the project ID if the request is for a project's next task."""
    if match := _NEXT_TASK_PATH.fullmatch(path):
        return int(match[1])
    project_id = request.GET.get("project", "")
    if path == "/api/dm/actions" and request.GET.get("id") == "next_task" and re.fullmatch(r"\d{1,9}", project_id):
        return int(project_id)
    return None


def _serve_next_task(user_id: int, project_id: int) -> HttpResponse:
    """The response omits other raters' annotations, and anything that would reveal a gold task."""
    task_id = call_parent("next_task", account=user_id, project=project_id)
    task = Task.objects.filter(id=task_id).first()
    if task is None:
        return _build_error_response(404, "There are no tasks for you here.")
    predictions = [
        {"id": prediction.id, "model_version": prediction.model_version, "result": prediction.result}
        for prediction in task.predictions.all()
    ]
    fields = {"id": task.id, "project": project_id, "data": task.data, "predictions": predictions}
    return JsonResponse(fields | {"annotations": [], "drafts": [], "allow_skip": True})


def _serve_rater_page(request: HttpRequest, path: str) -> HttpResponse:
    form_data = request.POST.dict() if request.method == "POST" else None
    page = call_parent("page", account=request.user.id, path=path, query=request.GET.dict(), posted=form_data)
    if page["log_in"]:
        login(request, _get_or_create_user(page["log_in"]), backend="django.contrib.auth.backends.ModelBackend")
    response = (
        HttpResponseRedirect(page["go_to"]) if page["go_to"] else HttpResponse(page["html"], status=page["status"])
    )
    response["Cache-Control"] = "no-store"
    response["X-Frame-Options"] = "DENY"
    return response


def _get_or_create_user(user_id: int) -> Any:
    """A rater's account has an unusable password and a placeholder email address."""
    with transaction.atomic():
        organization = Organization.objects.first()
        defaults = {"username": f"rater-{user_id}", "password": "!", "active_organization": organization}
        email = f"rater-{user_id}@hitl.localhost"
        user, is_created = User.objects.get_or_create(id=user_id, email=email, defaults=defaults)
        if is_created:
            organization.add_user(user)
    return user


def _deny_request() -> HttpResponse:
    return _build_error_response(403, "A rater can only answer the tasks that are handed to them.")


def _build_error_response(status_code: int, message: str) -> HttpResponse:
    return JsonResponse({"detail": message}, status=status_code)
