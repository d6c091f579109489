"""Images keep their identity and labels when files are moved, edited, copied or unmounted."""

import csv
import json
import shutil
from datetime import timedelta
from pathlib import Path

import pytest
from PIL import Image as PillowImage
from PIL.PngImagePlugin import PngInfo
from sqlmodel import col, update

from connectors.labelstudio.forms import Form
from connectors.media.images import compute_content_hash
from hitl import HitlError, Workspace
from hitl.datasets.availability import recover_files
from hitl.storage.tables import Image, SourceFile, Task, utc_now
from tests.helpers import create_tasks, get_labels_by_hash, list_rows, make_image, reopen_workspace, run_cli


@pytest.fixture
def image_directory(tmp_path, small_workspace):
    return tmp_path / "photos"


def get_linked_paths(workspace):
    return sorted(Path(file.path) for file in list_rows(workspace, SourceFile) if file.image_id)


def get_failed_checks(workspace):
    return {check.name: check.detail for check in workspace.doctor() if not check.ok}


def list_exported_paths(workspace, output_path, **options):
    workspace.export("csv", output_path, **options)
    with output_path.open(encoding="utf-8-sig") as file:
        return sorted(Path(row["path"]) for row in csv.DictReader(file))


def save_with_metadata(source_path, output_path):
    metadata = PngInfo()
    metadata.add_text("Comment", "tagged")
    with PillowImage.open(source_path) as image:
        image.copy().save(output_path, pnginfo=metadata)


def test_add_after_move_drops_stale_paths(small_workspace, image_directory, tmp_path):
    new_directory = image_directory.rename(tmp_path / "moved")
    small_workspace.add(new_directory)
    assert get_linked_paths(small_workspace) == sorted(new_directory.iterdir())
    assert get_failed_checks(small_workspace) == {}
    assert list_exported_paths(small_workspace, tmp_path / "export.csv") == sorted(new_directory.iterdir())


def test_forget_old_directory_refuses_images_that_moved(small_workspace, image_directory, tmp_path):
    small_workspace.add(image_directory.rename(tmp_path / "moved"))
    with pytest.raises(HitlError, match=r"moved to 6 other paths.*Nothing was erased"):
        small_workspace.forget(image_directory)
    assert small_workspace.status().labelled == 6
    assert small_workspace.forget(image_directory, everywhere=True).images == 6


def test_forget_directory_keeps_image_that_moved_out(small_workspace, image_directory, tmp_path):
    moved_path = (image_directory / "0.png").rename(tmp_path / "moved.png")
    small_workspace.add(moved_path)
    result = small_workspace.forget(image_directory)
    assert result.images == 5
    assert result.kept == [str(moved_path)]
    assert get_linked_paths(small_workspace) == [moved_path]


def test_forget_directory_refuses_images_with_copies_elsewhere(small_workspace, image_directory, tmp_path):
    small_workspace.add(shutil.copytree(image_directory, tmp_path / "copies"))
    with pytest.raises(HitlError, match="6 files elsewhere"):
        small_workspace.forget(image_directory)
    assert small_workspace.status().images == 6


def test_forget_file_reports_its_copies_first(small_workspace, image_directory, tmp_path, caplog):
    copy_path = shutil.copy(image_directory / "0.png", tmp_path / "copy.png")
    small_workspace.add(copy_path)
    assert small_workspace.forget(image_directory / "0.png").elsewhere == [str(copy_path)]
    assert str(copy_path) in caplog.text
    assert small_workspace.status().images == 5


def test_forget_dry_run_changes_nothing(small_workspace, image_directory):
    result = run_cli("forget", image_directory, "--dry-run", "--json", "-w", small_workspace.context.paths.root)
    assert json.loads(result.stdout)["paths"] == sorted(map(str, image_directory.iterdir()))
    assert small_workspace.status().labelled == 6
    assert small_workspace.add(image_directory).rejected == []


def test_forget_directory_matches_files_by_content(small_workspace, image_directory, tmp_path):
    directory = tmp_path / "to-erase"
    directory.mkdir()
    for name in ("0.png", "1.png", "2.png"):
        (image_directory / name).rename(directory / name)
    small_workspace.add(directory / "0.png")
    assert small_workspace.forget(directory).images == 3
    assert small_workspace.status().images == 3


@pytest.mark.parametrize("is_renamed", [False, True])
def test_forget_erases_every_earlier_version(small_workspace, image_directory, is_renamed):
    path = image_directory / "0.png"
    for seed in (100, 101):
        make_image(seed).save(path)
        small_workspace.add(path)
    if is_renamed:
        path = path.rename(image_directory / "renamed.png")
        small_workspace.add(path)
    assert small_workspace.forget(path).images == 3
    assert small_workspace.status().labelled == 5


def test_forget_reused_path_keeps_its_former_image(small_workspace, image_directory):
    (image_directory / "0.png").rename(image_directory / "renamed.png")
    make_image(100).save(image_directory / "0.png")
    small_workspace.add(image_directory)
    assert small_workspace.forget(image_directory / "0.png").images == 1
    assert small_workspace.status().labelled == 6


def test_add_refuses_erased_image_with_new_metadata(small_workspace, image_directory):
    small_workspace.forget(image_directory / "0.png")
    save_with_metadata(image_directory / "0.png", image_directory / "0.png")
    (rejection,) = small_workspace.add(image_directory).rejected
    assert "erased" in rejection.reason
    assert small_workspace.status().images == 5


def test_forget_file_erases_its_metadata_variants(small_workspace, image_directory):
    save_with_metadata(image_directory / "0.png", image_directory / "tagged.png")
    small_workspace.add(image_directory)
    assert small_workspace.forget(image_directory / "tagged.png").images == 2


@pytest.mark.parametrize("edit", ["pixels", "metadata"])
@pytest.mark.parametrize("method", ["hash", "expiry"])
def test_erasing_old_version_keeps_current_path(small_workspace, image_directory, tmp_path, monkeypatch, method, edit):
    path = image_directory / "0.png"
    old_hash = compute_content_hash(path)
    if edit == "pixels":
        make_image(100).save(path)
    else:
        save_with_metadata(path, path)
    small_workspace.add(path)
    backup_path = small_workspace.backup(tmp_path / "backup.zip")
    if method == "hash":
        small_workspace.forget(old_hash)
    else:
        statement = update(Image).where(col(Image.content_hash) == old_hash)
        with small_workspace.context.database.write_transaction() as session:
            session.exec(statement.values(added_at=utc_now() - timedelta(days=9)))
        reopen_workspace(small_workspace, monkeypatch, privacy__keep_days=5).forget()
    assert get_linked_paths(small_workspace) == sorted(image_directory.iterdir())
    assert get_linked_paths(Workspace.restore(backup_path, tmp_path / "restored")) == sorted(image_directory.iterdir())


@pytest.mark.parametrize("is_added", [False, True])
def test_export_never_gives_labels_to_a_changed_file(small_workspace, image_directory, tmp_path, is_added):
    old_hash = compute_content_hash(image_directory / "1.png")
    make_image(100).save(image_directory / "1.png")
    if is_added:
        small_workspace.add(image_directory)
    assert small_workspace.export("csv", tmp_path / "export.csv").missing == 1
    with (tmp_path / "export.csv").open(encoding="utf-8-sig") as file:
        face_paths = {Path(row["path"]).name for row in csv.DictReader(file) if row["face"] == "1"}
    assert face_paths == {"3.png", "5.png"}
    assert Path(old_hash) in list_exported_paths(small_workspace, tmp_path / "export.csv", include_missing=True)


def test_relocate_updates_only_paths_that_hold_their_image(small_workspace, image_directory, tmp_path):
    expected_labels = get_labels_by_hash(small_workspace)
    new_directory = image_directory.rename(tmp_path / "moved")
    assert "hitl relocate" in get_failed_checks(small_workspace)["image files"]
    make_image(100).save(new_directory / "0.png")
    result = run_cli("relocate", "photos", "moved", "--json", "-w", "workspace", cwd=tmp_path)
    assert json.loads(result.stdout) == {"relocated": 5, "missing": [str(image_directory / "0.png")]}
    assert result.returncode == 1
    assert list_exported_paths(small_workspace, tmp_path / "export.csv") == sorted(new_directory.iterdir())[1:]
    assert get_labels_by_hash(small_workspace) == expected_labels


def test_relocate_unknown_directory_shows_a_stored_path(small_workspace, image_directory, tmp_path):
    with pytest.raises(HitlError, match=f"Stored paths look like {image_directory}"):
        small_workspace.relocate(tmp_path / "fotos", image_directory)


def test_tasks_wait_for_an_unmounted_directory(small_workspace, image_directory, tmp_path, open_synchronizer, caplog):
    create_tasks(small_workspace, [image_directory / "0.png"], Form.RELABELING, ["face"])
    unmounted_directory = image_directory.rename(tmp_path / "unmounted")
    with open_synchronizer(small_workspace) as synchronizer:
        assert synchronizer.synchronize().sent_count == 0
        assert "6 image files are unavailable" in caplog.text
        assert small_workspace.status().missing == 6
        assert small_workspace.status().queues["relabelling"].waiting == 0
        assert not list_rows(small_workspace, Task)[0].withdrawn

        unmounted_directory.rename(image_directory)
        assert recover_files(small_workspace.context.database) == 6
        assert synchronizer.synchronize().sent_count == 1
    assert small_workspace.status().missing == 0


def test_recover_files_skips_file_with_changed_content(small_workspace, image_directory, open_synchronizer):
    create_tasks(small_workspace, [image_directory / "0.png"], Form.QUICK_CHECK, ["face"])
    make_image(100).save(image_directory / "0.png")
    with open_synchronizer(small_workspace) as synchronizer:
        synchronizer.synchronize()
    assert recover_files(small_workspace.context.database) == 0
    (rejection,) = small_workspace.status().rejected
    assert rejection.reason == "changed since it was added: add it again"
