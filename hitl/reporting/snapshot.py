"""Computes all of the dashboard's expensive statistics at once."""

from collections import Counter
from datetime import timedelta
from statistics import median

from connectors.labelstudio.forms import Form
from hitl.context import WorkspaceContext
from hitl.diagnostics.findings import create_error_analyzer
from hitl.diagnostics.responses import load_responses
from hitl.diagnostics.saliency_ratings import group_ratings_by_attribute
from hitl.inference.evaluation import EvaluationSet
from hitl.raters.statistics import list_rater_statuses
from hitl.reporting.curves import compute_curves
from hitl.reporting.status import build_status, list_models
from hitl.schemas.dashboard import (
    AttributeDetails,
    Gallery,
    GalleryKind,
    PendingReview,
    ScoredImage,
    Snapshot,
    TeamStatistics,
)
from hitl.schemas.enums import Split
from hitl.storage.database import Session
from hitl.storage.repositories import reporting
from hitl.storage.repositories.models import get_active_model
from hitl.storage.repositories.predictions import PredictionMatrix, load_annotated_pool, load_annotated_predictions
from hitl.storage.tables import utc_now

GALLERY_SIZE = 12
MAX_REVIEW_COUNT = 24
HISTORY_HOURS = 24


def get_snapshot_signature(session: Session) -> object:
    """Returns a value that changes whenever a snapshot would."""
    return reporting.get_state_signature(session), utc_now().hour


def take_snapshot(context: WorkspaceContext) -> Snapshot:
    taken_at = utc_now()
    with context.database.read_transaction() as session:
        pool = load_annotated_pool(session)
        return Snapshot(
            taken_at=taken_at,
            status=build_status(session, context, pool),
            models=list_models(context),
            details=_build_attribute_details(session, context, pool),
            team=_build_team_statistics(session, context),
        )


def _build_attribute_details(
    session: Session, context: WorkspaceContext, pool: PredictionMatrix | None
) -> dict[str, AttributeDetails]:
    model = get_active_model(session)
    if not (pool and model):
        return {}
    test_set = EvaluationSet.from_predictions(session, load_annotated_predictions(session, model, Split.TEST))
    image_ids, analyzer = create_error_analyzer(session, context, pool)
    ratings = group_ratings_by_attribute(load_responses(session, [Form.RATING]))
    details = {}
    for column, name in enumerate(model.attributes):
        mislocalized_ids = reporting.list_mislocalized_image_ids(session, name)
        mislocalized_ids += [
            rating.task.image_id for rating in reversed(ratings[name]) if rating.annotation.coverage == 0
        ]
        ids_by_kind = {
            GalleryKind.FALSE_NEGATIVES: [image_ids[row] for row in analyzer.find_false_negatives(column)],
            GalleryKind.FALSE_POSITIVES: [image_ids[row] for row in analyzer.find_false_positives(column)],
            GalleryKind.MISLOCALIZED_MAPS: mislocalized_ids,
        }
        galleries = {kind.value: _build_gallery(pool, column, ids) for kind, ids in ids_by_kind.items()}
        details[name] = AttributeDetails(compute_curves(test_set, column), galleries)
    return details


def _build_gallery(pool: PredictionMatrix, column: int, image_ids: list[int]) -> Gallery:
    pool_ids = [image_id for image_id in dict.fromkeys(image_ids) if image_id in pool.row_by_image_id]
    examples = [
        ScoredImage(image_id, float(pool.scores[pool.row_by_image_id[image_id], column]))
        for image_id in pool_ids[:GALLERY_SIZE]
    ]
    return Gallery(len(pool_ids), examples)


def _build_team_statistics(session: Session, context: WorkspaceContext) -> TeamStatistics:
    now = utc_now()
    hour = timedelta(hours=1)
    annotation_times = reporting.list_annotation_times(session, since=now - HISTORY_HOURS * hour)
    counts_by_age = Counter(max(0, (now - submitted_at) // hour) for submitted_at, _ in annotation_times)
    durations = [seconds for _, seconds in annotation_times if seconds is not None]
    reviews = reporting.list_open_reviews(session, MAX_REVIEW_COUNT)
    return TeamStatistics(
        raters=list_rater_statuses(session, context.settings.budget),
        by_hour=[counts_by_age[age_hours] for age_hours in reversed(range(HISTORY_HOURS))],
        median_seconds=median(durations) if durations else None,
        oldest=reporting.get_oldest_open_task_times(session),
        reviews=[PendingReview(task.image_id, task.attributes, task.reason) for task in reviews],
    )
