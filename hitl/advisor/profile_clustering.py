"""Derives profiles from many people's ratings, by K-means."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from connectors.formats.ratings import RatingTable, write_ratings
from hitl.advisor.profiles import is_control_question
from hitl.core.errors import HitlError
from hitl.schemas.advisor import ProfileClustering
from training.common.types import FloatArray

MAX_SEARCHED_CLUSTER_COUNT = 40


def fit_profiles(
    tables: Sequence[RatingTable], output_path: Path, cluster_count: int | None, seed: int
) -> ProfileClustering:
    """Writes the cluster centers by descending cluster size. With no `cluster_count`, K maximizes the silhouette."""
    attribute_names, ratings = _merge_tables(tables)
    person_count = len(ratings)
    max_count = min(len(np.unique(ratings, axis=0)), person_count - 1)
    required_count = cluster_count or 2
    if not 2 <= required_count <= max_count:
        raise HitlError(
            f"K must be at least 2, and at most {max_count} for these {person_count} people, got {required_count}."
        )
    counts = sorted({*range(2, min(max_count, MAX_SEARCHED_CLUSTER_COUNT) + 1), required_count})
    models = {count: KMeans(count, n_init=10, random_state=seed).fit(ratings) for count in counts}
    silhouettes = {count: float(silhouette_score(ratings, model.labels_)) for count, model in models.items()}
    best_model = models[cluster_count or max(silhouettes, key=silhouettes.__getitem__)]
    sizes = np.bincount(best_model.labels_)
    order = np.argsort(-sizes, kind="stable")
    profile_names = [f"profile-{number}" for number in range(1, len(order) + 1)]
    centers = best_model.cluster_centers_[order].T.round(3)
    write_ratings(output_path, RatingTable(attribute_names, profile_names, centers))
    return ProfileClustering(str(output_path), person_count, sizes[order].tolist(), silhouettes)


def _merge_tables(tables: Sequence[RatingTable]) -> tuple[list[str], FloatArray]:
    """Returns attribute names, and ratings of shape (people, attributes) with missing ones imputed by the mean."""
    all_names = dict.fromkeys(name for table in tables for name in table.attribute_names)
    attribute_names = [name for name in all_names if not is_control_question(name)]
    if not attribute_names:
        raise HitlError("At least one file with attribute ratings is required.")
    people = [dict(zip(table.attribute_names, column, strict=True)) for table in tables for column in table.values.T]
    ratings = np.array([[person.get(name, np.nan) for name in attribute_names] for person in people])
    return attribute_names, np.where(np.isnan(ratings), np.nanmean(ratings, axis=0), ratings)
