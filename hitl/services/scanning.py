"""Runs the model on image files, and stores nothing about them.

Each function validates its arguments before it imports torch, so that an invalid one fails at once.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from hitl.config import SaliencyMethod
from hitl.context import WorkspaceContext
from hitl.core.names import parse_choice
from hitl.core.paths import PathLike
from hitl.schemas.advisor import RedactionStyle, RiskMethod
from hitl.schemas.results import ImageError, RedactionResult, SaliencyResult, ScanResult
from hitl.services.input_paths import assign_output_names, list_image_files


def scan_images(
    context: WorkspaceContext, paths: Sequence[PathLike], profile: PathLike, risk_method: str
) -> Iterator[ScanResult | ImageError]:
    files = list_image_files(paths)
    method = parse_choice("risk method", risk_method, RiskMethod)
    from hitl.advisor.scanner import Scanner

    return Scanner(context, profile, method).scan_images(files)


def redact_images(
    context: WorkspaceContext,
    paths: Sequence[PathLike],
    output_directory: PathLike,
    profile: PathLike,
    attribute_names: Sequence[str],
    style: str,
) -> Iterator[RedactionResult | ImageError]:
    directory = Path(output_directory).expanduser().resolve()
    redaction_style = parse_choice("style", style, RedactionStyle)
    output_names = assign_output_names(paths, directory)
    from hitl.advisor.redactor import Redactor
    from hitl.advisor.scanner import Scanner

    return Redactor(Scanner(context, profile), attribute_names, redaction_style).write_copies(output_names, directory)


def explain_images(
    context: WorkspaceContext,
    paths: Sequence[PathLike],
    output_directory: PathLike,
    attribute_name: str | None,
    method: str | None,
) -> list[SaliencyResult | ImageError]:
    files = list_image_files(paths)
    attribute_id = context.taxonomy[attribute_name].id if attribute_name else None
    saliency_method = parse_choice("method", method or context.settings.saliency.method, get_args(SaliencyMethod))
    from hitl.inference.saliency_export import export_saliency_maps

    return list(export_saliency_maps(context, files, Path(output_directory).resolve(), attribute_id, saliency_method))
