"""The checks of `hitl doctor`. They repair nothing but damaged features, which can be recomputed.

Each check returns a description, or raises a user-facing error. Those that need torch import it themselves.
"""

import shutil
import stat
from collections.abc import Callable

from connectors.labelstudio import server
from hitl.context import WorkspaceContext
from hitl.core.errors import USER_FACING_ERRORS, HitlError, translate_errors
from hitl.core.paths import get_shared_cache_directory
from hitl.datasets.availability import RELOCATION_ADVICE, find_valid_paths
from hitl.governance.erasure_cleanup import count_pending_remote_deletions, has_pending_erasures
from hitl.inference.training_metadata import is_model_file_valid
from hitl.raters.links import get_tls_listener_config
from hitl.schemas.results import HealthCheck
from hitl.storage.repositories.models import list_unretired_models
from hitl.storage.repositories.source_files import list_stored_files
from scheduler.locks import try_acquire_lock

MIN_FREE_BYTES = 1e9


def run_health_checks(context: WorkspaceContext) -> list[HealthCheck]:
    results = []
    for name, check in _CHECKS.items():
        try:
            with translate_errors():
                results.append(HealthCheck(name, ok=True, detail=check(context)))
        except USER_FACING_ERRORS as error:
            results.append(HealthCheck(name, ok=False, detail=str(error)))
    return results


def _check_directory(context: WorkspaceContext) -> str:
    root = context.paths.root
    if stat.S_IMODE(root.stat().st_mode) & 0o077:
        raise HitlError(f"Other accounts can open it. Run: chmod 700 {root}")
    free_bytes = shutil.disk_usage(root).free
    if free_bytes < MIN_FREE_BYTES:
        raise HitlError(f"Only {free_bytes / 1e6:.0f} MB are free. An image takes 0.1 MB.")
    return f"private, with {free_bytes / 1e9:.0f} GB free"


def _check_database(context: WorkspaceContext) -> str:
    if errors := context.database.check_integrity():
        raise HitlError(f"It is damaged ({errors[0]}). Restore a backup.")
    return "intact"


def _check_image_files(context: WorkspaceContext) -> str:
    with context.database.read_transaction() as session:
        files = list_stored_files(session)
    valid_paths = find_valid_paths(files)
    missing_paths = {file.image_id: file.path for file in files if file.image_id not in valid_paths}
    if missing_paths:
        raise HitlError(
            f"{len(missing_paths)} have moved or changed, such as {min(missing_paths.values())}. {RELOCATION_ADVICE} "
            "If they were edited or renamed, add them again."
        )
    return f"all {len(valid_paths)} are unchanged"


def _check_models(context: WorkspaceContext) -> str:
    with context.database.read_transaction() as session:
        models = list_unretired_models(session)
    damaged_ids = ", ".join(str(model.id) for model in models if not is_model_file_valid(context.paths, model))
    if damaged_ids:
        raise HitlError(f"The file of model {damaged_ids} is missing or damaged. `hitl train` fits a new one.")
    return f"{len(models)} can be read"


def _check_features(context: WorkspaceContext) -> str:
    from hitl.inference.feature_caches import list_caches

    with try_acquire_lock(context.paths.lock_file) as is_locked:
        if not is_locked:
            return "not checked while another hitl runs; that one checks what it reads"
        dropped_count = sum(cache.remove_damaged_shards() for cache in list_caches(context))
    if dropped_count:
        return f"{dropped_count} damaged files were dropped, and the next `hitl train` recomputes them"
    return "intact"


def _check_erasures(context: WorkspaceContext) -> str:
    if has_pending_erasures(context) or count_pending_remote_deletions(context):
        raise HitlError("One is unfinished. Run `hitl forget`.")
    return "none is pending"


def _check_encoder(context: WorkspaceContext) -> str:
    from hitl.inference.feature_store import FeatureStore

    encoder = FeatureStore.open_active(context).encoder
    encoder.warm_up()
    return f"{encoder.model_name} runs on {encoder.device}"


def _check_label_studio(context: WorkspaceContext) -> str:
    settings = context.settings.label_studio
    if not settings.url:
        get_tls_listener_config(context)  # raises for an invalid TLS setting
        if server.is_installed(get_shared_cache_directory()):
            return "built in"
        return "built in, and installed by the first `hitl up`"
    if not settings.token.get_secret_value():
        raise HitlError(f"{settings.url} needs an access token. Set HITL_LABEL_STUDIO__TOKEN to yours.")
    return f"{settings.url}, which `hitl round` connects to"


# The names are values of `hitl doctor --json`.
_CHECKS: dict[str, Callable[[WorkspaceContext], str]] = {
    "folder": _check_directory,
    "store": _check_database,
    "image files": _check_image_files,
    "models": _check_models,
    "features": _check_features,
    "erasures": _check_erasures,
    "encoder": _check_encoder,
    "Label Studio": _check_label_studio,
}
