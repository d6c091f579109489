"""The weakness report as one HTML file. It is made for sharing, so images and names are opt-in."""

from dataclasses import replace
from pathlib import Path

from connectors.io.files import write_atomically
from connectors.labelstudio.delivery import EMPTY_IMAGE_URL, build_data_url
from hitl.context import WorkspaceContext
from hitl.core.errors import NotFoundError
from hitl.reporting.model_comparison import render_saliency_thumbnail
from hitl.reporting.snapshot import take_snapshot
from hitl.schemas.dashboard import Snapshot
from hitl.schemas.results import ExportResult
from hitl.storage.repositories.audit import record_export
from hitl.web.rendering import render_html

GALLERY_SIZE = 4
THUMBNAIL_SIDE = 360


def write_report(
    context: WorkspaceContext, output_path: Path, include_images: bool, include_names: bool
) -> ExportResult:
    snapshot = take_snapshot(context)
    if not include_names:
        _anonymize(snapshot)
    example_count = GALLERY_SIZE if include_images else 0
    for details in snapshot.details.values():
        for gallery in details.galleries.values():
            del gallery.examples[example_count:]

    def embed_image(image_id: int, attribute: str) -> str:
        try:
            return build_data_url(render_saliency_thumbnail(context, image_id, THUMBNAIL_SIDE, attribute))
        except NotFoundError:
            return EMPTY_IMAGE_URL

    html = render_html(
        "report.html",
        snapshot=snapshot,
        taxonomy=context.taxonomy,
        image_url=embed_image,
        is_interactive=False,
        has_images=include_images,
    )
    action = "report with images" if include_images else "report"
    if include_names:
        action += ", with names"
    record_export(context.database, action, output_path)
    write_atomically(output_path, html.encode(errors="replace"))
    return ExportResult("report", str(output_path), len(context.taxonomy.attributes))


def _anonymize(snapshot: Snapshot) -> None:
    """Removes raters' names and remarks. A remark may identify its author, or a person in the image."""
    causes = snapshot.status.weaknesses.causes
    causes[:] = [cause for cause in causes if cause.kind != "raters say"]
    raters = snapshot.team.raters
    raters[:] = [replace(rater, name=f"Rater {number}") for number, rater in enumerate(raters, 1)]
