"""The Visual Privacy Advisor's second user study: stated preferences against judgments of images."""

from pathlib import Path

import numpy as np

from connectors.formats.ratings import RatingTable, read_ratings
from hitl.advisor.evaluation import RiskEvaluator, compute_map_by_level
from hitl.advisor.profiles import ProfileSet, map_ratings
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.inference.classifier import Classifier
from hitl.schemas.advisor import AttributeJudgment, JudgeMetrics, PreferenceStudy, RiskMethod
from hitl.schemas.enums import Split
from hitl.storage.repositories.labels import list_labeled_images
from hitl.taxonomy.mapping import match_categories
from training.common.types import FloatArray
from training.evaluation.metrics import compute_nan_mean

_PARTICIPANTS = "people"  # their `JudgeMetrics.judge`


def evaluate_preference_study(
    context: WorkspaceContext, classifier: Classifier, stated_path: Path, visual_path: Path
) -> PreferenceStudy:
    """Both files have a row per attribute and a column per participant, with the participants in the same order."""
    stated_table, visual = _read_study_files(stated_path, visual_path)
    stated = stated_table.values
    risks_by_method = _predict_attribute_risks(context, classifier, stated_table)
    judges = [_evaluate_judge(_PARTICIPANTS, stated, visual)]
    predicted_rows = list(risks_by_method[RiskMethod.AP_PR])
    if predicted_rows:
        judges.append(_evaluate_judge(_PARTICIPANTS, stated[predicted_rows], visual[predicted_rows]))
    for method, risks_by_row in risks_by_method.items():
        if risks_by_row:
            judges.append(_evaluate_judge(method.value, stated[predicted_rows], np.array(list(risks_by_row.values()))))
    judgments = [
        AttributeJudgment(
            attribute=name,
            stated=float(stated[row].mean()),
            from_images=float(visual[row].mean()),
            ap_pr=compute_nan_mean(risks_by_method[RiskMethod.AP_PR].get(row, [])),
            pr_cnn=compute_nan_mean(risks_by_method[RiskMethod.PR_CNN].get(row, [])),
        )
        for row, name in enumerate(stated_table.attribute_names)
    ]
    return PreferenceStudy(judgments, judges)


def _read_study_files(stated_path: Path, visual_path: Path) -> tuple[RatingTable, FloatArray]:
    """Returns the stated preferences, and the visual judgments in the same row order."""
    stated, visual = read_ratings(stated_path), read_ratings(visual_path)
    if sorted(stated.attribute_names) != sorted(visual.attribute_names) or stated.values.shape != visual.values.shape:
        raise HitlError(f"{stated_path} and {visual_path} must have the same attributes and the same people.")
    visual_values = visual.values[[visual.attribute_names.index(name) for name in stated.attribute_names]]
    if np.isnan(stated.values + visual_values).any():
        raise HitlError(f"{stated_path} and {visual_path} must have a rating in every cell.")
    return stated, visual_values


def _predict_attribute_risks(
    context: WorkspaceContext, classifier: Classifier, stated: RatingTable
) -> dict[RiskMethod, dict[int, FloatArray]]:
    """Returns each participant's mean risk over an attribute's test positives, by method and by row of `stated`."""
    risks_by_method: dict[RiskMethod, dict[int, FloatArray]] = {method: {} for method in RiskMethod}
    with context.database.read_transaction() as session:
        if not list_labeled_images(session, Split.TEST):
            return risks_by_method
    evaluator = RiskEvaluator(context, classifier)
    ratings = np.nan_to_num(map_ratings(stated, context.taxonomy))  # an unrated attribute contributes no risk
    profiles = ProfileSet(stated.column_names, context.taxonomy.ids, ratings)
    image_risks = evaluator.predict_risks(profiles.select_ratings(classifier.attributes))
    matches_by_id = match_categories(stated.attribute_names, context.taxonomy)
    for row, name in enumerate(stated.attribute_names):
        matching_ids = [
            attribute_id
            for attribute_id, matches in matches_by_id.items()
            if name in matches.direct_names or name in matches.part_names
        ]
        columns = [attribute_id in matching_ids for attribute_id in classifier.attributes]
        is_positive = (evaluator.test_set.labels[:, columns] == 1).any(1)
        if is_positive.any():
            for method, risks in image_risks.items():
                risks_by_method[method][row] = risks[is_positive].mean(0)
    return risks_by_method


def _evaluate_judge(name: str, stated: FloatArray, judged: FloatArray) -> JudgeMetrics:
    ap_by_level = compute_map_by_level(stated.reshape(-1, 1), judged.reshape(-1, 1), np.ones(stated.size))
    return JudgeMetrics(name, len(stated), float(np.abs(stated - judged).mean()), ap_by_level)
