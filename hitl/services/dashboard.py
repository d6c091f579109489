"""The dashboard's reads and edits."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from hitl.annotation import corrections
from hitl.context import WorkspaceContext
from hitl.pipeline.state import get_pipeline_status
from hitl.reporting.image_details import get_image_details
from hitl.reporting.model_comparison import evaluate_attribute, render_saliency_thumbnail
from hitl.reporting.search import SearchQuery, search_pool
from hitl.reporting.snapshot_cache import WORKER_TIMEOUT_SECONDS, SnapshotCache
from hitl.reporting.thumbnails import render_thumbnail
from hitl.schemas.dashboard import ImageDetails, ModelEvaluation, ScoredImage, Snapshot
from hitl.schemas.results import ErasureResult, LoopStatus
from hitl.services.governance import erase_data
from hitl.storage.repositories import audit
from scheduler.worker import Worker

AUDIT_ACTOR = "dashboard"
DEFAULT_RESULT_COUNT = 48


class DashboardService:
    """It has its own worker processes, so that it stays usable while the pipeline's worker trains."""

    def __init__(self, context: WorkspaceContext) -> None:
        self.context = context
        self.snapshots = SnapshotCache(context)
        self._inference_worker = Worker()
        self._recorded_displays: set[tuple[int, int]] = set()

    def close(self) -> None:
        self._inference_worker.close()
        self.snapshots.close()

    def run_inference[T](self, function: Callable[..., T], /, *arguments: Any) -> T:
        """Calls `function(context, *arguments)` in the process that holds the model."""
        call = partial(function, self.context, *arguments)
        return self._inference_worker.run(call, timeout_seconds=WORKER_TIMEOUT_SECONDS)

    def get_recent_snapshot(self) -> Snapshot:
        """Returns a current snapshot or, on a workspace that keeps changing, one that is a few seconds old."""
        snapshot, _ = self.snapshots.get_snapshot(timeout_seconds=5)
        if not snapshot:
            snapshot, _ = self.snapshots.get_snapshot(WORKER_TIMEOUT_SECONDS)
        assert snapshot
        return snapshot

    def get_pipeline_status(self) -> LoopStatus:
        with self.context.database.read_transaction() as session:
            return get_pipeline_status(session, self.context)

    def get_image_details(self, image_id: int) -> ImageDetails:
        with self.context.database.read_transaction() as session:
            return get_image_details(session, image_id)

    def render_image(self, image_id: int, max_side: int, attribute: str | None, model_id: int | None) -> bytes:
        """Returns a JPEG, under the saliency map of `attribute` if one is named."""
        if not attribute:
            return render_thumbnail(self.context, image_id, max_side)
        attribute_id = self.context.taxonomy[attribute].id
        return self.run_inference(render_saliency_thumbnail, image_id, max_side, attribute_id, model_id)

    def record_display(self, image_id: int) -> None:
        """Writes at most one audit event per image and hour."""
        key = (image_id, int(time.time() // 3600))
        if key not in self._recorded_displays:
            self._recorded_displays.add(key)
            audit.record_display(self.context.database, AUDIT_ACTOR, [image_id])

    def compare_models(
        self, attribute: str, model_ids: Sequence[int], example_ids: Sequence[int] = ()
    ) -> list[ModelEvaluation]:
        attribute_id = self.context.taxonomy[attribute].id
        return [self.run_inference(evaluate_attribute, model_id, attribute_id, example_ids) for model_id in model_ids]

    def search_pool(self, query: SearchQuery, count: int = DEFAULT_RESULT_COUNT) -> list[ScoredImage]:
        return self.run_inference(search_pool, query, count)

    def correct_label(self, image_id: int, attribute: str, present: bool) -> None:
        with self.context.database.write_transaction() as session:
            corrections.correct_label(session, self.context, image_id, attribute, present)

    def create_quick_checks(self, image_ids: Sequence[int], attributes: Sequence[str]) -> int:
        """Returns the number of new tasks."""
        reason = "picked from a search on the dashboard"
        with self.context.database.write_transaction() as session:
            return corrections.create_quick_checks(session, self.context, image_ids, attributes, reason)

    def erase_image(self, image_id: int) -> ErasureResult:
        try:
            return erase_data(self.context, [self.get_image_details(image_id).hash])
        finally:
            self.snapshots.clear()
