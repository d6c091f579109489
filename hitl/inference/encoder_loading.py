"""Constructs the encoder of a model spec, once for each process."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from hitl.context import WorkspaceContext
from hitl.core.plugins import make_absolute_reference
from hitl.inference.components import ENCODERS
from hitl.inference.model_spec import DEFAULT_ENCODER_COMPONENT, ModelSpec, get_encoder_cache_directory
from training.common.hardware import select_device
from training.encoders.base import ImageEncoder
from training.encoders.external import ExternalModelEncoder


@dataclass(frozen=True)
class EncoderConfig:
    """Hashable, picklable parameters for constructing an image encoder.

    Attributes:
        model_name: A hub name, a directory, a CNN backbone's name, or an external model's FILE.py:FUNCTION.
        component: The `ENCODERS` reference that loads it, unless it is a CNN or an external model.
        input_size: A CNN's input size in pixels.
        fingerprint: An external model's fingerprint.
        content_hash: A local encoder's, so that it is loaded again when its files change.
    """

    model_name: str
    component: str
    input_size: int | None
    finetuned_weights_path: Path | None
    fingerprint: str | None
    device: str
    precision: str
    content_hash: str | None

    @classmethod
    def from_spec(cls, context: WorkspaceContext, spec: ModelSpec) -> Self:
        weights_file = spec.finetuned_weights_file
        return cls(
            model_name=spec.encoder,
            component=make_absolute_reference(spec.encoder_component or DEFAULT_ENCODER_COMPONENT, context.paths.root),
            input_size=spec.input_size,
            finetuned_weights_path=context.paths.models_directory / weights_file if weights_file else None,
            fingerprint=spec.fingerprint,
            device=context.settings.model.device,
            precision=context.settings.model.precision,
            content_hash=spec.compute_encoder_hash(),
        )


@lru_cache(maxsize=2)
def load_encoder(config: EncoderConfig) -> ImageEncoder:
    device = select_device(config.device)
    if config.fingerprint:
        return ExternalModelEncoder(config.model_name, config.fingerprint, device)
    if config.input_size:
        from training.encoders.cnn import CnnEncoder  # torchvision takes as long to import as torch

        return CnnEncoder(config.model_name, config.input_size, device, config.finetuned_weights_path)
    cache_directory = get_encoder_cache_directory()
    return ENCODERS.load(
        config.component, config.model_name, device, cache_directory, config.finetuned_weights_path, config.precision
    )
