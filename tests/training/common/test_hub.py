import shutil

from training.common import hub


def test_load_pretrained_downloads_pinned_revision_after_incomplete_local_load():
    model_name = "google/siglip2-base-patch16-256"
    calls = []

    def load_model(_, **options):
        calls.append(options)
        if options.get("local_files_only"):
            raise TypeError("A vocabulary path is None.")

    hub.load_pretrained(load_model, model_name)
    revision = hub.PINNED_REVISIONS[model_name]
    assert calls == [{"revision": revision, "local_files_only": True}, {"revision": revision}]


def test_get_revision_hashes_files_only_when_they_change(small_encoder, tmp_path, monkeypatch):
    encoder_directory = shutil.copytree(small_encoder, tmp_path / "encoder")
    model_name = str(encoder_directory)
    cache_directory = tmp_path / "cache"
    revision = hub.get_revision(model_name, cache_directory)
    with monkeypatch.context() as patch:
        patch.setattr(hub, "_hash_files", None)
        assert hub.get_revision(model_name, cache_directory) == revision
    (encoder_directory / "config.json").touch()
    assert hub.get_revision(model_name, cache_directory) == revision
    (encoder_directory / "config.json").write_text("{}")
    assert hub.get_revision(model_name, cache_directory) != revision
