"""A client for the Label Studio API. Every call but the task import goes through the SDK."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any, NamedTuple, Self

import httpx
from label_studio_sdk import LabelStudio
from label_studio_sdk.core.api_error import ApiError

from connectors.errors import ConnectorError
from connectors.labelstudio.forms import Form

TASK_KEY_FIELD = "key"  # the field of a task's data that identifies the local task
# All pre-fills share one model version, because the editor shows only the first version that it encountered.
PREFILL_MODEL_VERSION = "hitl"

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
_TIMESTAMP_FORMAT = "%Y-%m-%dT%H:%M:%S.%fZ"  # the only one that the server's filters accept


@dataclass(frozen=True)
class RemoteAnnotation:
    """An annotation as the server stores it. `result` is unvalidated JSON, and `editor_id` is its last editor."""

    id: int
    author_id: int
    editor_id: int | None
    skipped: bool
    result: Any
    duration_seconds: float | None
    updated_at: datetime

    @classmethod
    def from_response(cls, fields: Mapping[str, Any]) -> Self:
        return cls(
            id=fields["id"],
            author_id=fields["completed_by"],
            editor_id=fields["updated_by"],
            skipped=fields["was_cancelled"],
            result=fields["result"],
            duration_seconds=fields["lead_time"],
            updated_at=datetime.fromisoformat(fields["updated_at"]),
        )


@dataclass(frozen=True)
class NewTask:
    """A task to import. `prefill` contains the result items that the editor starts with."""

    data: Mapping[str, Any]
    prefill: Sequence[Mapping[str, Any]] = ()


@dataclass(frozen=True)
class ChangedTask:
    """An updated task, with all of its current annotations."""

    id: int
    updated_at: datetime
    annotations: list[RemoteAnnotation]


class TaskSummary(NamedTuple):
    """Enough to detect a deleted task or an import whose response was lost. `max_task_id` is 0 without tasks."""

    task_count: int
    max_task_id: int


class LabelStudioClient:
    """All IDs are the server's. Call the methods inside `translate_errors` to get user-facing errors."""

    def __init__(self, url: str, token: str) -> None:
        self.url = url.rstrip("/")
        is_loopback = httpx.URL(url).host in _LOOPBACK_HOSTS
        self._http = httpx.Client(timeout=60, trust_env=not is_loopback)  # no proxy for loopback
        with self.translate_errors():
            # The SDK's retries would duplicate a request whose response was lost.
            self._sdk: Any = LabelStudio(base_url=self.url, api_key=token, max_retries=0, httpx_client=self._http)

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Re-raises a failed request as a `ConnectorError` that suggests a remedy."""
        try:
            yield
        except (httpx.HTTPError, json.JSONDecodeError) as error:  # the SDK parses even an error page as JSON
            raise ConnectorError(
                f"Label Studio at {self.url} did not answer ({error}). Check the URL, and that the server is running."
            ) from error
        except ApiError as error:
            raise ConnectorError(f"Label Studio at {self.url} {_describe_api_error(error)}.") from error

    def get_current_user_id(self) -> int:
        return int(self._sdk.users.whoami().id)

    def get_project_url(self, project_id: int) -> str:
        return f"{self.url}/projects/{project_id}/data"

    def has_project(self, project_id: int, project_token: str) -> bool:
        """Returns whether the project exists and its labeling config contains `project_token`."""
        with _suppress_not_found():
            return project_token in (self._sdk.projects.get(project_id).label_config or "")
        return False

    def ensure_project(self, form: Form, project_token: str) -> int:
        """Returns the ID of the project whose labeling config contains `project_token`, creating it if necessary."""
        for project in self._sdk.projects.list(title=form.title):
            if project_token in (project.label_config or ""):
                return int(project.id)
        project = self._sdk.projects.create(title=form.title, label_config=form.build_config(project_token))
        return int(project.id)

    def configure_project(self, project_id: int, form: Form, project_token: str, instructions: str) -> None:
        self._sdk.projects.update(
            project_id,
            label_config=form.build_config(project_token),
            description=form.description,
            expert_instruction=instructions,
            show_instruction=True,
        )

    def ensure_local_storage(self, project_id: int, path: PurePosixPath) -> None:
        """Lets logged-in users load the files below `path`, which is a path on the server."""
        storage_api = self._sdk.import_storage.local
        if all(storage.path != str(path) for storage in storage_api.list(project=project_id)):
            storage_api.create(project=project_id, path=str(path), title="hitl images (do not sync)")

    def can_fetch(self, url_path: str) -> bool:
        return self._http.get(self.url + url_path, headers=self._sdk.get_auth_headers()).is_success

    def import_tasks(self, project_id: int, tasks: Sequence[NewTask]) -> list[int]:
        """Returns the new tasks' IDs, in the order of `tasks`."""
        # The SDK is bypassed: it takes as long to serialize the tasks as the server takes to import them.
        url = f"{self.url}/api/projects/{project_id}/import?return_task_ids=true"
        payload = [_serialize_task(task) for task in tasks]
        response = self._http.post(url, json=payload, headers=self._sdk.get_auth_headers())
        if not response.is_success:
            raise ApiError(status_code=response.status_code, body=response.json())
        return list(response.json()["task_ids"])

    def reopen_task(self, task_id: int, overlap: int) -> None:
        """Lets the task accept `overlap` annotations in total."""
        self._sdk.tasks.update(str(task_id), overlap=overlap, is_labeled=False)

    def replace_task_data(self, task_id: int, data: Mapping[str, Any]) -> None:
        with _suppress_not_found():
            self._sdk.tasks.update(str(task_id), data=data)

    def replace_task_image(self, task_id: int, image_url: str) -> None:
        data = self._sdk.tasks.get(str(task_id)).data
        self.replace_task_data(task_id, data | {"image": image_url})

    def delete_task(self, task_id: int) -> None:
        with _suppress_not_found():
            self._sdk.tasks.delete(str(task_id))

    def delete_task_if_unannotated(self, task_id: int) -> None:
        if not self._sdk.annotations.list(task_id):
            self.delete_task(task_id)

    def get_task_summary(self, project_id: int) -> TaskSummary:
        query = json.dumps({"ordering": ["-tasks:id"]})
        page = self._sdk.tasks.list(project=project_id, query=query, page_size=1, include="id")
        max_task_id = max((task.id for task in page.items or []), default=0)
        return TaskSummary(page.response.total, max_task_id)

    def list_task_ids(self, project_id: int) -> set[int]:
        return {task.id for task in self._iter_tasks(project_id, "id")}

    def get_task_keys_after(self, project_id: int, task_id: int) -> dict[int, str]:
        """Returns the value of `TASK_KEY_FIELD` by task ID, for the IDs greater than `task_id`."""
        id_filter = _build_greater_than_filter("id", "Number", task_id)
        tasks = self._iter_tasks(project_id, "id,data", id_filter, page_size=20)
        return {task.id: task.data[TASK_KEY_FIELD] for task in tasks if TASK_KEY_FIELD in task.data}

    def list_changed_tasks(self, project_id: int, since: datetime) -> list[ChangedTask]:
        """Returns the tasks updated after `since`. Creating, editing or deleting an annotation updates its task."""
        timestamp = since.astimezone(UTC).strftime(_TIMESTAMP_FORMAT)
        time_filter = _build_greater_than_filter("updated_at", "Datetime", timestamp)
        # The server applies this list to the annotations' fields too.
        fields = "id,updated_at,annotations,completed_by,updated_by,was_cancelled,result,lead_time"
        return [
            ChangedTask(task.id, task.updated_at, list(map(RemoteAnnotation.from_response, task.annotations)))
            for task in self._iter_tasks(project_id, fields, time_filter)
        ]

    def _iter_tasks(
        self, project_id: int, fields: str, *filters: dict[str, Any], page_size: int = 500
    ) -> Iterator[Any]:
        query = json.dumps({"ordering": ["tasks:id"], "filters": {"conjunction": "and", "items": filters}})
        yield from self._sdk.tasks.list(project=project_id, query=query, page_size=page_size, include=fields)


def _serialize_task(task: NewTask) -> dict[str, Any]:
    predictions = [{"model_version": PREFILL_MODEL_VERSION, "result": task.prefill}] if task.prefill else []
    return {"data": task.data, "predictions": predictions}


def _describe_api_error(error: ApiError) -> str:
    if error.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
        return "refused the token. Create a new one under Account & Settings in Label Studio"
    body = error.body if isinstance(error.body, dict) else {}
    detail = body.get("validation_errors") or body.get("detail", "no details")
    return f"answered {error.status_code}: {detail}"


@contextmanager
def _suppress_not_found() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status_code != httpx.codes.NOT_FOUND:
            raise


def _build_greater_than_filter(field_name: str, field_type: str, value: object) -> dict[str, Any]:
    return {"filter": f"filter:tasks:{field_name}", "operator": "greater", "type": field_type, "value": value}
