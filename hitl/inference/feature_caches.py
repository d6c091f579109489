"""Locates a workspace's feature caches. Nothing here loads an encoder's weights.

A cache directory is named `MODEL_KEY-VARIANT_KEY`. A directory named `MODEL_KEY` alone is unversioned: it does not
record its revision and precision. It serves any variant until a writer binds it to one, in `MODEL_KEY.variant`.
"""

from functools import lru_cache
from pathlib import Path

from connectors.io.files import write_atomically
from hitl.context import WorkspaceContext
from hitl.inference.model_spec import ModelSpec
from training.common.hashing import hash_strings
from training.encoders.base import ImageEncoder, get_model_key
from training.features.cache import FeatureCache
from training.features.shard_stores import LocalShardStore, RemoteShardStore, list_remote_directories


def open_cache(context: WorkspaceContext, spec: ModelSpec, encoder: ImageEncoder) -> FeatureCache:
    if spec.encoder_component:  # a plug-in's own key may equal another component's
        return _open_directory(context, f"{_get_model_key(spec)}-{hash_strings(encoder.cache_key)}")
    uses_unversioned = encoder.variant_key == _get_bound_variant(context, encoder)
    return _open_directory(context, encoder.model_key if uses_unversioned else encoder.cache_key)


def bind_unversioned_cache(context: WorkspaceContext, spec: ModelSpec, encoder: ImageEncoder) -> None:
    """Reserves the unversioned cache, if any, for the variant of `encoder`. Requires the write lock."""
    if spec.encoder_component or encoder.revision is None:
        return
    path = _get_binding_path(context, encoder)
    if not path.exists() and _has_unversioned_cache(context, encoder):
        write_atomically(path, encoder.variant_key.encode())


def list_caches(context: WorkspaceContext, model_key: str = "") -> list[FeatureCache]:
    """Returns every local and remote cache, or only the variants of `model_key`."""
    names = {directory.name for directory in context.paths.features_directory.glob("*/")}
    if remote_root := _get_remote_root(context):
        names |= list_remote_directories(remote_root)
    return [_open_directory(context, name) for name in sorted(names) if name.startswith(model_key)]


def clear_finetuned_caches(context: WorkspaceContext, spec: ModelSpec) -> None:
    """Deletes the features of a fine-tuned encoder, in every revision and precision."""
    for cache in list_caches(context, _get_model_key(spec)):
        cache.clear()


def _get_model_key(spec: ModelSpec) -> str:
    details = [detail for detail in (spec.input_size, spec.encoder_component) if detail is not None]
    return get_model_key(spec.encoder, spec.finetuned_weights_file, *details)


def _get_bound_variant(context: WorkspaceContext, encoder: ImageEncoder) -> str | None:
    """Returns the variant that the unversioned cache serves, or None if there is no such cache."""
    path = _get_binding_path(context, encoder)
    if path.exists():
        return path.read_text()
    return encoder.variant_key if _has_unversioned_cache(context, encoder) else None


def _get_binding_path(context: WorkspaceContext, encoder: ImageEncoder) -> Path:
    return context.paths.features_directory / f"{encoder.model_key}.variant"


def _has_unversioned_cache(context: WorkspaceContext, encoder: ImageEncoder) -> bool:
    if (context.paths.features_directory / encoder.model_key).is_dir():
        return True
    remote_root = _get_remote_root(context)
    return bool(remote_root) and encoder.model_key in list_remote_directories(remote_root)


def _get_remote_root(context: WorkspaceContext) -> str:
    """Returns the workspace's URL in the bucket, or "" if the cache is local."""
    url = context.settings.store.features
    return f"{url.rstrip('/')}/{context.paths.get_identity()}" if url else ""


def _open_directory(context: WorkspaceContext, name: str) -> FeatureCache:
    remote_root = _get_remote_root(context)
    remote_url = f"{remote_root}/{name}" if remote_root else ""
    cache = _get_shared_instance(context.paths.features_directory / name, remote_url, context.settings.store.local_gb)
    cache.refresh()
    return cache


@lru_cache(maxsize=2)  # the worker keeps a cache's index from one stage to the next
def _get_shared_instance(directory: Path, remote_url: str, local_gb: float) -> FeatureCache:
    if remote_url:
        return FeatureCache(RemoteShardStore(directory, remote_url, local_gb * 1e9))
    return FeatureCache(LocalShardStore(directory))
