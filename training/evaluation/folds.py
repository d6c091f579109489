"""Grouped cross-validation folds."""

from collections.abc import Sequence

import numpy as np

from training.common.hashing import hash_to_bucket
from training.common.types import IndexArray

FOLD_COUNT = 3


def split_into_folds(groups: Sequence[str], seed: int) -> list[IndexArray]:
    """Returns the row indices of each non-empty fold. `groups` has each row's group key.

    A group's fold depends only on its key and `seed`. If it changed as groups were added, the out-of-fold scores of two
    models would differ by chance alone.
    """
    fold_indices = np.array([hash_to_bucket(f"{seed} {group}", FOLD_COUNT) for group in groups])
    return [np.flatnonzero(fold_indices == fold) for fold in np.unique(fold_indices)]
