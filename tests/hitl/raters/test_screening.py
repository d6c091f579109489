"""Which raters are banned, and what happens to their annotations."""

import itertools
import json

import pytest

from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from hitl.labels.rater_model import refit_rater_model
from hitl.schemas.enums import TaskPurpose
from tests.helpers import create_tasks, get_labels, reopen_workspace, run_cli, submit_annotation, write_images

ATTRIBUTE_IDS = ["face", "email"]
FACE_ONLY = ParsedAnnotation({"face": True, "email": False})
EMAIL_ONLY = ParsedAnnotation({"face": False, "email": True})
ALL_NEGATIVE = ParsedAnnotation({"face": False, "email": False})
BOX = (0.1, 0.1, 0.5, 0.5)


@pytest.fixture
def add_tasks(workspace, tmp_path):
    """Returns a function that creates tasks on unused images."""
    unused_paths = iter(write_images(tmp_path / "in", 40))

    def add(count, form=Form.QUICK_CHECK, **fields):
        return create_tasks(workspace, list(itertools.islice(unused_paths, count)), form, ATTRIBUTE_IDS, **fields)

    return add


def get_ban_reasons(workspace):
    return workspace.status().stopped_raters


def test_constant_rater_is_banned_until_restored(workspace, add_tasks):
    for idle_task, careful_task, annotation in zip(
        add_tasks(15), add_tasks(15), itertools.cycle([FACE_ONLY, EMAIL_ONLY])
    ):
        submit_annotation(workspace, "idle", idle_task, ALL_NEGATIVE)
        submit_annotation(workspace, "careful", careful_task, annotation)
    assert list(get_ban_reasons(workspace)) == ["idle"]
    assert len(get_labels(workspace)) == 30
    assert workspace.status().queues["quick_check"].reopened == 15
    root = workspace.context.paths.root
    assert "Stopped: idle, gave the same answer" in run_cli("raters", "-w", root).stdout

    assert json.loads(run_cli("raters", "restore", "idle", "-w", root, "--json").stdout) == {"restored": "idle"}
    submit_annotation(workspace, "idle", add_tasks(1)[0], ALL_NEGATIVE)
    assert get_ban_reasons(workspace) == {}
    assert len(get_labels(workspace)) == 62


def test_negative_streak_is_allowed_when_peers_agree(workspace, add_tasks):
    for task, rater_name in zip(add_tasks(40), itertools.cycle(["first", "second"])):
        submit_annotation(workspace, rater_name, task, ALL_NEGATIVE)
    assert get_ban_reasons(workspace) == {}


def test_too_fast_rater_is_banned_unless_lead(workspace, add_tasks, monkeypatch):
    workspace = reopen_workspace(workspace, monkeypatch, raters__fastest_seconds=0.7)
    for task, annotation in zip(add_tasks(10), itertools.cycle([FACE_ONLY, EMAIL_ONLY])):
        for rater_name, seconds in (("too-fast", 0.3), ("fast", 1), ("lead", 0.3)):
            submit_annotation(workspace, rater_name, task, annotation, seconds)
    assert get_ban_reasons(workspace) == {"too-fast": "answered too fast to have looked: 0.3 s a task"}


def test_rater_who_keeps_wrong_prefills_is_banned(workspace, add_tasks):
    gold_tasks = add_tasks(
        4, Form.RELABELING, purpose=TaskPurpose.GOLD, gold_positives=["face"], prefill={"email": [BOX]}
    )
    unedited = ParsedAnnotation(EMAIL_ONLY.votes, {"email": [BOX]}, personal_data=True)
    corrected = ParsedAnnotation(FACE_ONLY.votes, {"face": [BOX]}, personal_data=True)
    for task in gold_tasks:
        submit_annotation(workspace, "careless", task, unedited)
        submit_annotation(workspace, "careful", task, corrected)
    assert get_ban_reasons(workspace) == {"careless": "kept 4 of 4 wrong pre-fills in hidden checks"}
    assert get_labels(workspace) == {}


def test_gdpr_judgment_affects_neither_screening_nor_rates(workspace, add_tasks):
    gold_tasks = add_tasks(15, Form.RELABELING, purpose=TaskPurpose.GOLD, gold_positives=["face"])
    for gold_task, ordinary_task in zip(gold_tasks, add_tasks(15, Form.RELABELING), strict=True):
        for rater_name, judgment in (("lead", True), ("agreeing", True), ("dissenting", False)):
            for task, votes in ((gold_task, FACE_ONLY.votes), (ordinary_task, EMAIL_ONLY.votes)):
                submit_annotation(workspace, rater_name, task, ParsedAnnotation(votes, personal_data=judgment))
    refit_rater_model(workspace.context)
    _, agreeing, dissenting = workspace.raters.list()
    assert dissenting.standing == "active"
    assert dissenting.check_errors == 0
    assert dissenting.check_questions == 30
    assert dissenting.hit_rate == agreeing.hit_rate
    assert dissenting.false_alarm_rate == agreeing.false_alarm_rate


def test_ban_unknown_rater_suggests_closest_name(workspace):
    root = workspace.context.paths.root
    assert "/hitl/join/" in run_cli("raters", "invite", "rater-one", "-w", root).stdout
    result = run_cli("raters", "ban", "rater-on", "-w", root)
    assert result.returncode == 1
    assert "Unknown rater 'rater-on'. Did you mean 'rater-one'?" in result.stderr
