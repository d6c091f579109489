"""Groups near-duplicates: the same image resized, recompressed or brightened.

The perceptual hash selects candidates, and the detail signature verifies them.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from hitl.algorithms.detail_signature import DetailSignature, verify_match
from hitl.algorithms.perceptual_hash import HASH_SIZE_BYTES

type SignatureLoader = Callable[[list[int]], Sequence[bytes | None]]

MAX_HASH_DISTANCE = 40  # differing bits, of 256
MAX_UNVERIFIED_HASH_DISTANCE = 8
MAX_CANDIDATES = 512  # per image, ranked in bulk
MAX_VERIFIED_CANDIDATES = 4  # per image, compared region by region
MAX_CACHED_SIGNATURES = 16_384


class _SignatureCache:
    """Decoded signatures by index, cleared when it exceeds `MAX_CACHED_SIGNATURES`."""

    def __init__(self, load_signatures: SignatureLoader) -> None:
        self._load_signatures = load_signatures
        self._signatures: dict[int, DetailSignature | None] = {}

    def get_signatures(self, indices: list[int]) -> list[DetailSignature | None]:
        if len(self._signatures) > MAX_CACHED_SIGNATURES:
            self._signatures.clear()
        if missing_indices := [index for index in indices if index not in self._signatures]:
            for index, content in zip(missing_indices, self._load_signatures(missing_indices), strict=True):
                self._signatures[index] = None if content is None else DetailSignature.from_bytes(content)
        return [self._signatures[index] for index in indices]


def assign_groups(stored_hashes: bytes, new_hashes: bytes, load_signatures: SignatureLoader) -> list[int | None]:
    """Returns, for each new image, the index of the representative that it joins, or None if it starts a group.

    Only representatives are candidates, so groups cannot chain. Indices count over stored, then new images.

    Args:
        stored_hashes: Concatenated perceptual hashes of the existing groups' representatives.
        new_hashes: Concatenated perceptual hashes of the new images.
        load_signatures: Returns the detail signature at each index, or None where it is unavailable.
    """
    # Shape (4, image count), so that each comparison reads contiguous memory.
    hash_words = np.frombuffer(stored_hashes + new_hashes, np.uint64).reshape(-1, 4).T.copy()
    image_count = hash_words.shape[1]
    is_representative = np.ones(image_count, bool)
    cache = _SignatureCache(load_signatures)
    assignments: list[int | None] = []
    for index in range(len(stored_hashes) // HASH_SIZE_BYTES, image_count):
        candidate_indices, hash_distances = _find_candidates(hash_words, is_representative, index)
        representative_index = None
        if candidate_indices:
            signature, *candidates = cache.get_signatures([index, *candidate_indices])
            match_index = _select_match(signature, candidates, hash_distances)
            if match_index is not None:
                representative_index = candidate_indices[match_index]
                is_representative[index] = False
        assignments.append(representative_index)
    return assignments


def _find_candidates(
    hash_words: NDArray[np.uint64], is_representative: NDArray[np.bool], index: int
) -> tuple[list[int], list[int]]:
    """Returns the indices and hash distances of the nearest representatives before `index`, nearest first."""
    first_word_distances = np.bitwise_count(hash_words[0, :index] ^ hash_words[0, index])
    indices = np.flatnonzero(first_word_distances <= MAX_HASH_DISTANCE // 2)  # prefilter on a quarter of the bits
    indices = indices[is_representative[indices]]
    distances = np.bitwise_count(hash_words[:, indices] ^ hash_words[:, index, None]).sum(axis=0, dtype=np.uint16)
    within_range = np.flatnonzero(distances <= MAX_HASH_DISTANCE)
    nearest = within_range[np.argsort(distances[within_range], kind="stable")[:MAX_CANDIDATES]]
    return indices[nearest].tolist(), distances[nearest].tolist()


def _select_match(
    signature: DetailSignature | None, candidates: Sequence[DetailSignature | None], hash_distances: Sequence[int]
) -> int | None:
    """Returns the index in `candidates` of a near-duplicate, preferring one that coefficients verify."""
    comparable: dict[int, DetailSignature] = {}
    if signature and signature.has_coefficients:
        comparable = {index: other for index, other in enumerate(candidates) if other and other.has_coefficients}
        for index in _rank_candidates(signature, comparable):
            if verify_match(signature, comparable[index]):
                return index
    for index, candidate in enumerate(candidates):
        if index not in comparable and hash_distances[index] <= _get_max_hash_distance(signature, candidate):
            return index
    return None


def _rank_candidates(signature: DetailSignature, candidates: dict[int, DetailSignature]) -> list[int]:
    """Returns the keys of the candidates with the highest cosine similarity, most similar first."""
    if not candidates:
        return []
    coefficients = np.array([candidate.coefficients for candidate in candidates.values()])
    norms = np.array([candidate.norm for candidate in candidates.values()])
    products = np.einsum("ij,j->i", coefficients, signature.coefficients, dtype=np.int32)
    similarities = products / np.maximum(norms * signature.norm, 1)
    keys = list(candidates)
    best_indices = np.argsort(-similarities, kind="stable")[:MAX_VERIFIED_CANDIDATES]
    return [keys[index] for index in best_indices]


def _get_max_hash_distance(first: DetailSignature | None, second: DetailSignature | None) -> int:
    """Returns the limit for a pair whose coefficients cannot be compared."""
    if first is None or second is None or first.is_document or second.is_document:
        return MAX_UNVERIFIED_HASH_DISTANCE
    return MAX_HASH_DISTANCE
