"""`Workspace.profiles`. Methods import torch and scikit-learn when called, to keep them out of light commands."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from connectors.formats.ratings import RatingTable, read_ratings, write_ratings
from hitl.advisor import questionnaire
from hitl.advisor.profiles import (
    DEFAULT_PROFILE,
    get_profile_path,
    is_control_question,
    list_stored_profiles,
    load_single_profile,
    resolve_profile,
)
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError, translate_errors
from hitl.schemas.advisor import FilterMetrics, PreferenceStudy, ProfileClustering, RiskMetrics

if TYPE_CHECKING:
    from hitl.advisor.evaluation import RiskEvaluator


class ProfileService:
    """Creates privacy profiles, and evaluates the risk that is predicted for them."""

    def __init__(self, context: WorkspaceContext) -> None:
        self._context = context

    @translate_errors()
    def names(self) -> list[str]:
        return list(list_stored_profiles(self._context.paths))

    @translate_errors()
    def list_references(self) -> list[str]:
        """Like `names`, but with NAME:COLUMN for each profile of a file that contains several."""
        references = []
        for name, path in list_stored_profiles(self._context.paths).items():
            column_names = read_ratings(path).column_names
            references += [f"{name}:{column}" if len(column_names) > 1 else name for column in column_names]
        return references

    @translate_errors()
    def show(self, profile: str | Path = DEFAULT_PROFILE) -> dict[str, float]:
        """Returns the profile's rating of each attribute in the taxonomy."""
        loaded_profile = load_single_profile(self._context, profile)
        return {attribute_id: loaded_profile.get_rating(attribute_id) for attribute_id in self._context.taxonomy.ids}

    @translate_errors()
    def save(self, name: str, ratings: Mapping[str, float]) -> Path:
        """Stores a profile and returns its file. An omitted attribute keeps its default rating."""
        row_names = [key if is_control_question(key) else self._context.taxonomy[key].id for key in ratings]
        if not ratings:
            raise HitlError("ratings must not be empty.")
        for key, rating in ratings.items():
            if not 1 <= rating <= 5:
                raise HitlError(f"A rating must be from 1 to 5, got {rating} for '{key}'.")
        path = get_profile_path(self._context.paths, name)
        write_ratings(path, RatingTable(row_names, [name], np.array([list(ratings.values())], float).T))
        return path

    @translate_errors()
    def ask(self, name: str, answer: Callable[[str], float]) -> bool:
        """Calls `answer` with each question, stores the ratings, and returns `passes_controls` for them."""
        get_profile_path(self._context.paths, name)  # rejects an invalid name before the first question
        ratings = {key: answer(question) for key, question in self.create_questions().items()}
        self.save(name, dict(sorted(ratings.items())))
        return self.passes_controls(ratings)

    @translate_errors()
    def create_questions(self) -> dict[str, str]:
        """Returns the attributes' questions and the control questions by id, in random order."""
        return questionnaire.create_questions(self._context)

    def passes_controls(self, ratings: Mapping[str, float]) -> bool:
        """Whether the control questions have a lower mean rating than the attributes."""
        return questionnaire.passes_controls(ratings)

    @translate_errors()
    def fit(
        self, *sources: str | Path, count: int | None = None, name: str = "fitted", seed: int = 0
    ) -> ProfileClustering:
        """Stores the K-means centers of people's ratings, largest first. By default, K maximizes the silhouette."""
        from hitl.advisor.profile_clustering import fit_profiles

        output_path = get_profile_path(self._context.paths, name)
        tables = [read_ratings(resolve_profile(self._context.paths, str(source))[0]) for source in sources]
        return fit_profiles(tables, output_path, count, seed)

    @translate_errors()
    def evaluate(self, profiles: str | Path = DEFAULT_PROFILE) -> list[RiskMetrics]:
        """Returns the L1 error and MAP of both risk methods, overall and by quartile of the profiles."""
        return list(self._create_evaluator().evaluate_profiles(profiles))

    @translate_errors()
    def filter(self, threshold: float, profile: str | Path = DEFAULT_PROFILE) -> FilterMetrics:
        """Returns the false negative and false positive rates of `scan --fail-above THRESHOLD`."""
        return self._create_evaluator().evaluate_filter(profile, threshold)

    @translate_errors()
    def study(self, stated: str | Path, from_images: str | Path) -> PreferenceStudy:
        """Compares people's stated preferences with their judgments of images, and with the model's risk."""
        from hitl.advisor.preference_study import evaluate_preference_study
        from hitl.inference.classifier_factory import load_active_classifier

        classifier = load_active_classifier(self._context)
        return evaluate_preference_study(self._context, classifier, Path(stated), Path(from_images))

    def _create_evaluator(self) -> RiskEvaluator:
        from hitl.advisor.evaluation import RiskEvaluator
        from hitl.inference.classifier_factory import load_active_classifier

        return RiskEvaluator(self._context, load_active_classifier(self._context))
