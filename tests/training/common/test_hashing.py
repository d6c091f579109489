"""Existing splits, folds and cache keys depend on these exact values."""

from training.common import hashing


def test_hash_functions_return_released_values():
    assert hashing.hash_to_uniform("key") == 0.1735974055427736
    assert hashing.hash_to_coarse_uniform("key") == 44 / 256
    assert hashing.hash_to_bucket("key", 1000) == 179
    assert hashing.hash_to_uint32("key") == 2324736937
    assert hashing.hash_strings("a", "b") == "59b271ae1bbcb1d31d419298"
    assert hashing.hex_hash_to_uniform("40000000ff") == 0.25
