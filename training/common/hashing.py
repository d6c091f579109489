"""Deterministic pseudo-random values derived from keys.

Data splits, folds, samples and cache keys depend on these outputs, so none of them may change.
"""

import hashlib
import zlib


def hash_to_uniform(key: str) -> float:
    """Returns a uniform value in the open interval (0, 1), with 48 bits of resolution."""
    return (_hash_to_integer(key, byte_count=6) + 0.5) / 256**6


def hash_to_coarse_uniform(key: str) -> float:
    """Returns a uniform value in [0, 1), with 8 bits of resolution."""
    return _hash_to_integer(key, byte_count=1) / 256


def hex_hash_to_uniform(hex_hash: str) -> float:
    """Returns a uniform value in [0, 1) from the first 32 bits of an existing hexadecimal hash."""
    return int(hex_hash[:8], 16) / 16**8


def hash_to_bucket(key: str, bucket_count: int) -> int:
    return _hash_to_integer(key, byte_count=4) % bucket_count


def hash_to_uint32(key: str) -> int:
    return zlib.crc32(key.encode())


def hash_strings(*strings: str) -> str:
    """Returns 24 hexadecimal digits, for use in cache keys and file names."""
    return hashlib.sha256("\0".join(strings).encode()).hexdigest()[:24]


def _hash_to_integer(key: str, byte_count: int) -> int:
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:byte_count])
