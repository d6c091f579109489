"""Random sequences of file operations and commands lose no label and restore no erased image."""

import csv
import itertools
from collections import defaultdict
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from connectors.media.images import compute_content_hash
from hitl import Workspace
from hitl.storage.tables import Image
from tests.helpers import get_labels_by_hash, list_rows, make_image

INDICES = st.integers(0, 99)
has_files = precondition(lambda machine: machine.list_files())


class WorkspaceMachine(RuleBasedStateMachine):
    """Any exception fails the test. `expected_labels` has the first attribute's label by content hash."""

    def __init__(self, root):
        super().__init__()
        self.root = root
        self.counter = itertools.count()
        self.directory = root / "images"
        self.directory.mkdir()
        self.is_mounted = True
        self.attribute = "face"
        self.expected_labels = {}
        self.erased_hashes = set()
        self.hashes_by_path = defaultdict(set)  # every image that a path has held, or inherited through a move
        self.backups = []
        (root / "taxonomy.toml").write_text('[[attribute]]\nid = "face"\n[[attribute]]\nid = "hat"')
        self.workspace = Workspace.init(root / "workspace", root / "taxonomy.toml")
        for _ in range(6):
            self.write_image(self.create_path())
        self.import_labels({index: bool(index % 2) for index in range(6)})

    def list_files(self):
        return sorted(self.directory.glob("*.png"))

    def get_file(self, index):
        files = self.list_files()
        return files[index % len(files)]

    def create_path(self):
        return self.directory / f"{next(self.counter)}.png"

    def write_image(self, path):
        make_image(next(self.counter), (48, 48)).save(path)
        self.hashes_by_path[path].add(compute_content_hash(path))

    def get_stored_hashes(self):
        return {image.content_hash for image in list_rows(self.workspace, Image)}

    @precondition(lambda machine: machine.is_mounted)
    @rule(has_new_file=st.booleans())
    def add_directory(self, has_new_file):
        if has_new_file:
            self.write_image(self.create_path())
        self.workspace.add(self.directory)
        assert self.get_stored_hashes() >= set(map(compute_content_hash, self.list_files())) - self.erased_hashes

    @has_files
    @rule(index=INDICES, target_index=st.none() | INDICES)
    def move_file(self, index, target_index):
        path = self.get_file(index)
        target_path = self.create_path() if target_index is None else self.get_file(target_index)
        path.replace(target_path)
        self.hashes_by_path[target_path] |= self.hashes_by_path[path]

    @has_files
    @rule(should_relocate=st.booleans())
    def move_directory(self, should_relocate):
        self.workspace.add(self.directory)
        old_directory = self.directory
        self.directory = old_directory.rename(self.root / f"images-{next(self.counter)}")
        for path in self.list_files():
            self.hashes_by_path[path] |= self.hashes_by_path[old_directory / path.name]
        if should_relocate and set(map(compute_content_hash, self.list_files())) - self.erased_hashes:
            assert self.workspace.relocate(old_directory, self.directory).relocated

    @has_files
    @rule(index=INDICES)
    def edit_file(self, index):
        self.write_image(self.get_file(index))

    @has_files
    @rule(index=INDICES)
    def delete_file(self, index):
        self.get_file(index).unlink()

    @rule()
    def toggle_mount(self):
        if self.is_mounted:
            self.directory.rename(self.root / "unmounted")
        else:
            (self.root / "unmounted").rename(self.directory)
        self.is_mounted = not self.is_mounted

    @has_files
    @rule(values=st.dictionaries(INDICES, st.booleans(), min_size=1, max_size=4))
    def import_labels(self, values):
        labels = {self.get_file(index): is_present for index, is_present in values.items()}
        lines = [f"{path},{int(is_present)}\n" for path, is_present in labels.items()]
        (self.root / "labels.csv").write_text(f"path,{self.attribute}\n" + "".join(lines))
        self.workspace.add(self.root / "labels.csv")
        self.expected_labels |= {compute_content_hash(path): is_present for path, is_present in labels.items()}

    @rule()
    def reimport_export(self):
        if self.workspace.export("coco", self.root / "export.json").rows:
            assert self.workspace.add(self.root / "export.json").labelled == 0

    @rule()
    def train_and_export(self):
        self.workspace.train()
        self.workspace.select(2)
        self.workspace.export("scores", self.root / "scores.csv")
        self.workspace.doctor()

    @rule()
    def rename_attribute(self):
        old_id, self.attribute = self.attribute, f"face_{next(self.counter)}"
        taxonomy = f'[[attribute]]\nid = "{self.attribute}"\naliases = ["{old_id}"]\n[[attribute]]\nid = "hat"'
        self.workspace.context.paths.taxonomy_file.write_text(taxonomy)
        self.workspace = Workspace(self.workspace.context.paths.root)

    @rule(include_features=st.booleans())
    def write_backup(self, include_features):
        path = self.workspace.backup(self.root / f"{next(self.counter)}.zip", features=include_features)
        self.backups.append((path, self.attribute, dict(self.expected_labels)))

    @precondition(lambda machine: machine.backups)
    @rule(index=INDICES)
    def restore_backup(self, index):
        path, self.attribute, labels = self.backups[index % len(self.backups)]
        self.expected_labels = dict(labels)
        self.workspace = Workspace.restore(path, self.root / f"workspace-{next(self.counter)}")

    @has_files
    @rule(index=INDICES)
    def forget_file(self, index):
        path = self.get_file(index)
        stored_hashes = self.get_stored_hashes()
        self.workspace.forget(path)
        erased_hashes = (stored_hashes - self.get_stored_hashes()) | {compute_content_hash(path)}
        assert erased_hashes <= self.hashes_by_path[path]
        self.erased_hashes |= erased_hashes

    @invariant()
    def check_labels(self):
        remaining_hashes = self.expected_labels.keys() - self.erased_hashes
        expected = {
            (content_hash, self.attribute): self.expected_labels[content_hash] for content_hash in remaining_hashes
        }
        assert get_labels_by_hash(self.workspace) == expected
        assert self.workspace.status().attributes[self.attribute].present <= sum(expected.values())

    @invariant()
    def check_erased_images_are_absent(self):
        assert self.erased_hashes.isdisjoint(self.get_stored_hashes())

    @invariant()
    def check_exported_paths(self):
        self.workspace.export("csv", self.root / "export.csv")
        with (self.root / "export.csv").open(encoding="utf-8-sig") as file:
            for row in csv.DictReader(file):
                expected_label = self.expected_labels.get(compute_content_hash(Path(row["path"])))
                assert row[self.attribute] == {True: "1", False: "0", None: ""}[expected_label]


def test_random_operations_keep_labels_and_erasures(tmp_path_factory, small_encoder, monkeypatch):
    monkeypatch.setenv("HITL_MODEL__ENCODER", str(small_encoder))
    run_state_machine_as_test(
        lambda: WorkspaceMachine(tmp_path_factory.mktemp("machine")),
        settings=settings(max_examples=12, stateful_step_count=25, phases=[Phase.generate]),
    )
