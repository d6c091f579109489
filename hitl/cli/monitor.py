"""The foreground of `hitl up`: prints the addresses and the progress, and watches for fatal errors."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from hitl.annotation.synchronizer import LabelStudioSynchronizer
from hitl.cli.output.pipeline import print_dashboard_address, print_field
from hitl.cli.output.printing import print_json, print_line, print_note, print_result
from hitl.core.progress import show_progress
from hitl.pipeline.daemon import PipelineDaemon
from hitl.services.datasets import get_import_progress
from hitl.web.server import ServerHandle
from hitl.workspace import Workspace

POLL_INTERVAL_SECONDS = 1


def run_until_interrupted(workspace: Workspace, paths: Sequence[Path], as_json: bool) -> None:
    with (
        suppress(KeyboardInterrupt),
        workspace.up(*paths, on_round=partial(print_result, as_json=as_json)) as daemon,
        workspace.dashboard(daemon.synchronizer.client.url) as dashboard,
    ):
        _print_addresses(daemon.synchronizer, dashboard, as_json)
        while True:
            _show_import_progress(daemon)
            while not daemon.is_importing:
                daemon.raise_if_fatal()
                time.sleep(POLL_INTERVAL_SECONDS)
    print_note("Stopped. `hitl up` resumes from here.")


def _print_addresses(synchronizer: LabelStudioSynchronizer, dashboard: ServerHandle, as_json: bool) -> None:
    client = synchronizer.client
    server = synchronizer.built_in_server
    queue_urls = {form: client.get_project_url(project) for form, project in synchronizer.get_project_ids().items()}
    credentials = {"email": server.email, "password": server.password} if server else {}
    if as_json:
        dashboard_fields = {"url": dashboard.url, "password": dashboard.secret}
        print_json({"url": client.url, **credentials, "queues": queue_urls, "dashboard": dashboard_fields})
        return
    print_dashboard_address(dashboard.url, dashboard.secret, as_json=False)
    print_line(f"Label Studio: {client.url}")
    for name, value in credentials.items():
        print_field(name, value)
    for form, url in queue_urls.items():
        print_field(form.title, url)
    print_line('Log in, open a queue and press "Label All Tasks". The model retrains by itself. Ctrl-C stops.')
    if server:
        print_line("To invite other raters: hitl raters invite NAME")


def _show_import_progress(daemon: PipelineDaemon) -> None:
    """Returns when the daemon has imported all registered files."""
    shown_count = 0
    _, total_count = get_import_progress(daemon.context)
    with show_progress("Importing images", total_count) as advance:
        while daemon.is_importing:
            daemon.raise_if_fatal()
            scored_count, _ = get_import_progress(daemon.context)
            advance(scored_count - shown_count)
            shown_count = scored_count
            time.sleep(POLL_INTERVAL_SECONDS)
    _, total_count = get_import_progress(daemon.context)
    if total_count:
        print_note(f"All {total_count} images are imported.")
    else:
        print_note("No images yet: `hitl add DIRECTORY` adds some.")
