"""The addresses at which raters reach the built-in server."""

from pathlib import Path
from urllib.parse import urlsplit

from connectors.io.files import write_atomically
from connectors.labelstudio.server import TlsListenerConfig
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError

_ADDRESS_FILE_NAME = "address"
_HTTPS_PORT = 443


def get_tls_listener_config(context: WorkspaceContext) -> TlsListenerConfig | None:
    """Returns None unless `raters.public_url` is set."""
    settings = context.settings.raters
    if not settings.public_url:
        return None
    certificate_file = context.paths.root / Path(settings.certificate).expanduser()
    private_key_file = context.paths.root / Path(settings.private_key).expanduser()
    for path in (certificate_file, private_key_file):
        if not path.is_file():
            raise HitlError(f"There is no file {path}. Check raters.certificate and raters.private_key.")
    url = urlsplit(settings.public_url)
    return TlsListenerConfig(
        host=str(url.hostname),
        address=settings.listen,
        port=url.port or _HTTPS_PORT,
        certificate=str(certificate_file),
        private_key=str(private_key_file),
    )


def record_server_url(context: WorkspaceContext, url: str) -> None:
    write_atomically(context.paths.label_studio_directory / _ADDRESS_FILE_NAME, url.encode())


def build_page_url(context: WorkspaceContext, page: str) -> str:
    """Returns a rater page's URL: at `raters.public_url`, or else at the port that the server last used."""
    settings = context.settings
    if settings.label_studio.url:
        raise HitlError("Invitations and crowds need the built-in server. An existing one has its own invitations.")
    address_file = context.paths.label_studio_directory / _ADDRESS_FILE_NAME
    if settings.raters.public_url:
        base_url = settings.raters.public_url.rstrip("/")
    elif address_file.exists():
        base_url = address_file.read_text()
    else:
        base_url = f"http://127.0.0.1:{settings.label_studio.port}"
    return f"{base_url}/hitl/{page}"
