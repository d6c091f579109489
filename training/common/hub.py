"""Loading of pretrained models from a model hub or a local directory."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from training.common.errors import TrainingError

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # must be set before huggingface_hub is first imported

PINNED_REVISIONS = {
    "google/siglip2-base-patch16-256": "3f9f96cb90da5dbc758b01813f2f6f1aee24c1ab",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
_MODEL_FILE_SUFFIXES = (".bin", ".json", ".model", ".safetensors", ".txt")

log = logging.getLogger(__name__)


@contextmanager
def translate_load_errors(model_name: str) -> Iterator[None]:
    """Converts any exception to a one-line TrainingError that names the model."""
    try:
        yield
    except Exception as error:  # the hub client, safetensors and tokenizers share no base class
        cause = str(error).strip().partition("\n")[0] or repr(error)
        raise TrainingError(f"The model {model_name} cannot be loaded: {cause}") from error


def load_pretrained(load: Callable[..., Any], model_name: str, **options: Any) -> Any:
    """Calls `load`, a `from_pretrained` method, on local files first, so that a warm start makes no hub request."""
    from transformers.utils import logging as transformers_logging

    transformers_logging.set_verbosity_error()  # loading one tower would report the other's weights as unused
    transformers_logging.disable_progress_bar()
    with translate_load_errors(model_name):
        if is_local_model(model_name):
            return load(model_name, local_files_only=True, **options)
        revision = _resolve_commit(model_name)
        with suppress(Exception):  # an incomplete download fails in many ways
            return load(model_name, revision=revision, local_files_only=True, **options)
        log.info("Downloading %s (once)", model_name)
        transformers_logging.enable_progress_bar()
        return load(model_name, revision=revision, **options)


def load_tokenizer(model_name: str) -> Any:
    return load_pretrained(_load_complete_tokenizer, model_name)


def is_local_model(model_name: str) -> bool:
    """Whether `model_name` is a directory path, which may not exist, rather than a hub model ID."""
    return Path(model_name).is_absolute() or model_name.startswith(".") or Path(model_name).is_dir()


def get_revision(model_name: str, cache_directory: Path) -> str | None:
    """Returns the commit hash of a hub model, or the content hash of a local one.

    A content hash is cached in `cache_directory`, and recomputed only when a file's size or timestamps change. For a
    directory that no longer exists, the last recorded hash is returned, or None.
    """
    directory = Path(model_name).absolute()
    record_path = cache_directory / f"{hashlib.sha256(os.fsencode(directory)).hexdigest()[:24]}.json"
    record = _read_record(record_path)
    with translate_load_errors(model_name):
        if not (record or is_local_model(model_name)):
            return _resolve_commit(model_name)
        paths = sorted(path for path in directory.glob("*") if path.suffix in _MODEL_FILE_SUFFIXES)
        signature = " ".join(map(_get_stat_signature, paths))
        if paths and signature != record.get("signature"):
            record = {"signature": signature, "content_hash": _hash_files(paths)}
            _write_record(record_path, record)
    return record.get("content_hash")


def _resolve_commit(model_name: str) -> str:
    """Returns the pinned commit, or else that of the main branch when the model was first downloaded."""
    if model_name in PINNED_REVISIONS:
        return PINNED_REVISIONS[model_name]
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    config_path = try_to_load_from_cache(model_name, "config.json")
    if not isinstance(config_path, str):
        config_path = hf_hub_download(model_name, "config.json")
    return Path(config_path).parent.name


def _load_complete_tokenizer(model_name: str, **options: Any) -> Any:
    """Raises where transformers would substitute defaults for a missing file."""
    from transformers import AutoTokenizer
    from transformers.utils.hub import cached_file

    if not cached_file(model_name, "tokenizer_config.json", **options):
        raise FileNotFoundError("tokenizer_config.json is missing")
    tokenizer = AutoTokenizer.from_pretrained(model_name, **options)
    first_ids, second_ids = (tokenizer(word)["input_ids"] for word in ("face", "card"))
    if first_ids == second_ids:
        raise ValueError("its tokenizer has no vocabulary, so a tokenizer file is missing")
    return tokenizer


def _get_stat_signature(path: Path) -> str:
    status = path.stat()
    return f"{path.name}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _hash_files(paths: list[Path]) -> str:
    combined = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            combined.update(os.fsencode(path.name) + hashlib.file_digest(file, "sha256").digest())
    return combined.hexdigest()


def _read_record(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(path.read_text()))
    except OSError, ValueError:
        return {}


def _write_record(path: Path, record: dict[str, str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile("w", dir=path.parent, suffix=".part", delete=False) as file:
        json.dump(record, file)
    Path(file.name).replace(path)
