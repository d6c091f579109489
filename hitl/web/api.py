"""The dashboard's JSON API. Each route calls one service. Parameter names are part of the API."""

from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, Body, Query, Response

from hitl.core.errors import HitlError, translate_errors
from hitl.pipeline.state import set_paused, set_pinned
from hitl.reporting.status import list_models
from hitl.schemas.dashboard import AttributeDetails, ImageDetails, ModelEvaluation, ScoredImage, TeamStatistics
from hitl.schemas.results import (
    AttributeStatus,
    ErasureResult,
    Invitation,
    LoopStatus,
    ModelInfo,
    RoundStatus,
    Status,
    TrainingResult,
)
from hitl.services.dashboard import DEFAULT_RESULT_COUNT, DashboardService
from hitl.services.models import activate_model
from hitl.services.profiles import ProfileService
from hitl.services.raters import RaterService
from hitl.services.rounds import run_round
from hitl.web.inference_api import create_inference_router
from hitl.web.uploads import OPENAPI_BODY, UploadedImage

BoolField = Annotated[bool, Body(embed=True)]
NameField = Annotated[str, Body(embed=True, max_length=200)]
CountParameter = Annotated[int, Query(ge=1, le=500)]
IdParameter = Annotated[int, Query(ge=1, lt=2**31)]
TextParameter = Annotated[str, Query(max_length=300)]


def create_api_router(dashboard: DashboardService) -> APIRouter:
    router = APIRouter(prefix="/api")
    router.include_router(create_inference_router(dashboard.context, dashboard.run_inference))
    _add_pipeline_routes(router, dashboard)
    _add_image_routes(router, dashboard)
    _add_team_routes(router, dashboard)
    return router


def _add_pipeline_routes(router: APIRouter, dashboard: DashboardService) -> None:
    context = dashboard.context

    @router.get("/status")
    def get_status() -> Status:
        return dashboard.get_recent_snapshot().status

    @router.get("/loop")
    def get_pipeline_status() -> LoopStatus:
        return dashboard.get_pipeline_status()

    @router.post("/loop")
    def pause_pipeline(paused: BoolField) -> None:
        set_paused(context, paused)

    @router.post("/rounds")
    def create_round() -> RoundStatus:
        """Responds when the round is done."""
        with translate_errors():
            return run_round(context)

    @router.get("/models")
    def get_models() -> list[ModelInfo]:
        return list_models(context)

    @router.post("/models/current")
    def set_active_model(model: Annotated[int, Body(embed=True, ge=1, lt=2**31)]) -> TrainingResult:
        with translate_errors():
            return activate_model(context, model)

    @router.get("/attribute")
    def get_attribute(name: str) -> dict[str, AttributeStatus | AttributeDetails | None]:
        attribute_id = context.taxonomy[name].id
        snapshot = dashboard.get_recent_snapshot()
        return {"status": snapshot.status.attributes[attribute_id], "detail": snapshot.details.get(attribute_id)}

    @router.post("/pins")
    def pin_attribute(attribute: NameField, pinned: BoolField) -> None:
        set_pinned(context, attribute, pinned)

    @router.get("/comparison")
    def compare_models(attribute: str, first: IdParameter, second: IdParameter) -> list[ModelEvaluation]:
        return dashboard.compare_models(attribute, [first, second])


def _add_image_routes(router: APIRouter, dashboard: DashboardService) -> None:
    @router.get("/images/{number}")
    def get_image(number: int) -> ImageDetails:
        return dashboard.get_image_details(number)

    @router.get("/images/{number}/picture", response_class=Response)
    def get_image_file(
        number: int,
        background_tasks: BackgroundTasks,
        side: Annotated[int, Query(ge=16, le=2048)] = 1200,
        attribute: str | None = None,
        model: Annotated[int | None, Query(ge=1, lt=2**31)] = None,
    ) -> Response:
        """Returns a JPEG, under the attribute's saliency map if one is named."""
        jpeg = dashboard.render_image(number, side, attribute, model)
        background_tasks.add_task(dashboard.record_display, number)
        return Response(jpeg, media_type="image/jpeg")

    @router.post("/images/{number}/labels")
    def correct_label(number: int, attribute: NameField, present: BoolField) -> None:
        dashboard.correct_label(number, attribute, present)

    @router.delete("/images/{number}")
    def erase_image(number: int) -> ErasureResult:
        with translate_errors():
            return dashboard.erase_image(number)

    @router.get("/search")
    def search_pool(
        words: TextParameter = "", like: int = 0, count: CountParameter = DEFAULT_RESULT_COUNT
    ) -> list[ScoredImage]:
        """Searches by text, or by similarity to the stored image `like`."""
        if not (words.strip() or like):
            raise HitlError("Provide `words`, or an image's number as `like`.")
        return dashboard.search_pool(like or words, count)

    @router.post("/search", openapi_extra=OPENAPI_BODY)
    def search_pool_by_upload(upload: UploadedImage, count: CountParameter = DEFAULT_RESULT_COUNT) -> list[ScoredImage]:
        return dashboard.search_pool(upload, count)

    @router.post("/tasks")
    def create_tasks(
        images: Annotated[list[int], Body()], attributes: Annotated[list[str], Body(default_factory=list)]
    ) -> dict[str, int]:
        """Creates quick checks for these pool images' unknown labels."""
        return {"sent": dashboard.create_quick_checks(images, attributes)}


def _add_team_routes(router: APIRouter, dashboard: DashboardService) -> None:
    raters = RaterService(dashboard.context)
    profiles = ProfileService(dashboard.context)

    @router.get("/team")
    def get_team_statistics() -> TeamStatistics:
        return dashboard.get_recent_snapshot().team

    @router.post("/raters/invite")
    def invite_rater(name: NameField, cleared: BoolField = False) -> Invitation:
        return raters.invite(name, cleared=cleared)

    @router.post("/raters/ban")
    def ban_rater(name: NameField) -> None:
        raters.ban(name)

    @router.post("/raters/restore")
    def restore_rater(name: NameField) -> None:
        raters.restore(name)

    @router.post("/profiles")
    def save_profile(name: NameField, ratings: Annotated[dict[str, float], Body()]) -> dict[str, bool]:
        profiles.save(name, ratings)
        return {"passed_controls": profiles.passes_controls(ratings)}
