"""An exported model: a directory that `scan`, `redact` and `serve` can use. It holds no image, image path or label."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NotRequired, Self, TypedDict

from pydantic import TypeAdapter, ValidationError

from connectors.errors import describe_validation_error
from connectors.io.files import write_atomically
from hitl.config import Settings, StoreSettings
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.core.paths import WorkspacePaths
from hitl.core.plugins import is_file_reference
from hitl.inference.model_spec import ModelSpec, StoredModelSpec
from hitl.inference.prompt_set import serialize_prompt_set
from hitl.inference.training_metadata import TrainingMetadata
from hitl.reporting.status import get_status
from hitl.schemas.audit import AuditAction
from hitl.schemas.results import ExportResult
from hitl.storage.database import Database
from hitl.storage.repositories.audit import record_export
from hitl.storage.repositories.models import get_active_model
from hitl.storage.repositories.training_data import count_pool_images_by_label_origin
from hitl.storage.tables import ActiveModel, ModelVersion
from hitl.taxonomy import load_taxonomy, serialize_taxonomy

MANIFEST_FILE_NAME = "model.json"
MODEL_FILE_NAME = "model.safetensors"
ENCODER_FILE_NAME = "encoder.safetensors"


class _StoredManifest(TypedDict):
    attributes: list[str]
    method: StoredModelSpec
    recognizers: NotRequired[list[str]]


@dataclass(frozen=True)
class BundleManifest:
    """`recognizers` names the plug-ins that provide the head's entity types."""

    attributes: list[str]
    spec: ModelSpec
    recognizers: tuple[str, ...] = ()

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Raises `HitlError` unless the manifest is valid, and names no code or file outside the bundle."""
        try:
            stored = TypeAdapter(_StoredManifest).validate_json(path.read_bytes())
        except ValidationError as error:
            raise HitlError(f"{path} is not an exported model's: {describe_validation_error(error)}.") from None
        spec = ModelSpec.from_stored(stored["method"])
        manifest = cls(stored["attributes"], spec, tuple(stored.get("recognizers", ())))
        names_code = spec.is_external or spec.fingerprint or manifest.list_file_references()
        if names_code or spec.finetuned_weights_file not in (None, ENCODER_FILE_NAME):
            raise HitlError(f"{path} names code or other files to load, which no exported model does.")
        return manifest

    def to_json(self) -> bytes:
        stored: dict[str, Any] = {"attributes": self.attributes, "method": self.spec.to_stored()}
        if self.recognizers:
            stored["recognizers"] = self.recognizers
        return TypeAdapter(dict[str, Any]).dump_json(stored, indent=1)

    def list_file_references(self) -> list[str]:
        """Returns the plug-ins that are named as FILE.py:NAME."""
        references = [self.spec.recipe, self.spec.encoder_component or "", *self.recognizers]
        return list(filter(is_file_reference, references))


def write_bundle(context: WorkspaceContext, output_directory: Path) -> ExportResult:
    """Exports the active model, extended to the current taxonomy, into a new or empty directory or an older bundle."""
    from hitl.inference.classifier_factory import extend_to_taxonomy, load_classifier
    from hitl.inference.entity_search import list_required_recognizers
    from hitl.inference.model_file import write_model_file

    _check_output_directory(output_directory)
    model = _get_exportable_model(context)
    spec = ModelSpec.from_stored(model.spec)
    classifier = extend_to_taxonomy(context, load_classifier(context, model))
    manifest = BundleManifest(
        classifier.attributes,
        replace(spec, finetuned_weights_file=ENCODER_FILE_NAME) if spec.finetuned_weights_file else spec,
        list_required_recognizers(classifier.extractor.entity_search, classifier.extractor.entity_columns),
    )
    if file_references := manifest.list_file_references():
        raise HitlError(
            f"An exported model can name installed plug-ins only, not {', '.join(file_references)}. "
            "Install each as a package with an entry point, and use that name."
        )
    metadata = replace(
        TrainingMetadata.create_empty(len(classifier.outputs)),
        calibration=classifier.training_metadata.calibration,
        fixed_thresholds=classifier.training_metadata.compute_thresholds(context.settings.model.recall_target),
    )
    record_export(context.database, AuditAction.EXPORT_MODEL, output_directory)
    write_model_file(output_directory / MODEL_FILE_NAME, classifier.head, classifier.localization_head, metadata)
    if spec.finetuned_weights_file:
        weights_path = context.paths.models_directory / spec.finetuned_weights_file
        shutil.copyfile(weights_path, output_directory / ENCODER_FILE_NAME)
    write_atomically(WorkspacePaths(output_directory).taxonomy_file, serialize_taxonomy(context.taxonomy).encode())
    write_atomically(output_directory / "README.md", _render_model_card(context, model).encode())
    write_atomically(output_directory / MANIFEST_FILE_NAME, manifest.to_json())
    return ExportResult("model", str(output_directory), len(classifier.attributes))


def is_bundle(directory: Path) -> bool:
    return (directory / MANIFEST_FILE_NAME).is_file()


def create_bundle_context(paths: WorkspacePaths, bundle_directory: Path | None) -> WorkspaceContext:
    """Creates a workspace in the empty directory `paths.root`, with the bundle's model or none.

    Its database and feature cache are in that directory, regardless of the environment's `store` settings.
    """
    if bundle_directory and not is_bundle(bundle_directory):
        raise HitlError(f"{bundle_directory} is no exported model. `hitl export --format model` makes one.")
    paths.settings_file.touch()
    settings = Settings.from_file(paths.settings_file).model_copy(update={"store": StoreSettings()})
    taxonomy = load_taxonomy(WorkspacePaths(bundle_directory).taxonomy_file if bundle_directory else "gdpr24")
    context = WorkspaceContext(paths, settings, taxonomy, Database(paths.database_file))
    context.database.migrate()
    if not bundle_directory:
        return context
    manifest = BundleManifest.from_file(bundle_directory / MANIFEST_FILE_NAME)
    _install_bundle(context, bundle_directory, manifest)
    return replace(context, settings=_add_recognizers(settings, manifest.recognizers))


def _check_output_directory(directory: Path) -> None:
    if not directory.exists() or is_bundle(directory):
        return
    if not directory.is_dir() or any(directory.iterdir()):
        raise HitlError(f"{directory} holds something else. Name a new directory for the model.")


def _get_exportable_model(context: WorkspaceContext) -> ModelVersion:
    with context.database.read_transaction() as session:
        model = get_active_model(session)
    if not model:
        raise HitlError("There is no model yet. Run `hitl train` first.")
    if ModelSpec.from_stored(model.spec).is_external:
        raise HitlError("The active model was adopted, and hitl holds no copy of its weights to export.")
    return model


def _add_recognizers(settings: Settings, references: tuple[str, ...]) -> Settings:
    components = settings.components.model_copy(update={"recognizers": references + settings.components.recognizers})
    return settings.model_copy(update={"components": components})


def _install_bundle(context: WorkspaceContext, bundle_directory: Path, manifest: BundleManifest) -> None:
    models_directory = context.paths.models_directory
    models_directory.mkdir()
    for file_name in filter(None, (MODEL_FILE_NAME, manifest.spec.finetuned_weights_file)):
        (models_directory / file_name).symlink_to((bundle_directory / file_name).resolve(strict=True))
    model = ModelVersion(
        file_name=MODEL_FILE_NAME,
        attributes=manifest.attributes,
        spec=manifest.spec.to_stored(),
        prompt_set=serialize_prompt_set(context.taxonomy),
        label_revision_id=0,
        image_count=0,
        promoted=True,
        promotion_reason="exported",
        test_metrics={"map": None},
    )
    with context.database.write_transaction() as session:
        session.add(model)
        session.flush()
        encoder = manifest.spec.encoder_setting
        session.add(ActiveModel(model_id=model.id, label_revision_id=0, prompt_set=model.prompt_set, encoder=encoder))


def _render_model_card(context: WorkspaceContext, model: ModelVersion) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined  # deferred: every command imports this module

    with context.database.read_transaction() as session:
        image_count_by_origin = count_pool_images_by_label_origin(session)
    environment = Environment(loader=PackageLoader(__package__), undefined=StrictUndefined)
    return environment.get_template("model_card.md").render(
        model=model,
        spec=ModelSpec.from_stored(model.spec),
        status=get_status(context),
        image_count_by_origin=image_count_by_origin,
    )
