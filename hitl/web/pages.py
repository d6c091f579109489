"""The dashboard's pages, and the fragments that they fetch later because those need a model."""

from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from hitl.advisor.uploads import create_preview, scan_upload
from hitl.core.errors import HitlError
from hitl.services.dashboard import DashboardService
from hitl.services.profiles import ProfileService
from hitl.web.api import IdParameter, TextParameter
from hitl.web.inference_api import validate_profile
from hitl.web.rendering import render_page
from hitl.web.uploads import LIMITS_DESCRIPTION, UploadedImage

MAX_COMPARED_IMAGES = 6
SNAPSHOT_TIMEOUT_SECONDS = 0.15  # after which a page shows the previous snapshot


def build_image_url(image_id: int, max_side: int = 360, attribute: str | None = None, model: int | None = None) -> str:
    options = {"side": max_side, "attribute": attribute, "model": model}
    query = urlencode({name: value for name, value in options.items() if value})
    return f"/api/images/{image_id}/picture?{query}"


def create_page_router(dashboard: DashboardService, label_studio_url: str | None) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    context = dashboard.context
    taxonomy = context.taxonomy

    def render(request: Request, template: str, status_code: int = 200, /, **values: Any) -> Response:
        return render_page(
            template,
            status_code,
            taxonomy=taxonomy,
            image_url=build_image_url,
            title=context.paths.root.name,
            csrf_token=request.state.csrf_token,
            current_path=request.url.path,
            label_studio_url=label_studio_url,
            is_interactive=True,
            **values,
        )

    def render_with_snapshot(request: Request, template: str, /, **values: Any) -> Response:
        snapshot, is_current = dashboard.snapshots.get_snapshot(SNAPSHOT_TIMEOUT_SECONDS)
        if not snapshot:
            return render(request, "waiting.html")
        return render(request, template, snapshot=snapshot, is_current=is_current, **values)

    @router.get("/")
    def show_overview(request: Request) -> Response:
        return render_with_snapshot(request, "overview.html", state=dashboard.get_pipeline_status())

    @router.get("/attributes/{name:path}")
    def show_attribute(request: Request, name: str) -> Response:
        attribute = taxonomy.find(name)
        if not attribute:
            message = f"Unknown attribute '{name}'.{taxonomy.suggest_name(name)}"
            return render(request, "missing.html", 404, message=message)
        is_pinned = attribute.id in dashboard.get_pipeline_status().pinned
        return render_with_snapshot(request, "attribute.html", attribute=attribute, pinned=is_pinned)

    @router.get("/images/{number}")
    def show_image(request: Request, number: int, attribute: str = "") -> Response:
        try:
            details = dashboard.get_image_details(number)
        except HitlError as error:
            return render(request, "missing.html", 404, message=error)
        return render(request, "image.html", image=details, saliency_attribute=attribute)

    @router.get("/search")
    def show_search(request: Request, words: TextParameter = "", like: int = 0) -> Response:
        return render_with_snapshot(request, "search.html", words=words, like=like)

    @router.get("/team")
    def show_team(request: Request) -> Response:
        return render_with_snapshot(request, "team.html", settings=context.settings)

    @router.get("/advisor")
    def show_advisor(request: Request, profile: str = "default") -> Response:
        profiles = ProfileService(context)
        return render(
            request,
            "advisor.html",
            profiles=profiles.list_references(),
            selected_profile=profile,
            questions=profiles.create_questions(),
            limits=LIMITS_DESCRIPTION,
        )

    @router.get("/parts/comparison")
    def show_comparison(request: Request, attribute: str, first: IdParameter, second: IdParameter) -> Response:
        details = dashboard.get_recent_snapshot().details.get(taxonomy[attribute].id)
        galleries = details.galleries.values() if details else []
        distinct_ids = dict.fromkeys(example.image for gallery in galleries for example in gallery.examples[:3])
        example_ids = list(distinct_ids)[:MAX_COMPARED_IMAGES]
        evaluations = dashboard.compare_models(attribute, [first, second], example_ids)
        return render(
            request, "comparison.html", attribute=taxonomy[attribute], examples=example_ids, evaluations=evaluations
        )

    @router.get("/parts/results")
    def show_results(request: Request, words: TextParameter = "", like: int = 0) -> Response:
        return render(request, "results.html", results=dashboard.search_pool(like or words))

    @router.post("/parts/results")
    def show_results_for_upload(request: Request, upload: UploadedImage) -> Response:
        return render(request, "results.html", results=dashboard.search_pool(upload))

    @router.post("/parts/advice")
    def show_advice(request: Request, upload: UploadedImage, profile: str = "default") -> Response:
        scan = dashboard.run_inference(scan_upload, upload, validate_profile(context, profile))
        preview, size = dashboard.run_inference(create_preview, upload)
        attributes = dashboard.get_recent_snapshot().status.attributes
        recalls = {name: attribute.recall for name, attribute in attributes.items()}
        return render(request, "advice.html", scan=scan, preview=preview, size=size, recalls=recalls)

    return router
