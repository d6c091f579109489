"""The protocols that a plug-in implements, and the types that it exchanges. See docs/extending.md."""

from importlib import import_module
from typing import TYPE_CHECKING

from connectors.formats.base import Dataset, DatasetFormat, LabeledImage
from hitl.algorithms.query_strategies.base import PoolState, QueryResult, QueryStrategy
from training.common.entities import DetectedEntity, TextLine
from training.detectors.base import Detection, DetectionQuery, RegionDetector
from training.recognizers.base import EntityRecognizer

if TYPE_CHECKING:
    from hitl.modeling.recipes.base import HeadFit, Recipe, RecipeOptions
    from training.encoders.base import BaseImageEncoder, ImageEncoder, TextEncoder, VisionBackbone

__all__ = [
    "BaseImageEncoder",
    "Dataset",
    "DatasetFormat",
    "DetectedEntity",
    "Detection",
    "DetectionQuery",
    "EntityRecognizer",
    "HeadFit",
    "ImageEncoder",
    "LabeledImage",
    "PoolState",
    "QueryResult",
    "QueryStrategy",
    "Recipe",
    "RecipeOptions",
    "RegionDetector",
    "TextEncoder",
    "TextLine",
    "VisionBackbone",
]


def __getattr__(name: str) -> object:
    """Imports the types that need torch on first use, so that a strategy or a recognizer loads without it."""
    if name not in __all__:
        raise AttributeError(name)
    is_recipe_type = name in ("HeadFit", "Recipe", "RecipeOptions")
    module_name = "hitl.modeling.recipes.base" if is_recipe_type else "training.encoders.base"
    return getattr(import_module(module_name), name)
