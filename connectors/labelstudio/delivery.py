"""Delivers images to authenticated raters as data URLs or local files. Uploads are not used: they cannot be erased."""

import base64
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from connectors.errors import ConnectorError
from connectors.io.files import open_atomic
from connectors.labelstudio.client import LabelStudioClient

EMPTY_IMAGE_URL = "data:,"

_PROBE_KEY = "probe"
_STAGED_FILE_MODE = 0o640  # a server that runs under another account reads through the group


def build_data_url(jpeg: bytes) -> str:
    """Embeds the image in a URL, which needs no shared disk and is deleted with its task."""
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def build_local_file_url(directory_name: str, key: str) -> str:
    return f"/data/local-files/?d={directory_name}/{key}.jpg"


@dataclass(frozen=True)
class SharedDirectory:
    """The directory `name` in the server's document root, which is `root` locally and `root_on_server` remotely."""

    root: Path
    root_on_server: PurePosixPath
    name: str

    def register_storage(self, client: LabelStudioClient, project_id: int) -> None:
        """Registers the directory as a local storage of the project, and verifies that a file in it is served."""
        probe_url = self.stage_image(_PROBE_KEY, b"probe")
        try:
            client.ensure_local_storage(project_id, self.root_on_server / self.name)
            if not client.can_fetch(probe_url):
                raise ConnectorError(
                    f"Label Studio does not serve the files in {self.root}. Check that this is its "
                    "LOCAL_FILES_DOCUMENT_ROOT and that it has read permission, or unset shared_folder."
                )
        finally:
            self._get_path(_PROBE_KEY).unlink()

    def stage_image(self, key: str, jpeg: bytes) -> str:
        """Writes the image, and returns its URL."""
        with open_atomic(self._get_path(key), mode=_STAGED_FILE_MODE, durable=False) as file:
            file.write(jpeg)
        return build_local_file_url(self.name, key)

    def prune_images(self, keys: Collection[str]) -> set[str]:
        """Deletes the images that are not in `keys`. Returns the keys whose file is missing or empty."""
        staged_keys = {path.stem for path in (self.root / self.name).glob("*.jpg")}
        for key in staged_keys.difference(keys):
            self._get_path(key).unlink()
        return {key for key in keys if key not in staged_keys or self._get_path(key).stat().st_size == 0}

    def _get_path(self, key: str) -> Path:
        return self.root / self.name / f"{key}.jpg"
