from typing import Protocol, runtime_checkable

import pytest

from hitl import HitlError, Workspace
from hitl.core.plugins import PluginRegistry


@runtime_checkable
class Counter(Protocol):
    def total(self): ...


REGISTRY = PluginRegistry("hitl.test_counters", Counter, {"multiset": "collections:Counter"})
SOURCE = "class Fixed:\n    def total(self):\n        return 7\n\nclass Empty:\n    pass\n"


def test_load_instantiates_a_built_in_in_any_letter_case():
    assert REGISTRY.load("MultiSet", "abc").total() == 3


def test_load_reads_a_file(tmp_path):
    (tmp_path / "plugin.py").write_text(SOURCE)
    assert REGISTRY.load(f"{tmp_path}/plugin.py:Fixed").total() == 7


def test_load_finds_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "counter_plugin.py").write_text(SOURCE)
    metadata_directory = tmp_path / "counter_plugin-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: counter-plugin\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text("[hitl.test_counters]\nfixed = counter_plugin:Fixed\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert REGISTRY.load("fixed").total() == 7


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("multi", "Unknown Counter 'multi'. Choose from multiset"),
        ("{}/missing.py:Fixed", "there is no file"),
        ("{}/plugin.py:Other", "does not define 'Other'"),
        ("{}/plugin.py:Empty", "is not a Counter, which needs: total"),
        ("{}/broken.py:Fixed", "ZeroDivisionError"),
    ],
)
def test_load_error_names_the_cause(tmp_path, reference, message):
    (tmp_path / "plugin.py").write_text(SOURCE)
    (tmp_path / "broken.py").write_text("1 / 0")
    with pytest.raises(HitlError, match=message):
        REGISTRY.load(reference.format(tmp_path))


def test_file_reference_in_settings_is_relative_to_the_workspace(workspace):
    paths = workspace.context.paths
    paths.settings_file.write_text('[selection]\nstrategy = "plugins/margin.py:Margin"')
    assert Workspace(paths.root).context.settings.selection.strategy == f"{paths.root}/plugins/margin.py:Margin"
