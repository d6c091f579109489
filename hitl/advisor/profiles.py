"""Loads privacy profiles: ratings of each attribute's sensitivity, from 1 to 5."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from connectors.formats.ratings import RatingTable, read_ratings
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.core.names import normalize_name
from hitl.core.paths import WorkspacePaths
from hitl.taxonomy import Taxonomy, load_built_in
from hitl.taxonomy.mapping import is_built_in_name, match_categories
from training.common.types import FloatArray
from training.evaluation.risk import MIN_RISK

DEFAULT_PROFILE = "default"
FALLBACK_RATING = 3.0  # of an attribute that the default profile does not rate

_DEFAULT_PROFILE_FILE = Path(__file__).with_name("default_profile.csv")
_SAFE_ATTRIBUTE_IDS = ("safe", "a0_safe")


@dataclass(frozen=True)
class ProfileSet:
    """`ratings` has shape (names, attribute_ids)."""

    names: list[str]
    attribute_ids: list[str]
    ratings: FloatArray

    def select_ratings(self, attribute_ids: list[str]) -> FloatArray:
        """Returns ratings of shape (profiles, attribute_ids)."""
        ratings_by_id = dict(zip(self.attribute_ids, self.ratings.T, strict=True))
        fallback = np.full(len(self.names), FALLBACK_RATING)
        return np.stack([ratings_by_id.get(attribute_id, fallback) for attribute_id in attribute_ids], axis=1)

    def get_rating(self, attribute_id: str) -> float:
        """Returns the first profile's rating."""
        return float(self.select_ratings([attribute_id])[0, 0])


def load_profiles(context: WorkspaceContext, reference: str | Path) -> ProfileSet:
    """`reference` is a stored profile's name or a file, with an optional :COLUMN. Missing ratings are the default's."""
    path, column_name = resolve_profile(context.paths, str(reference))
    table = read_ratings(path)
    for name in table.attribute_names:
        if not (is_control_question(name) or context.taxonomy.find(name) or is_built_in_name(name)):
            raise HitlError(f"{path} rates the unknown attribute '{name}'.{context.taxonomy.suggest_name(name)}")
    # The built-in attributes are rated too, because a file's metadata counts under any taxonomy.
    taxonomies = (load_built_in("vispr68"), load_built_in("gdpr24"), context.taxonomy)
    attribute_ids = [attribute_id for taxonomy in taxonomies for attribute_id in taxonomy.ids]
    provided = np.hstack([map_ratings(table, taxonomy) for taxonomy in taxonomies])
    defaults = np.hstack([map_ratings(_read_default_profile(), taxonomy) for taxonomy in taxonomies])
    ratings = np.where(np.isnan(provided), np.nan_to_num(defaults, nan=FALLBACK_RATING), provided)
    ratings[:, np.isin(attribute_ids, _SAFE_ATTRIBUTE_IDS)] = MIN_RISK
    if column_name is None:
        return ProfileSet(table.column_names, attribute_ids, ratings)
    normalized_names = [normalize_name(name) for name in table.column_names]
    if normalize_name(column_name) not in normalized_names:
        raise HitlError(f"{path} has no profile '{column_name}'. Its first is '{table.column_names[0]}'.")
    row = normalized_names.index(normalize_name(column_name))
    return ProfileSet([column_name], attribute_ids, ratings[[row]])


def load_single_profile(context: WorkspaceContext, reference: str | Path) -> ProfileSet:
    profiles = load_profiles(context, reference)
    if len(profiles.names) > 1:
        example = f"{reference}:{profiles.names[0]}"
        raise HitlError(f"{reference} contains {len(profiles.names)} profiles. Select one, such as {example}.")
    return profiles


def map_ratings(table: RatingTable, taxonomy: Taxonomy) -> FloatArray:
    """Returns ratings of shape (table columns, attributes).

    An attribute takes the first that exists of: its direct rating, its parts' maximum, its whole's rating, NaN.
    """
    ratings = np.full((len(table.column_names), len(taxonomy.attributes)), np.nan)
    for index, matches in enumerate(match_categories(table.attribute_names, taxonomy).values()):
        for names in (matches.direct_names, matches.part_names, matches.whole_names):
            rows = [row for row, name in enumerate(table.attribute_names) if name in names]
            if rows:
                is_unrated = np.isnan(ratings[:, index])
                ratings[is_unrated, index] = np.fmax.reduce(table.values[rows])[is_unrated]
    return ratings


def list_stored_profiles(paths: WorkspacePaths) -> dict[str, Path]:
    """Returns files by profile name, starting with the default profile."""
    files = {path.stem: path for path in sorted(paths.profiles_directory.glob("*.csv"))}
    return {DEFAULT_PROFILE: _DEFAULT_PROFILE_FILE} | files


def get_profile_path(paths: WorkspacePaths, name: str) -> Path:
    """Validates `name`, and returns the file that stores it."""
    if not re.fullmatch(r"\w[\w-]{0,63}", name) or name.lower() == DEFAULT_PROFILE:
        raise HitlError(
            f"A profile name must be 1 to 64 letters, digits, - or _, other than '{DEFAULT_PROFILE}', got '{name}'."
        )
    return paths.profiles_directory / f"{name.lower()}.csv"


def resolve_profile(paths: WorkspacePaths, reference: str) -> tuple[Path, str | None]:
    """Returns the file that `reference` names, and its :COLUMN suffix, if any."""
    path_by_name = {normalize_name(name): path for name, path in list_stored_profiles(paths).items()}
    prefix, _, suffix = reference.rpartition(":")
    for name, column_name in ((reference, None), (prefix, suffix)):
        path = path_by_name.get(normalize_name(name), Path(name).expanduser())
        if path.is_file():
            return path, column_name
    raise HitlError(f"There is no profile or file '{reference}'. `hitl profiles` lists the stored ones.")


def is_control_question(name: str) -> bool:
    """Matches names such as control_fruit and VISPR's a105_control_snack."""
    return "control" in normalize_name(name).split("_")[:2]


@cache
def _read_default_profile() -> RatingTable:
    return read_ratings(_DEFAULT_PROFILE_FILE)
