"""Model operations that are not stages of a round. Functions that need torch import it, and run in the worker."""

import logging

from hitl.context import WorkspaceContext
from hitl.core.errors import USER_FACING_ERRORS, HitlError
from hitl.inference.evaluation import deserialize_metrics
from hitl.inference.model_spec import ModelSpec, RecipeName, create_default_spec, create_finetune_spec
from hitl.modeling.missing_images import append_missing_count, has_enough_files, has_recovered_images
from hitl.schemas.enums import UpgradeStage
from hitl.schemas.results import EvaluationMetrics, TrainingResult
from hitl.storage.database import Session
from hitl.storage.repositories.labels import count_revisions_since
from hitl.storage.repositories.models import get_active_model, get_latest_upgrade
from hitl.storage.repositories.rows import list_rows
from hitl.storage.tables import ActiveModel, EncoderUpgrade, ModelVersion

logger = logging.getLogger(__name__)


def find_due_upgrade(session: Session, context: WorkspaceContext, has_gpu: bool) -> ModelSpec | None:
    """Returns the spec of the unfinished upgrade, of a changed encoder setting, or of a due fine-tuning."""
    latest_upgrade = get_latest_upgrade(session)
    if latest_upgrade and latest_upgrade.stage != UpgradeStage.DONE:
        return ModelSpec.from_stored(latest_upgrade.spec)
    model = get_active_model(session)
    if model is None or ModelSpec.from_stored(model.spec).is_external:
        return None
    if is_encoder_change_due(session, context):
        return create_default_spec(context)
    settings = context.settings.finetune
    is_finetuning_enabled = settings.when == "always" or (settings.when == "gpu" and has_gpu)
    if not is_finetuning_enabled:
        return None
    changed_count, _ = count_revisions_since(session, latest_upgrade.label_revision_id if latest_upgrade else 0)
    has_enough_new_labels = changed_count >= settings.after_images
    is_due = has_enough_new_labels or _should_repeat_upgrade(session, context, latest_upgrade, RecipeName.FINETUNE)
    return create_finetune_spec(context) if is_due and has_enough_files(session, model) else None


def is_encoder_change_due(session: Session, context: WorkspaceContext) -> bool:
    """Whether the configured encoder is untried, or was rejected while images were missing that are available now."""
    state = session.get(ActiveModel, 1)
    if state is None:
        return False
    if state.encoder != create_default_spec(context).encoder_setting:
        return True
    return _should_repeat_upgrade(session, context, find_encoder_upgrade(session, context), RecipeName.PATCH)


def find_encoder_upgrade(session: Session, context: WorkspaceContext) -> EncoderUpgrade | None:
    """Returns the latest upgrade with the default recipe, if it was for the configured encoder."""
    for upgrade in reversed(list_rows(session, EncoderUpgrade)):
        spec = ModelSpec.from_stored(upgrade.spec)
        if spec.is_default_recipe:
            return upgrade if spec.encoder_setting == create_default_spec(context).encoder_setting else None
    return None


def has_gpu(context: WorkspaceContext) -> bool:
    from training.common.hardware import select_device

    return select_device(context.settings.model.device).type == "cuda"


def create_spec(
    context: WorkspaceContext, recipe: str, backbone: str | None, input_size: int | None, seed: int | None
) -> ModelSpec:
    """Returns the spec for the options of `hitl train`. `recipe` is a built-in name or a plug-in's reference."""
    from hitl.modeling.recipes.base import RecipeOptions
    from hitl.modeling.recipes.registry import create_recipe_spec

    return create_recipe_spec(context, recipe, RecipeOptions(backbone, input_size, seed or 0))


def run_upgrade_step(context: WorkspaceContext, spec: ModelSpec) -> TrainingResult | None:
    """Runs one step of the upgrade to `spec`. Returns None until the last step."""
    from hitl.modeling.encoder_upgrade import advance_upgrade, begin_upgrade

    begin_upgrade(context, spec)
    if advance_upgrade(context):
        return None
    with context.database.read_transaction() as session:
        upgrade = get_latest_upgrade(session)
        assert upgrade
        if upgrade.error:
            raise HitlError(f"The new encoder was given up: {upgrade.error}")
        model = session.get_one(ModelVersion, upgrade.model_id)
    return _report_new_model(context, model)


def retrain_model(context: WorkspaceContext, seed: int | None) -> TrainingResult:
    from hitl.inference.feature_store import FeatureStore
    from hitl.modeling import training

    if model := training.retrain_model(context, seed):
        return _report_new_model(context, model)
    with context.database.read_transaction() as session:
        active_model = get_active_model(session)
    assert active_model
    missing_count = FeatureStore.open_active(context).count_missing_images()
    reason = append_missing_count("no new labels since the last fit", missing_count)
    return _report_existing_model(context, active_model, reason, is_promoted=False)


def adopt_model(context: WorkspaceContext, source: str) -> TrainingResult:
    from hitl.modeling.external_model import adopt_external_model

    return _report_new_model(context, adopt_external_model(context, source))


def activate_model(context: WorkspaceContext, model_id: int) -> TrainingResult:
    """Activates a stored model once its encoder has encoded every image. An error changes nothing."""
    from hitl.inference.classifier_factory import load_classifier

    model = get_model(context, model_id)
    store = load_classifier(context, model).feature_store
    store.encoder.check_loadable()
    store.extract_and_cache(store.find_uncached_image_ids())
    with context.database.write_transaction() as session:
        state = session.get_one(ActiveModel, 1)
        state.model_id = model.id
        state.prompt_set = model.prompt_set  # if it is outdated, the next round fits a new head on this encoder
    return _report_existing_model(context, model, "chosen by hand", is_promoted=True)


def evaluate_model(context: WorkspaceContext, model: ModelVersion) -> EvaluationMetrics:
    """Returns the model's metrics on the current test labels."""
    from hitl.inference.classifier_factory import load_classifier
    from hitl.modeling.promotion import compute_test_metrics

    return compute_test_metrics(context, load_classifier(context, model))


def get_model(context: WorkspaceContext, model_id: int) -> ModelVersion:
    """Raises `HitlError` if the model does not exist or is retired."""
    with context.database.read_transaction() as session:
        model = session.get(ModelVersion, model_id)
    if not model:
        raise HitlError(f"There is no model {model_id}. `hitl models` lists them.")
    if model.retired:
        raise HitlError(f"Model {model_id} is retired: it was trained on an image that has been erased.")
    return model


def _should_repeat_upgrade(
    session: Session, context: WorkspaceContext, upgrade: EncoderUpgrade | None, recipe: RecipeName
) -> bool:
    """Whether `upgrade` has this recipe, and its rejected candidate lacked images that are available now."""
    if upgrade is None or upgrade.model_id is None or ModelSpec.from_stored(upgrade.spec).recipe != recipe:
        return False
    model = session.get_one(ModelVersion, upgrade.model_id)
    return not model.promoted and has_recovered_images(session, context, model)


def _report_new_model(context: WorkspaceContext, model: ModelVersion) -> TrainingResult:
    _update_predictions_and_analysis(context)
    metrics = deserialize_metrics(model.test_metrics)
    return TrainingResult(model.id, model.promoted, model.promotion_reason, model.image_count, metrics.map, metrics)


def _report_existing_model(
    context: WorkspaceContext, model: ModelVersion, reason: str, *, is_promoted: bool
) -> TrainingResult:
    _update_predictions_and_analysis(context)
    metrics = evaluate_model(context, model)
    return TrainingResult(model.id, is_promoted, reason, model.image_count, metrics.map, metrics)


def _update_predictions_and_analysis(context: WorkspaceContext) -> None:
    from hitl.diagnostics.inspector import run_error_analysis
    from hitl.inference.scoring import update_predictions

    try:
        update_predictions(context)
        run_error_analysis(context)
    except USER_FACING_ERRORS as error:  # the active model is already stored, so the command has succeeded
        logger.warning("Scores and verdicts are not up to date: %s", error)
