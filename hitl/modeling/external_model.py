"""Adopts a model that was trained outside hitl."""

from pathlib import Path

from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.inference.feature_store import FeatureStore
from hitl.inference.model_spec import ModelSpec, RecipeName
from hitl.modeling.training import refit_model
from hitl.storage.tables import ModelVersion
from training.encoders.external import ExternalModel


def adopt_external_model(context: WorkspaceContext, source: str) -> ModelVersion:
    """Scores every image with the model, and activates it. `source` is FILE.py:FUNCTION, with an absolute path."""
    if not Path(source.rpartition(":")[0]).is_file():
        raise HitlError(f"There is no {source}. Name a Python file and a function in it, as model.py:load.")
    model = ExternalModel.load(source)
    if not any(map(context.taxonomy.find, model.attributes)):
        example = model.attributes[0]
        raise HitlError(f"None of the model's attributes is in the taxonomy, such as '{example}'. Add them to it.")
    spec = ModelSpec(RecipeName.EXTERNAL, source, fingerprint=model.fingerprint)
    store = FeatureStore.open(context, spec)
    store.extract_and_cache(store.find_uncached_image_ids())
    return refit_model(context, spec)
