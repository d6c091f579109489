"""Receipts with keyed hashes of erased images and raters. They are files, so that they outlive the database."""

import hmac
import json
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from connectors.io.files import write_atomically
from hitl.core.paths import get_shared_cache_directory
from hitl.schemas.results import DataCopy
from hitl.storage.tables import utc_now


@dataclass(frozen=True)
class ErasureLedger:
    """`text in ledger` tells whether that hash, path or rater tag was erased."""

    directory: Path

    def __contains__(self, text: object) -> bool:
        return bool(self._keyed_hashes) and self.compute_hmac(str(text)) in self._keyed_hashes

    @property
    def mirror_directory(self) -> Path:
        """Holds the hashes without their key, for a restore after the workspace is lost."""
        return get_shared_cache_directory() / "erased" / self.compute_hmac("mirror")[:24]

    def ensure_key(self) -> bytes:
        """Returns the HMAC key, which is created on first use."""
        return self._key

    def compute_hmac(self, text: str) -> str:
        return hmac.new(self._key, text.encode(errors="replace"), "sha256").hexdigest()

    def write_receipt(self, keyed_hashes: Collection[str], copies: list[DataCopy]) -> Path:
        """Records an erasure, and returns the receipt's path."""
        timestamp = utc_now()
        file_name = f"{timestamp:%Y%m%d-%H%M%S-%f}.json"
        receipt: dict[str, object] = {"at": timestamp.isoformat(), "hashes": sorted(keyed_hashes)}
        write_atomically(self.mirror_directory / file_name, json.dumps(receipt).encode())
        receipt["copies"] = [serialize_copy(copy) for copy in copies]
        write_atomically(self.directory / file_name, json.dumps(receipt, indent=1).encode())
        return self.directory / file_name

    def import_receipts(self, source_directory: Path) -> None:
        for path in source_directory.glob("*.json"):
            if not (self.directory / path.name).exists():
                write_atomically(self.directory / path.name, path.read_bytes())

    @cached_property
    def _key(self) -> bytes:
        path = self.directory / "key"
        if not path.exists():
            write_atomically(path, secrets.token_bytes(32))
        return path.read_bytes()

    @cached_property
    def _keyed_hashes(self) -> set[str]:
        receipts = (json.loads(path.read_text()) for path in self.directory.glob("*.json"))
        return {keyed_hash for receipt in receipts for keyed_hash in receipt["hashes"]}


def serialize_copy(copy: DataCopy) -> dict[str, str]:
    return {"at": copy.at, "kind": copy.kind, "path": copy.path}


def deserialize_copy(fields: dict[str, str]) -> DataCopy:
    return DataCopy(at=fields["at"], kind=fields["kind"], path=fields["path"])
