import stat
from concurrent.futures import ThreadPoolExecutor

import httpx
from filelock import FileLock

from connectors.labelstudio import server
from connectors.labelstudio.client import LabelStudioClient
from hitl.core.paths import get_shared_cache_directory
from tests.helpers import sign_up_rater, wait_until

# As the server's sitecustomize module, this logs and blocks each outbound connection attempt.
AUDIT_HOOK_SCRIPT = """
import sys
def record_connection(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        open("connections", "a").write(f"{event} {arguments[-2:]}\\n")
        raise OSError("refused by the test")
sys.addaudithook(record_connection)
open("connections", "w").close()
"""


def test_signup_requires_invitation(label_studio):
    with httpx.Client(base_url=label_studio.url) as anonymous_client:
        anonymous_client.get("/user/signup/")
        account = {"email": "a@example.com", "password": "long enough 123"}
        response = anonymous_client.post(
            "/user/signup/", data=account | {"csrfmiddlewaretoken": anonymous_client.cookies["csrftoken"]}
        )
        assert response.status_code == 403
        assert anonymous_client.get("/api/projects").status_code == 401


def test_run_server_makes_no_outbound_connection_and_keeps_data_private(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(AUDIT_HOOK_SCRIPT)
    monkeypatch.setitem(server._BASE_VARIABLES, "PYTHONPATH", str(tmp_path))
    with server.run_server(get_shared_cache_directory(), tmp_path / "data", port=0) as instance:
        rater = sign_up_rater(LabelStudioClient(instance.url, instance.token))
        assert rater.http.get("/heidi-tips/").json() == {}
        assert rater.http.get("/projects/").headers["content-security-policy"].count("http") == 0
    assert not instance.is_alive()
    assert (tmp_path / "data" / "connections").read_text() == ""
    assert stat.S_IMODE((tmp_path / "data").stat().st_mode) == 0o700


def test_run_server_falls_back_to_free_port(label_studio, tmp_path):
    with server.run_server(get_shared_cache_directory(), tmp_path, port=httpx.URL(label_studio.url).port) as instance:
        assert instance.url != label_studio.url
        assert httpx.get(f"{instance.url}/health/").is_success


def test_install_server_logs_while_waiting_for_lock(label_studio, caplog):
    caplog.set_level("INFO")
    with ThreadPoolExecutor(1) as executor, FileLock(get_shared_cache_directory() / "label-studio.lock"):
        installation = executor.submit(server.install_server, get_shared_cache_directory())
        wait_until(lambda: "Waiting for another hitl" in caplog.text, timeout_seconds=30)
    assert installation.result().is_dir()
