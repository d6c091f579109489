"""How a model is made, apart from its labels. Importing this module loads no torch."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NotRequired, Self, TypedDict

from hitl.config import FinetuneSettings
from hitl.context import WorkspaceContext
from hitl.core.names import normalize_name
from hitl.core.paths import get_shared_cache_directory
from hitl.core.plugins import is_file_reference
from training.common.hub import get_revision, is_local_model

DEFAULT_ENCODER_COMPONENT = "siglip"


class RecipeName(StrEnum):
    """The built-in recipes."""

    PATCH = "patch"
    FINETUNE = "finetune"
    SVM = "svm"
    CNN = "cnn"
    EXTERNAL = "own"


class StoredModelSpec(TypedDict):
    """The format of a `ModelSpec` in the database and in an exported model."""

    recipe: str
    encoder: str
    seed: NotRequired[int]
    side: NotRequired[int | None]
    tuned: NotRequired[str | None]
    tuning: NotRequired[dict[str, Any] | None]
    fingerprint: NotRequired[str | None]
    content_hash: NotRequired[str | None]
    encoder_component: NotRequired[str]


@dataclass(frozen=True)
class ModelSpec:
    """A recipe and the encoder that it runs on.

    Attributes:
        recipe: A `RecipeName`, or the reference of a plug-in.
        encoder: A hub name or directory; for a CNN, its backbone; for an external model, FILE.py:FUNCTION.
        input_size: A CNN's input size in pixels. None for other encoders.
        finetuned_weights_file: The fine-tuned encoder's file in the models directory.
        finetune_settings: The `[finetune]` settings that produce that file, by key.
        fingerprint: Identifies an external model's weights and preprocessing.
        encoder_content_hash: Identifies a local encoder's files at the time of training.
        encoder_component: The plug-in that loads `encoder`, or None for the built-in one.
    """

    recipe: str
    encoder: str
    seed: int = 0
    input_size: int | None = None
    finetuned_weights_file: str | None = None
    finetune_settings: dict[str, Any] | None = None
    fingerprint: str | None = None
    encoder_content_hash: str | None = None
    encoder_component: str | None = None

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            recipe=stored["recipe"],
            encoder=stored["encoder"],
            seed=stored.get("seed", 0),
            input_size=stored.get("side"),
            finetuned_weights_file=stored.get("tuned"),
            finetune_settings=stored.get("tuning"),
            fingerprint=stored.get("fingerprint"),
            encoder_content_hash=stored.get("content_hash"),
            encoder_component=stored.get("encoder_component"),
        )

    def to_stored(self) -> dict[str, Any]:
        stored = StoredModelSpec(
            recipe=str(self.recipe),
            encoder=self.encoder,
            seed=self.seed,
            side=self.input_size,
            tuned=self.finetuned_weights_file,
            tuning=self.finetune_settings,
            fingerprint=self.fingerprint,
            content_hash=self.encoder_content_hash,
        )
        if self.encoder_component:
            stored["encoder_component"] = self.encoder_component
        return dict(stored)

    @property
    def is_default_recipe(self) -> bool:
        return self.recipe == RecipeName.PATCH

    @property
    def is_external(self) -> bool:
        """Whether the model was adopted with `hitl adopt`."""
        return self.recipe == RecipeName.EXTERNAL

    @property
    def is_cnn(self) -> bool:
        return self.input_size is not None

    @property
    def uses_encoder_component(self) -> bool:
        """Whether the encoder is loaded through `components.encoder`. Only such models use entities."""
        return not (self.is_cnn or self.is_external)

    @property
    def encoder_setting(self) -> str:
        """`model.encoder` and any `components.encoder` as one value, which `ActiveModel.encoder` stores."""
        return f"{self.encoder} ({self.encoder_component})" if self.encoder_component else self.encoder

    def with_finetuning(self, settings: FinetuneSettings) -> Self:
        """Returns a copy whose encoder is fine-tuned into a new weights file."""
        return replace(
            self,
            finetuned_weights_file=f"encoder-{secrets.token_hex(8)}.safetensors",
            finetune_settings=settings.model_dump(exclude={"when", "after_images"}),
        )

    def compute_encoder_hash(self) -> str | None:
        """Returns the current content hash of a local encoder directory, or None for any other encoder."""
        if self.uses_encoder_component and is_local_model(self.encoder):
            return get_revision(self.encoder, get_encoder_cache_directory())
        return None

    def has_encoder_changed(self) -> bool:
        if self.encoder_content_hash is None:
            return False
        return self.compute_encoder_hash() not in (None, self.encoder_content_hash)

    def has_same_encoder(self, other: Self) -> bool:
        return (
            self.encoder == other.encoder
            and self.encoder_component == other.encoder_component
            and self.input_size == other.input_size
            and self.finetuned_weights_file == other.finetuned_weights_file
            and self.fingerprint == other.fingerprint
        )


def create_default_spec(context: WorkspaceContext, seed: int | None = None) -> ModelSpec:
    """Returns the patch recipe on the configured encoder."""
    spec = ModelSpec(RecipeName.PATCH, context.settings.model.encoder, seed or 0)
    component = context.settings.components.encoder
    if normalize_name(component) == DEFAULT_ENCODER_COMPONENT:
        return spec
    return replace(spec, encoder_component=make_relative_reference(component, context.paths.root))


def create_finetune_spec(context: WorkspaceContext, seed: int | None = None) -> ModelSpec:
    spec = replace(create_default_spec(context, seed), recipe=RecipeName.FINETUNE)
    return spec.with_finetuning(context.settings.finetune)


def get_refit_spec(context: WorkspaceContext, spec: ModelSpec) -> ModelSpec:
    """Returns the spec with which a model is retrained: its own or, for a CNN, the default one."""
    return create_default_spec(context) if spec.is_cnn else spec


def make_relative_reference(reference: str, workspace_directory: Path) -> str:
    """Returns a plug-in's reference as it is stored: relative if its file is in the workspace, which can be moved."""
    file_name, _, name = reference.rpartition(":")
    if is_file_reference(reference) and Path(file_name).is_relative_to(workspace_directory):
        return f"{Path(file_name).relative_to(workspace_directory)}:{name}"
    return reference


def get_encoder_cache_directory() -> Path:
    return get_shared_cache_directory() / "text"
