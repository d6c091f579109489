"""An on-disk cache of quantized features by image key, in memory-mapped shards."""

import json
import secrets
import shutil
import zlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from training.common.serialization import save_tensors
from training.features.quantization import POOLED_KEY, QuantizedFeatures
from training.features.shard_stores import SHARD_SUFFIX, LocalShardStore


class DamagedShardError(Exception):
    """A shard is damaged or has been removed. It is no longer indexed, so its `keys` are now missing."""

    def __init__(self, keys: list[str]) -> None:
        super().__init__(keys)
        self.keys = keys


class FeatureCache:
    """Shards are immutable. A damaged shard counts as missing, so its images are encoded again.

    A shard's metadata has its image keys under "keys", and each tensor's CRC-32 under the tensor's name.
    `refresh`, `load`, `load_pooled` and `verify` modify no shard. The other methods require the workspace's write lock.
    """

    def __init__(self, store: LocalShardStore) -> None:
        self._store = store
        self._keys_by_shard: dict[str, list[str]] = {}
        self._locations: dict[str, tuple[str, int]] = {}  # the shard and row of each key
        self._verified_tensors: set[tuple[str, str]] = set()  # (shard, tensor name) pairs with a valid checksum
        self._damaged_shards: set[str] = set()
        self.refresh()

    def __contains__(self, key: str) -> bool:
        return key in self._locations

    def __len__(self) -> int:
        return len(self._locations)

    def refresh(self) -> None:
        """Updates the index for shards that another process has written or removed."""
        shards = self._list_shards() - self._damaged_shards
        if not shards.issuperset(self._keys_by_shard):
            self._reset_index()
        for shard in sorted(shards.difference(self._keys_by_shard)):
            with suppress(SafetensorError, FileNotFoundError, ValueError, KeyError):
                self._index_shard(shard, json.loads(self._store.read_metadata(shard)["keys"]))

    def add(self, keys: Sequence[str], features: QuantizedFeatures) -> None:
        self.add_tensors(keys, features.to_tensors())

    def add_tensors(self, keys: Sequence[str], tensors: Mapping[str, Tensor]) -> None:
        """Writes one shard. `tensors` are keyed by their stored names, and have a row for each of `keys`."""
        shard = secrets.token_hex(8) + SHARD_SUFFIX
        metadata = {name: _compute_checksum(tensor) for name, tensor in tensors.items()}
        metadata["keys"] = json.dumps(list(keys))
        save_tensors(self._store.directory / shard, tensors, metadata)
        self._store.publish_shard(shard)
        self._index_shard(shard, list(keys))

    def load(self, keys: Sequence[str]) -> QuantizedFeatures:
        """Returns a row for each of `keys`, in order. Raises DamagedShardError."""
        return QuantizedFeatures.from_tensors(self._gather_rows(keys))

    def load_pooled(self, keys: Sequence[str]) -> Tensor:
        """Like `load`, but reads only the pooled vectors."""
        return self._gather_rows(keys, pooled_only=True)[POOLED_KEY]

    def verify(self, keys: Collection[str], pooled_only: bool = False) -> list[str]:
        """Checks the shards that contain `keys`, and returns all keys that are missing as a result."""
        lost_keys = []
        for shard in {self._locations[key][0] for key in keys if key in self}:
            try:
                self._load_shard(shard, pooled_only)
            except DamagedShardError as error:
                lost_keys += error.keys
        return lost_keys

    def remove_known_damaged(self) -> None:
        while self._damaged_shards:
            self._store.remove_shard(self._damaged_shards.pop())

    def remove_damaged_shards(self) -> int:
        """Verifies every shard, removes the damaged ones, and returns their count."""
        self._verified_tensors.clear()
        shard_count = len(self._list_shards())
        for shard in list(self._keys_by_shard):
            with suppress(DamagedShardError):
                self._load_shard(shard)
        self._remove_unindexed_files()
        return shard_count - len(self._keys_by_shard)

    def erase(self, keys: Collection[str]) -> None:
        """Rewrites the shards that contain `keys` without those rows."""
        self.refresh()
        for shard, shard_keys in list(self._keys_by_shard.items()):
            kept_rows = [row for row, key in enumerate(shard_keys) if key not in keys]
            if len(kept_rows) == len(shard_keys):
                continue
            with suppress(DamagedShardError):
                if kept_rows:
                    row_indices = torch.tensor(kept_rows)
                    tensors = {name: tensor[row_indices] for name, tensor in self._load_shard(shard).items()}
                    self.add_tensors([shard_keys[row] for row in kept_rows], tensors)
                self._store.remove_shard(shard)
        self.refresh()
        self._remove_unindexed_files()

    def clear(self) -> None:
        self._reset_index()
        self._remove_unindexed_files()
        shutil.rmtree(self._store.directory, ignore_errors=True)

    def _list_shards(self) -> set[str]:
        return {name for name in self._store.list_names() if name.endswith(SHARD_SUFFIX)}

    def _remove_unindexed_files(self) -> None:
        """Incomplete and unreadable files may contain the features of any image."""
        for name in self._store.list_names().difference(self._keys_by_shard):
            self._store.remove_shard(name)

    def _gather_rows(self, keys: Sequence[str], pooled_only: bool = False) -> dict[str, Tensor]:
        row_pairs_by_shard: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for output_row, key in enumerate(keys):
            shard, shard_row = self._locations[key]
            row_pairs_by_shard[shard].append((output_row, shard_row))
        outputs: dict[str, Tensor] = {}
        for shard, row_pairs in row_pairs_by_shard.items():
            output_rows, shard_rows = np.array(row_pairs).T
            for name, tensor in self._load_shard(shard, pooled_only).items():
                if name not in outputs:
                    outputs[name] = tensor.new_empty(len(keys), *tensor.shape[1:])
                outputs[name].numpy()[output_rows] = tensor.numpy()[shard_rows]
        return outputs

    def _load_shard(self, shard: str, pooled_only: bool = False) -> dict[str, Tensor]:
        with suppress(SafetensorError, FileNotFoundError, KeyError):
            with safe_open(self._store.fetch_shard(shard), "pt") as file:
                names = [POOLED_KEY] if pooled_only else file.keys()
                tensors = {name: file.get_tensor(name) for name in names}
                unverified_names = [name for name in names if (shard, name) not in self._verified_tensors]
                is_valid = all(_compute_checksum(tensors[name]) == file.metadata()[name] for name in unverified_names)
            if is_valid:
                self._verified_tensors.update((shard, name) for name in unverified_names)
                return tensors
        previous_keys = list(self._locations)
        self._damaged_shards.add(shard)
        self.refresh()
        raise DamagedShardError([key for key in previous_keys if key not in self])

    def _index_shard(self, shard: str, keys: list[str]) -> None:
        self._keys_by_shard[shard] = keys
        self._locations.update((key, (shard, row)) for row, key in enumerate(keys))

    def _reset_index(self) -> None:
        self._keys_by_shard = {}
        self._locations = {}


def _compute_checksum(tensor: Tensor) -> str:
    return str(zlib.crc32(tensor.contiguous().numpy().data))
