"""The registries of encoders, text recognizers and region detectors."""

from functools import cache

from hitl.core.errors import HitlError
from hitl.core.plugins import PluginRegistry
from hitl.inference.model_spec import DEFAULT_ENCODER_COMPONENT
from training.detectors.base import RegionDetector
from training.encoders.base import ImageEncoder
from training.ocr.engine import OcrEngine
from training.recognizers.base import EntityRecognizer

ENCODERS = PluginRegistry[ImageEncoder](
    "hitl.encoders", ImageEncoder, {DEFAULT_ENCODER_COMPONENT: "training.encoders.siglip:SiglipEncoder"}
)
RECOGNIZERS = PluginRegistry[EntityRecognizer](
    "hitl.recognizers", EntityRecognizer, {"patterns": "training.recognizers.patterns:PatternRecognizer"}
)
DETECTORS = PluginRegistry[RegionDetector](
    "hitl.detectors", RegionDetector, {"owlvit": "training.detectors.owlvit:OwlVitDetector"}
)


def load_recognizers(references: tuple[str, ...]) -> tuple[EntityRecognizer, ...]:
    """Returns the built-in recognizers, then the plug-ins that `references` names."""
    return tuple(map(load_recognizer, dict.fromkeys([*RECOGNIZERS.built_ins, *references])))


@cache
def load_recognizer(reference: str) -> EntityRecognizer:
    recognizer = RECOGNIZERS.load(reference)
    entity_types = recognizer.entity_types
    # The store separates entity types by spaces.
    if isinstance(entity_types, str) or any(str(name).split() != [name] for name in entity_types):
        raise HitlError(f"{reference}: entity_types must be a tuple of names without spaces, got {entity_types!r}.")
    return recognizer


@cache
def load_ocr_engine() -> OcrEngine:
    """Returns the process's engine, so that its models are loaded once."""
    return OcrEngine()
