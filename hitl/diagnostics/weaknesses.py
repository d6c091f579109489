"""Builds the tables of `Workspace.weaknesses`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from hitl.context import WorkspaceContext
from hitl.diagnostics import annotation_stats, saliency_ratings
from hitl.diagnostics.findings import PoolFindings
from hitl.diagnostics.responses import RaterResponse, load_responses
from hitl.labels.votes import LabelKey
from hitl.schemas.diagnostics import RatingDistribution, WeaknessReport
from hitl.storage.database import Session
from hitl.storage.repositories.error_analysis import load_imported_labels_with_tasks
from hitl.storage.repositories.labels import load_boxes
from hitl.storage.repositories.predictions import PredictionMatrix
from saliency.coverage import CATEGORY_BY_RATING


def build_weakness_report(session: Session, context: WorkspaceContext, pool: PredictionMatrix | None) -> WeaknessReport:
    """Without a `pool`, which needs a model, the report has no verdicts, causes or computed ratings."""
    boxes = load_boxes(session)
    responses = load_responses(session)
    report = WeaknessReport()
    _add_annotation_stats(report, responses, load_imported_labels_with_tasks(session))
    if agreement := saliency_ratings.compute_rating_agreement(responses, boxes):
        report.rating_agreement.append(agreement)
    for attribute_id, ratings in saliency_ratings.group_ratings_by_attribute(responses).items():
        report.wrong_predictions.append(saliency_ratings.summarize_wrong_predictions(attribute_id, ratings))
        report.ratings.extend(
            _count_ratings(attribute_id, "raters", (rating.annotation.coverage for rating in ratings))
        )
    if pool:
        findings = PoolFindings(session, context, pool, responses)
        report.verdicts.extend(findings.list_verdicts())
        report.causes.extend(findings.iter_causes(boxes))
        for attribute_id, records in findings.records_by_attribute.items():
            report.ratings.extend(_count_ratings(attribute_id, "boxes", (record.coverage for record in records)))
    return report


def _add_annotation_stats(
    report: WeaknessReport, responses: Sequence[RaterResponse], imported_labels: Mapping[LabelKey, bool]
) -> None:
    for question, vote_counts in annotation_stats.count_votes(responses).items():
        if alpha := annotation_stats.compute_alpha(question, vote_counts):
            report.alphas.append(alpha)
        report.kappas.extend(annotation_stats.iter_kappas(question, vote_counts))
        report.count_changes.extend(annotation_stats.iter_count_changes(question, vote_counts, imported_labels))
        report.co_occurrences.extend(annotation_stats.iter_co_occurrences(question, vote_counts, imported_labels))
    report.identifiers.extend(annotation_stats.count_identifiers(responses))


def _count_ratings(attribute_id: str, source: str, ratings: Iterable[int | None]) -> Iterator[RatingDistribution]:
    """Yields one row, or none if all `ratings` are None."""
    known_ratings = [rating for rating in ratings if rating is not None]
    if known_ratings:
        counts = np.bincount(known_ratings, minlength=len(CATEGORY_BY_RATING))
        yield RatingDistribution(attribute_id, source, counts.tolist())
