"""Fine-tuned and replaced encoders: their stages, their promotion, and their bounded number of attempts."""

import shutil

import pytest

from hitl import HitlError
from hitl.inference.classifier_factory import load_active_classifier
from hitl.inference.model_spec import create_finetune_spec
from hitl.modeling import encoder_upgrade, finetuning
from hitl.pipeline.daemon import PipelineDaemon
from hitl.pipeline.model_stages import find_due_upgrade, run_upgrade_step
from hitl.pipeline.stages import run_due_stage
from hitl.storage.tables import EncoderUpgrade, Image, Task
from tests.helpers import get_remote_task_ids, list_rows, reopen_workspace, wait_until, write_square_labels


def get_due_upgrade(workspace):
    with workspace.context.database.read_transaction() as session:
        return find_due_upgrade(session, workspace.context, has_gpu=False)


def test_rejected_finetuned_encoder_leaves_no_feature_cache(trained_workspace, monkeypatch):
    result = reopen_workspace(trained_workspace, monkeypatch, finetune__epochs=1).train("finetune")
    assert not result.promoted
    assert "must be clearly better" in result.verdict
    assert len(list(trained_workspace.context.paths.features_directory.iterdir())) == 1


def test_promoted_encoder_is_activated_after_encoding_every_image(trained_workspace, tmp_path, monkeypatch):
    with monkeypatch.context() as untrained_head:
        untrained_head.setattr("training.trainers.patch_objective.MAX_ITERATIONS", 0)
        trained_workspace.use(trained_workspace.train(seed=1).model)
    monkeypatch.setattr(encoder_upgrade, "IMAGES_PER_STEP", 25)
    workspace = reopen_workspace(trained_workspace, monkeypatch, finetune__epochs=2, finetune__learning_rate=1e-3)
    spec = create_finetune_spec(workspace.context)
    observed_stages = set()
    while not (result := run_upgrade_step(workspace.context, spec)):
        observed_stages.add(list_rows(workspace, EncoderUpgrade)[0].stage)
        assert workspace.status().model == 2
        assert next(workspace.scan(tmp_path / "in" / "1.png")).scores
    assert observed_stages == {"tune", "encode", "judge", "rebuild"}
    assert result.promoted
    assert workspace.status().model == 3
    classifier = load_active_classifier(workspace.context)
    images = list_rows(workspace, Image)
    assert all(image.content_hash in classifier.feature_store.cache for image in images)
    metadata = classifier.training_metadata
    assert set(metadata.finetuning_image_ids) < set(metadata.image_ids)
    assert set(metadata.image_ids) <= {image.id for image in images if image.split == "pool"}

    workspace.add(write_square_labels(tmp_path / "in", range(160, 200)))  # later heads use the fine-tuned encoder
    assert workspace.train().promoted
    assert workspace.models()[-1].recipe == "finetune"


def test_daemon_alternates_finetuning_epochs_and_saliency_maps(trained_workspace, monkeypatch, label_studio):
    workspace = reopen_workspace(
        trained_workspace,
        monkeypatch,
        queues__rating=4,
        finetune__when="always",
        finetune__after_images=100,
        finetune__epochs=3,
        finetune__patience=3,
        label_studio__url=label_studio.url,
        label_studio__token=label_studio.token,
    )
    events = []
    execute = PipelineDaemon._execute

    def count_epochs():
        return sum(upgrade.epoch_count for upgrade in list_rows(workspace, EncoderUpgrade))

    def empty_rating_queue(synchronizer):
        with synchronizer.lock:  # the server fails a listing during which a task is deleted
            synchronizer.synchronize()
            for task_id in get_remote_task_ids(synchronizer, "rating"):
                synchronizer.client.delete_task_if_unannotated(task_id)
            synchronizer.synchronize()

    def execute_and_record(daemon, function, *arguments):
        if function is run_due_stage and workspace.status().stage == "explain":
            events.append("saliency")
        previous_epoch_count = count_epochs()
        result = execute(daemon, function, *arguments)
        if count_epochs() > previous_epoch_count:
            events.append("epoch")
            empty_rating_queue(daemon.synchronizer)
        return result

    def is_upgrade_done():
        return [upgrade.stage for upgrade in list_rows(workspace, EncoderUpgrade)] == ["done"]

    monkeypatch.setattr(PipelineDaemon, "_execute", execute_and_record)
    with workspace.up() as daemon:
        wait_until(lambda: daemon.last_error or is_upgrade_done())
    assert daemon.last_error is None
    assert events == ["saliency", "epoch"] * 3 + ["saliency"]
    assert sum(task.saliency is not None for task in list_rows(workspace, Task)) == 16
    assert workspace.models()[-1].recipe == "finetune"


def test_unknown_backbone_ends_upgrade_with_its_cause(trained_workspace):
    with pytest.raises(HitlError, match="resnet5 cannot be loaded"):
        trained_workspace.train("svm", backbone="resnet5")
    assert trained_workspace.status().new_encoder.startswith("given up")


def test_upgrade_ends_after_epochs_that_kill_the_process(trained_workspace, monkeypatch):
    def kill_process(*_):
        raise SystemExit

    monkeypatch.setattr(finetuning, "run_epoch", kill_process)
    spec = create_finetune_spec(trained_workspace.context)
    for _ in range(encoder_upgrade.MAX_ATTEMPTS):
        with pytest.raises(SystemExit):
            run_upgrade_step(trained_workspace.context, spec)
    with pytest.raises(HitlError, match="tune stage failed 3 times: the process was killed"):
        run_upgrade_step(trained_workspace.context, spec)
    assert "killed" in trained_workspace.status().new_encoder
    assert get_due_upgrade(trained_workspace) is None


def test_encoder_that_fails_to_load_once_is_retried(trained_workspace, small_encoder, tmp_path, monkeypatch, caplog):
    workspace = reopen_workspace(trained_workspace, monkeypatch, model__encoder=tmp_path / "encoder")
    assert run_upgrade_step(workspace.context, get_due_upgrade(workspace)) is None
    assert "cannot be loaded" in caplog.text
    shutil.copytree(small_encoder, tmp_path / "encoder")
    assert workspace.train().model == 2


def test_failed_upgrade_is_retried_by_train_only(trained_workspace, small_encoder, tmp_path, monkeypatch):
    workspace = reopen_workspace(trained_workspace, monkeypatch, model__encoder=tmp_path / "encoder")
    with pytest.raises(HitlError, match=r"failed 3 times: .* cannot be loaded"):
        workspace.train()
    assert get_due_upgrade(workspace) is None
    assert workspace.train().verdict == "no new labels since the last fit"
    shutil.copytree(small_encoder, tmp_path / "encoder")
    assert workspace.train().model == 2


def test_encoder_change_is_still_due_after_erasure(trained_workspace, small_encoder, tmp_path, monkeypatch):
    encoder_directory = shutil.copytree(small_encoder, tmp_path / "encoder")
    workspace = reopen_workspace(trained_workspace, monkeypatch, model__encoder=encoder_directory)
    run_upgrade_step(workspace.context, get_due_upgrade(workspace))
    workspace.forget(tmp_path / "in" / "30.png")
    assert get_due_upgrade(workspace).encoder == str(encoder_directory)
