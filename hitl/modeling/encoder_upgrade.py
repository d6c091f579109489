"""Trains a candidate encoder in resumable steps: fine-tune, encode, evaluate, rebuild.

The active model serves until the last step.
"""

import logging
from collections.abc import Callable
from dataclasses import replace

from hitl.context import WorkspaceContext
from hitl.core.errors import USER_FACING_ERRORS, HitlError
from hitl.inference.feature_caches import clear_finetuned_caches
from hitl.inference.feature_store import FeatureStore
from hitl.inference.model_spec import ModelSpec
from hitl.inference.prompt_set import serialize_prompt_set
from hitl.modeling import finetuning
from hitl.modeling.finetuning_files import delete_finetuning_files
from hitl.modeling.head_fitting import fit_classifier
from hitl.modeling.promotion import evaluate_candidate
from hitl.modeling.recipes.registry import build_classifier
from hitl.modeling.training import save_active_model
from hitl.schemas.enums import Split, UpgradeStage
from hitl.storage.repositories.labels import get_latest_revision_id, list_labeled_images
from hitl.storage.repositories.models import get_active_model, get_latest_upgrade
from hitl.storage.tables import ActiveModel, EncoderUpgrade, Image, ModelVersion

IMAGES_PER_STEP = 512
MAX_ATTEMPTS = 3  # consecutive, at one step

logger = logging.getLogger(__name__)


def begin_upgrade(context: WorkspaceContext, spec: ModelSpec) -> None:
    """Cancels an unfinished upgrade, unless it has the same spec, in which case it continues."""
    with context.database.read_transaction() as session:
        label_revision_id = get_latest_revision_id(session)
    if not (spec.is_default_recipe or label_revision_id):
        raise HitlError(f"The recipe {spec.recipe} needs labelled pool images. Add a label file, or label some.")
    if unfinished := _get_unfinished_upgrade(context):
        unfinished_spec = ModelSpec.from_stored(unfinished.spec)
        if replace(unfinished_spec, finetuned_weights_file=None) == replace(spec, finetuned_weights_file=None):
            return
        cancel_upgrade(context, "another was started")
    upgrade = EncoderUpgrade(
        spec=spec.to_stored(),
        prompt_set=serialize_prompt_set(context.taxonomy),
        stage=UpgradeStage.FINETUNE if spec.finetuned_weights_file else UpgradeStage.ENCODE,
        label_revision_id=label_revision_id,
    )
    with context.database.write_transaction() as session:
        session.add(upgrade)


def cancel_upgrade(context: WorkspaceContext, reason: str) -> None:
    """Ends the unfinished upgrade, if there is one. A changed `model.encoder` is tried again later."""
    if upgrade := _get_unfinished_upgrade(context):
        _finish_upgrade(context, upgrade, reason, is_tried=False)


def advance_upgrade(context: WorkspaceContext) -> bool:
    """Runs one bounded step, and returns whether more remain. The upgrade ends after `MAX_ATTEMPTS` failures."""
    upgrade = _get_unfinished_upgrade(context)
    if upgrade is None:
        return False
    if upgrade.prompt_set != serialize_prompt_set(context.taxonomy):
        cancel_upgrade(context, "the taxonomy has changed")
        return False
    if upgrade.failure_count >= MAX_ATTEMPTS:
        cause = "the process was killed, perhaps for lack of memory or at schedule.time_limit_minutes"
        _finish_upgrade(context, upgrade, _describe_failures(upgrade, cause))
    else:
        _attempt_step(context, upgrade)
    return upgrade.stage != UpgradeStage.DONE


def _get_unfinished_upgrade(context: WorkspaceContext) -> EncoderUpgrade | None:
    with context.database.read_transaction() as session:
        upgrade = get_latest_upgrade(session)
    return upgrade if upgrade and upgrade.stage != UpgradeStage.DONE else None


def _attempt_step(context: WorkspaceContext, upgrade: EncoderUpgrade) -> None:
    # Counted in advance, because a killed process cannot record its failure.
    _save_failure_count(context, upgrade, upgrade.failure_count + 1)
    try:
        _STEP_BY_STAGE[upgrade.stage](context, upgrade, ModelSpec.from_stored(upgrade.spec))
    except HitlError as error:  # invalid input, which another attempt would not change
        _finish_upgrade(context, upgrade, str(error))
    except Exception as error:
        cause = str(error) if isinstance(error, USER_FACING_ERRORS) else repr(error)
        if upgrade.failure_count >= MAX_ATTEMPTS:
            _finish_upgrade(context, upgrade, _describe_failures(upgrade, cause))
        else:
            logger.warning("The new encoder failed (attempt %d of %d): %s", upgrade.failure_count, MAX_ATTEMPTS, cause)
    else:
        _save_failure_count(context, upgrade, 0)


def _save_failure_count(context: WorkspaceContext, upgrade: EncoderUpgrade, failure_count: int) -> None:
    """Also saves the step's changes to `upgrade`."""
    upgrade.failure_count = failure_count
    with context.database.write_transaction() as session:
        session.merge(upgrade)


def _describe_failures(upgrade: EncoderUpgrade, cause: str) -> str:
    return f"its {upgrade.stage} stage failed {upgrade.failure_count} times: {cause}"


def _run_finetune_step(context: WorkspaceContext, upgrade: EncoderUpgrade, spec: ModelSpec) -> None:
    if finetuning.run_epoch(context, spec):
        upgrade.stage = UpgradeStage.ENCODE
    upgrade.epoch_count += 1


def _run_encode_step(context: WorkspaceContext, upgrade: EncoderUpgrade, spec: ModelSpec) -> None:
    """Encodes only labeled images. The others are needed only if the candidate is promoted."""
    with context.database.read_transaction() as session:
        labeled_images = [image for split in Split for image in list_labeled_images(session, split)]
    if _encode_next_images(context, spec, labeled_images):
        upgrade.stage = UpgradeStage.EVALUATE


def _run_evaluate_step(context: WorkspaceContext, upgrade: EncoderUpgrade, spec: ModelSpec) -> None:
    with context.database.read_transaction() as session:
        label_revision_id = get_latest_revision_id(session)
        images = list_labeled_images(session, Split.POOL)
    classifier = build_classifier(context, spec)
    images = classifier.feature_store.ensure_cached(images)
    finetuning_image_ids = finetuning.read_finetuning_image_ids(context.paths, spec)
    candidate = fit_classifier(context, classifier, spec, images, finetuning_image_ids)
    model = evaluate_candidate(context, candidate, spec, label_revision_id)
    with context.database.write_transaction() as session:
        session.add(model)
        session.flush()
        upgrade.model_id = model.id
        upgrade.stage = UpgradeStage.REBUILD
        session.merge(upgrade)


def _run_rebuild_step(context: WorkspaceContext, upgrade: EncoderUpgrade, spec: ModelSpec) -> None:
    """Activates a promoted candidate once it has encoded every image."""
    with context.database.read_transaction() as session:
        candidate = session.get_one(ModelVersion, upgrade.model_id)
        previous_model = get_active_model(session)
    if candidate.promoted:
        if not _encode_next_images(context, spec):
            return
        with context.database.write_transaction() as session:
            save_active_model(session, context, candidate.id, candidate)
        if previous_model and previous_model.id != candidate.id:
            _clear_unused_features(context, previous_model)
    else:
        _clear_unused_features(context, candidate)
    _finish_upgrade(context, upgrade)


def _encode_next_images(context: WorkspaceContext, spec: ModelSpec, images: list[Image] | None = None) -> bool:
    """Encodes up to `IMAGES_PER_STEP` of `images`, or of all images, and returns whether none remain."""
    store = FeatureStore.open(context, spec)
    image_ids = store.find_uncached_image_ids(images)
    store.extract_and_cache(image_ids[:IMAGES_PER_STEP])
    return len(image_ids) <= IMAGES_PER_STEP


def _clear_unused_features(context: WorkspaceContext, model: ModelVersion) -> None:
    """A fine-tuned encoder's features are large, and a rollback to its model computes them again."""
    spec = ModelSpec.from_stored(model.spec)
    if spec.finetuned_weights_file:
        clear_finetuned_caches(context, spec)


def _finish_upgrade(
    context: WorkspaceContext, upgrade: EncoderUpgrade, error: str | None = None, *, is_tried: bool = True
) -> None:
    """With `is_tried`, the upgrade's encoder setting is recorded, so that it triggers no further upgrade."""
    spec = ModelSpec.from_stored(upgrade.spec)
    upgrade.stage = UpgradeStage.DONE
    upgrade.error = error
    with context.database.write_transaction() as session:
        session.merge(upgrade)
        state = session.get(ActiveModel, 1)
        if state and is_tried and spec.is_default_recipe:
            state.encoder = spec.encoder_setting
    delete_finetuning_files(context.paths, spec)


_STEP_BY_STAGE: dict[str, Callable[[WorkspaceContext, EncoderUpgrade, ModelSpec], None]] = {
    UpgradeStage.FINETUNE: _run_finetune_step,
    UpgradeStage.ENCODE: _run_encode_step,
    UpgradeStage.EVALUATE: _run_evaluate_step,
    UpgradeStage.REBUILD: _run_rebuild_step,
}
