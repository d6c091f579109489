"""Synchronizes a workspace with its Label Studio server."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from connectors.io.sqlite import purge_deleted_pages
from connectors.labelstudio.client import LabelStudioClient
from connectors.labelstudio.delivery import SharedDirectory
from connectors.labelstudio.forms import Form
from connectors.labelstudio.server import DATABASE_FILE_NAME, GatewayConfig, ServerInstance, run_server
from hitl.annotation import uploader
from hitl.annotation.collector import collect_annotations
from hitl.annotation.gateway import RaterGateway
from hitl.annotation.projects import delete_erased_tasks, open_project, reconcile_project
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.core.paths import get_shared_cache_directory
from hitl.core.progress import show_progress
from hitl.raters.accounts import BUILT_IN_SERVER, appoint_lead
from hitl.raters.links import get_tls_listener_config, record_server_url
from hitl.storage.repositories import remote_tasks
from hitl.storage.tables import LabelStudioProject

type _TaskSummary = tuple[int, int]  # the task count and the highest remote id


@dataclass(frozen=True)
class SyncResult:
    relabeled_count: int  # images
    sent_count: int  # tasks


class LabelStudioSynchronizer:
    """Collects annotations from a server, and uploads tasks to it.

    Attributes:
        built_in_server: The running built-in server, or None for an existing one.
        shared_directory: Where images are staged. None if they are embedded, and until the projects are open.
        lock: Reentrant. While another thread holds it, no synchronization starts.
    """

    def __init__(
        self, context: WorkspaceContext, client: LabelStudioClient, built_in_server: ServerInstance | None
    ) -> None:
        self.client = client
        self.built_in_server = built_in_server
        self.shared_directory: SharedDirectory | None = None
        self.lock = threading.RLock()
        self._context = context
        self._projects: list[LabelStudioProject] = []
        self._reconciled_summaries: dict[int, tuple[_TaskSummary, _TaskSummary]] = {}  # remote and local, by project

    @classmethod
    @contextmanager
    def open(cls, context: WorkspaceContext) -> Iterator[LabelStudioSynchronizer]:
        """Runs the built-in server for the duration of the block, unless `label_studio.url` names another."""
        settings = context.settings.label_studio
        with ExitStack() as stack:
            server = None
            if settings.url:
                token = settings.token.get_secret_value().strip()
                if not token:
                    raise HitlError(f"{settings.url} needs an access token. Set HITL_LABEL_STUDIO__TOKEN to yours.")
                client = LabelStudioClient(settings.url, token)
            else:
                server = _start_built_in_server(context, stack)
                client = LabelStudioClient(server.url, server.token)
            stack.enter_context(closing(client))
            yield cls(context, client, server)

    def get_project_ids(self) -> dict[Form, int]:
        """Returns each form's project id on the server."""
        with self._connect():
            return {Form(project.form): project.remote_id for project in self._projects if project.remote_id}

    def synchronize(self) -> SyncResult:
        """Collects annotations, then uploads pending changes. It is idempotent, and safe to interrupt anywhere."""
        context = self._context
        client = self.client
        sent_count = 0
        with self._connect():
            with context.database.read_transaction() as session:
                erased_keys = remote_tasks.list_pending_deletion_keys(session)
            relabeled_count = sum(collect_annotations(context, client, project) for project in self._projects)
            for project in self._projects:
                delete_erased_tasks(context.database, client, project)
                uploader.delete_withdrawn_tasks(context, client, project)
                if self._reconcile_if_needed(project):
                    relabeled_count += collect_annotations(context, client, project)
                uploader.update_open_tasks(context, client, project, self.shared_directory)
                sent_count += uploader.upload_tasks(context, client, project, self.shared_directory)
                if not self.shared_directory:
                    uploader.remove_embedded_images(context, client, project)
            if self.shared_directory:
                uploader.sync_staged_images(context.database, self.shared_directory)
            if erased_keys:
                self._finish_deletions(erased_keys)
        return SyncResult(relabeled_count, sent_count)

    def _finish_deletions(self, keys: Sequence[str]) -> None:
        if self.built_in_server:
            purge_deleted_pages(self._context.paths.label_studio_directory / DATABASE_FILE_NAME)
        with self._context.database.write_transaction() as session:
            remote_tasks.clear_pending_deletions(session, keys)

    def _reconcile_if_needed(self, project: LabelStudioProject) -> bool:
        """Reconciles the project if it was restored or its task summaries differ, and returns whether it did."""
        assert project.remote_id
        remote_summary = self.client.get_task_summary(project.remote_id)
        local_summary = self._get_local_summary(project)
        # Tasks that another user added make the summaries differ permanently, so each pair is reconciled once.
        was_reconciled = self._reconciled_summaries.get(project.id) == (remote_summary, local_summary)
        if (remote_summary == local_summary or was_reconciled) and not project.is_restored:
            return False
        reconcile_project(self._context.database, self.client, project)
        self._reconciled_summaries[project.id] = (remote_summary, self._get_local_summary(project))
        return True

    def _get_local_summary(self, project: LabelStudioProject) -> _TaskSummary:
        with self._context.database.read_transaction() as session:
            return remote_tasks.get_uploaded_task_summary(session, project.id)

    @contextmanager
    def _connect(self) -> Iterator[None]:
        """Holds the lock, with the projects open. After a failure they are reopened, in case one was deleted."""
        with self.lock, self.client.translate_errors():
            try:
                forms = self._list_required_forms()
                if [project.form for project in self._projects] != forms:
                    self._projects = self._open_projects(forms)
                yield
            except BaseException:
                self._projects = []
                raise

    def _list_required_forms(self) -> list[Form]:
        with self._context.database.read_transaction() as session:
            has_study = remote_tasks.has_tasks(session, Form.STUDY)
        return [form for form in Form if form is not Form.STUDY or has_study]

    def _open_projects(self, forms: Sequence[Form]) -> list[LabelStudioProject]:
        server = BUILT_IN_SERVER if self.built_in_server else self.client.url
        # Created in reverse, because Label Studio lists the newest project first.
        projects = [open_project(self._context, self.client, server, form) for form in reversed(forms)]
        projects.reverse()
        user_id = self.client.get_current_user_id()
        with self._context.database.write_transaction() as session:
            for project in projects:  # a project keeps the address that its server had when it was created
                appoint_lead(session, project.server, user_id)
        self.shared_directory = self._locate_shared_directory()
        if self.shared_directory:
            for project in projects:
                assert project.remote_id
                self.shared_directory.register_storage(self.client, project.remote_id)
        return projects

    def _locate_shared_directory(self) -> SharedDirectory | None:
        settings = self._context.settings.label_studio
        if self.built_in_server:
            root = self.built_in_server.document_root
            root_on_server = PurePosixPath(root)
        elif settings.shared_folder:
            root = Path(settings.shared_folder)
            root_on_server = PurePosixPath(settings.shared_folder_on_server or root)
        else:
            return None
        with self._context.database.read_transaction() as session:
            return SharedDirectory(root, root_on_server, remote_tasks.get_staging_directory_name(session))


def _start_built_in_server(context: WorkspaceContext, stack: ExitStack) -> ServerInstance:
    """Starts the server, which runs until `stack` closes."""
    gateway = GatewayConfig(RaterGateway(context).handle_call, get_tls_listener_config(context))
    data_directory = context.paths.label_studio_directory
    port = context.settings.label_studio.port
    with show_progress("Starting Label Studio"):
        server = stack.enter_context(run_server(get_shared_cache_directory(), data_directory, port, gateway))
    record_server_url(context, server.url)
    return server
