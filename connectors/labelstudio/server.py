"""The built-in server: the community edition in a separate virtual environment, on loopback and optionally on TLS."""

import json
import logging
import os
import secrets
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from uv import find_uv_bin

from connectors.errors import ConnectorError
from connectors.io.files import write_atomically

VERSION = "1.23.2"
OWNER_EMAIL = "owner@hitl.localhost"
DATABASE_FILE_NAME = "label_studio.sqlite3"

_REQUIREMENTS_PATH = Path(__file__).with_name("requirements.txt")
_LAUNCH_SCRIPT_PATH = Path(__file__).parent / "site" / "launch.py"
_ENVIRONMENT_DIRECTORY_NAME = f"label-studio-{VERSION}"
_READY_FILE_NAME = "ready"  # a copy of the requirements, written when the installation is complete
_TEMPLATE_DIRECTORY_NAME = "empty"  # a data directory with an empty, migrated database
_DOCUMENT_ROOT_NAME = "files"
_UV_PROGRESS_PREFIXES = ("Downloaded", "Prepared", "Installed", "Bytecode compiled")
# The server also reads unprefixed variables such as HOST and DEBUG, so it inherits none.
_BASE_VARIABLES = {"PATH": os.defpath, "DJANGO_SETTINGS_MODULE": "hitl_settings", "PYTHONUTF8": "1"}
_SETTINGS = {
    "COLLECT_ANALYTICS": "false",
    "DISABLE_SIGNUP_WITHOUT_LINK": "true",
    "FEATURE_FLAGS_OFFLINE": "true",
    "FRONTEND_SENTRY_DSN": "",
    "LATEST_VERSION_CHECK": "false",
    "LOCAL_FILES_SERVING_ENABLED": "true",
    "SENTRY_DSN": "",
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServerInstance:
    """A started server, with its owner's credentials."""

    url: str
    document_root: Path
    email: str
    password: str = field(repr=False)
    token: str = field(repr=False)
    is_alive: Callable[[], bool]


@dataclass(frozen=True)
class TlsListenerConfig:
    """`host` is the public host name, and `address` the one to bind. The last two fields are paths of PEM files."""

    host: str
    address: str
    port: int
    certificate: str
    private_key: str

    def to_message(self) -> dict[str, Any]:
        """Returns the `public` field of the start request that `site/launch.py` reads."""
        return {
            "host": self.host,
            "address": self.address,
            "port": self.port,
            "certificate": self.certificate,
            "private_key": self.private_key,
        }


@dataclass(frozen=True)
class GatewayConfig:
    """`handle_call` serves the calls of `site/hitl_gate.py` one at a time, with their fields as keyword arguments."""

    handle_call: Callable[..., object]
    tls_listener: TlsListenerConfig | None = None


def is_installed(cache_directory: Path) -> bool:
    environment_directory = cache_directory / _ENVIRONMENT_DIRECTORY_NAME
    ready_path = environment_directory / _READY_FILE_NAME
    return (
        ready_path.exists()
        and ready_path.read_text() == _REQUIREMENTS_PATH.read_text()
        and _get_python_path(environment_directory).exists()
    )


def install_server(cache_directory: Path) -> Path:
    """Returns the server's virtual environment, which is installed on first use with an empty, migrated database."""
    environment_directory = cache_directory / _ENVIRONMENT_DIRECTORY_NAME
    cache_directory.mkdir(parents=True, exist_ok=True)
    with _acquire_install_lock(cache_directory / "label-studio.lock"):
        if is_installed(cache_directory):
            return environment_directory
        log.info("Installing Label Studio %s (1 GB, once)", VERSION)
        _run_uv("venv", "--clear", "--python", sys.executable, environment_directory)
        # --no-deps: the requirements are complete, and override two of Label Studio's version constraints.
        pip_options = ("--no-deps", "--only-binary", "numpy", "--compile-bytecode")
        python_path = _get_python_path(environment_directory)
        _run_uv("pip", "install", *pip_options, "--python", python_path, "--requirement", _REQUIREMENTS_PATH)
        log.info("Label Studio: creating its database")
        with _launch_process(environment_directory, environment_directory / _TEMPLATE_DIRECTORY_NAME, {}):
            (environment_directory / _READY_FILE_NAME).write_text(_REQUIREMENTS_PATH.read_text())
    return environment_directory


@contextmanager
def run_server(
    cache_directory: Path, data_directory: Path, port: int, gateway: GatewayConfig | None = None
) -> Iterator[ServerInstance]:
    """Runs the server on `port` or, if that is in use, on a free port.

    Without `gateway` it is the stock server, on which every account has every permission.
    """
    environment_directory = install_server(cache_directory)
    password = _prepare_data_directory(environment_directory, data_directory)
    request = {
        "email": OWNER_EMAIL,
        "password": password,
        "port": port,
        "gated": gateway is not None,
        "public": gateway.tls_listener.to_message() if gateway and gateway.tls_listener else None,
    }
    with _launch_process(environment_directory, data_directory, request) as (process, response):
        if "error" in response:
            raise ConnectorError(
                f"Raters cannot be served over TLS: {response['error']}. Check that the port is free, and that the "
                "certificate and its private key are matching PEM files without a password."
            )
        if gateway:
            threading.Thread(target=_serve_gateway_calls, args=(process, gateway), daemon=True).start()
        yield ServerInstance(
            url=f"http://127.0.0.1:{response['port']}",
            document_root=data_directory / _DOCUMENT_ROOT_NAME,
            email=OWNER_EMAIL,
            password=password,
            token=response["token"],
            is_alive=lambda: process.poll() is None,
        )


def _prepare_data_directory(environment_directory: Path, data_directory: Path) -> str:
    """Creates the database and the owner's password on first use. Returns the password."""
    data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    database_path = data_directory / DATABASE_FILE_NAME
    password_path = data_directory / "password"
    if not database_path.exists():
        write_atomically(password_path, secrets.token_urlsafe(15).encode())
        # Copying the template saves half a minute of migrations.
        template_path = environment_directory / _TEMPLATE_DIRECTORY_NAME / DATABASE_FILE_NAME
        write_atomically(database_path, template_path.read_bytes())
    return password_path.read_text()


def _serve_gateway_calls(process: subprocess.Popen[str], gateway: GatewayConfig) -> None:
    assert process.stdout
    with suppress(ValueError, OSError):  # the pipes have been closed
        for line in process.stdout:
            try:
                response = {"result": gateway.handle_call(**json.loads(line))}
            except Exception as error:
                log.warning("A rater's request failed: %s", type(error).__name__, exc_info=True)
                response = {}
            print(json.dumps(response), file=process.stdin, flush=True)


@contextmanager
def _launch_process(
    environment_directory: Path, data_directory: Path, request: dict[str, Any]
) -> Iterator[tuple[subprocess.Popen[str], dict[str, Any]]]:
    """Starts `site/launch.py`, sends it `request`, and yields the process and its response."""
    (data_directory / _DOCUMENT_ROOT_NAME).mkdir(parents=True, exist_ok=True)
    public_host = request["public"]["host"] if request.get("public") else "localhost"
    log_path = data_directory / "server.log"
    with (
        log_path.open("w") as log_file,
        subprocess.Popen(
            [_get_python_path(environment_directory), _LAUNCH_SCRIPT_PATH],
            env=_build_environment_variables(data_directory, public_host),
            cwd=data_directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_file,
            text=True,
            umask=0o077,
            start_new_session=True,  # only the parent receives Ctrl-C; the server exits when its stdin closes
        ) as process,
    ):
        assert process.stdin
        assert process.stdout
        print(json.dumps(request), file=process.stdin, flush=True)
        response_line = process.stdout.readline()
        if not response_line:
            raise ConnectorError(f"Label Studio did not start. The cause is in {log_path}.")
        try:
            yield process, json.loads(response_line)
        finally:
            with suppress(BrokenPipeError):
                process.stdin.close()  # before stdout, because closing that blocks while a thread reads it


def _build_environment_variables(data_directory: Path, public_host: str) -> dict[str, str]:
    settings = _SETTINGS | {
        "BASE_DATA_DIR": str(data_directory),
        "LOCAL_FILES_DOCUMENT_ROOT": str(data_directory / _DOCUMENT_ROOT_NAME),
        "ALLOWED_HOSTS": f"127.0.0.1,localhost,{public_host}",
    }
    prefixed_settings = {f"LABEL_STUDIO_{name}": value for name, value in settings.items()}
    return _BASE_VARIABLES | {"HOME": str(data_directory)} | prefixed_settings


def _get_python_path(environment_directory: Path) -> Path:
    return environment_directory / "bin" / "python"


@contextmanager
def _acquire_install_lock(path: Path) -> Iterator[None]:
    lock = FileLock(path)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        log.info("Waiting for another hitl process to finish installing Label Studio")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _run_uv(*arguments: str | Path) -> None:
    """Runs uv and logs its progress lines."""
    other_lines = []
    with subprocess.Popen([find_uv_bin(), *arguments], stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        for line in map(str.strip, process.stderr):
            if line.startswith(_UV_PROGRESS_PREFIXES):
                log.info("Label Studio: %s", line)
            else:
                other_lines.append(line)
    if process.returncode:
        cause = " ".join(other_lines)
        raise ConnectorError(f"Label Studio could not be installed; check the network and the disk. {cause}")
