"""The questionnaire for a privacy profile. Harmless control questions detect careless responses."""

import random
from collections.abc import Mapping

import numpy as np

from hitl.advisor.profiles import DEFAULT_PROFILE, load_single_profile
from hitl.context import WorkspaceContext
from training.evaluation.risk import MIN_RISK

CONTROL_QUESTIONS = {
    "control_colour": "Your favourite colour.",
    "control_season": "The season that you like best.",
    "control_fruit": "Whether you prefer apples or pears.",
}


def create_questions(context: WorkspaceContext) -> dict[str, str]:
    """Returns question texts by attribute id or control id, in random order."""
    default_profile = load_single_profile(context, DEFAULT_PROFILE)
    questions = dict(CONTROL_QUESTIONS)
    for attribute in context.taxonomy.attributes:
        if default_profile.get_rating(attribute.id) > MIN_RISK:
            questions[attribute.id] = f"{attribute.name}. {attribute.description}".strip()
    return dict(random.sample(list(questions.items()), len(questions)))


def passes_controls(ratings: Mapping[str, float]) -> bool:
    """Whether the control questions have a lower mean rating than the attributes. True if either is missing."""
    control_ratings = [rating for name, rating in ratings.items() if name in CONTROL_QUESTIONS]
    attribute_ratings = [rating for name, rating in ratings.items() if name not in CONTROL_QUESTIONS]
    if not (control_ratings and attribute_ratings):
        return True
    return bool(np.mean(control_ratings) < np.mean(attribute_ratings))
