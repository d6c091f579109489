"""Privacy profiles, with no model."""

import json

import numpy as np
import pytest

from hitl import HitlError, Workspace
from hitl.advisor.questionnaire import CONTROL_QUESTIONS
from tests.helpers import run_cli
from training.evaluation.risk import compute_ap_pr_risk

QUESTION_COUNT = 27


def test_ap_pr_risk_is_the_maximum_product_and_at_least_one_half():
    risks = compute_ap_pr_risk([[0.9, 0.5], [0.01, 0]], np.array([[1, 5], [4, 1]]))
    assert risks.tolist() == [[2.5, 3.6], [0.5, 0.5]]


def test_default_profile_rates_both_built_in_taxonomies_consistently(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("HITL_PRIVACY__SPECIAL_TRAITS", "true")
    gdpr_ratings = workspace.profiles.show()
    assert gdpr_ratings["face"] == 4
    assert gdpr_ratings["medical_history"] == 5
    vispr_ratings = Workspace.init(tmp_path / "other", "vispr68").profiles.show()
    expected = {"face_complete": 4, "face_partial": 3, "safe": 0.5, "religion": 5, "hair_colour": 1}
    assert {name: vispr_ratings[name] for name in expected} == expected


@pytest.mark.parametrize(
    "text",
    [
        "attribute,rating\nface,2.5\nEmail address,1\n",
        "rating,attribute\n2.5,face\n1,email",
        "\ufeffMy profile\r\n\r\nAttribute;Why;Rating\r\nFACE;no matter;2,5\r\n;;\r\nemail;;1\r\nticket;;\r\n",
        "a9_face_complete\tFace\t1\na10_face_partial\tFace (partial)\t2.5\n"
        "a90_email\tEmail\t1\na105_control_snack\tSnack\t5",
    ],
)
def test_show_reads_the_same_profile_from_each_file_layout(workspace, tmp_path, text):
    path = tmp_path / "profile.csv"
    path.write_bytes(text.encode())
    assert workspace.profiles.show(path) == workspace.profiles.show() | {"face": 2.5, "email": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("attribute,rating\nface,6", "line 2: '6' is not a rating"),
        ("face,high\nemail,2", "line 1: 'high' is not a rating"),
        ("fase,3", "Did you mean 'face'"),
        ("face,3\nFace,4", "rated twice"),
        ("attribute,rating\n", "no ratings"),
        ("attribute,one,other\nface,1,2", "contains 2 profiles"),
    ],
)
def test_show_rejects_an_invalid_file_and_names_the_cause(workspace, tmp_path, text, message):
    path = tmp_path / "profile.csv"
    path.write_text(text)
    with pytest.raises(HitlError, match=message):
        workspace.profiles.show(path)


def test_ask_shuffles_the_questions_and_stores_the_ratings(workspace):
    questions = []

    def rate_question(question):
        questions.append(question)
        return 1 if question in CONTROL_QUESTIONS.values() or question.startswith("Face") else 5

    assert workspace.profiles.ask("Me", rate_question)
    assert workspace.profiles.ask("me", rate_question)
    first_order, second_order = questions[:QUESTION_COUNT], questions[QUESTION_COUNT:]
    assert sorted(first_order) == sorted(second_order)
    assert first_order != second_order
    assert workspace.profiles.show("ME") == dict.fromkeys(workspace.context.taxonomy.ids, 5) | {"face": 1}
    assert workspace.profiles.names() == ["default", "me"]


def test_ask_command_repeats_an_invalid_rating_and_reports_failed_controls(workspace):
    typed_ratings = "9\n" + "3\n" * QUESTION_COUNT
    result = run_cli("profiles", "ask", "careless", "-w", workspace.context.paths.root, "--json", input=typed_ratings)
    assert json.loads(result.stdout) == {"name": "careless", "passed_controls": False}
    assert workspace.profiles.names() == ["default", "careless"]


def test_fit_selects_the_cluster_count_with_the_highest_silhouette(workspace, tmp_path):
    centers = np.repeat([[1, 1, 5], [5, 1, 1], [3, 5, 5]], [30, 20, 10], axis=0)
    ratings = (centers + np.random.default_rng(0).normal(0, 0.2, centers.shape)).clip(1, 5).round(1)
    rows = zip(["face", "email", "ticket"], ratings.T, strict=True)
    path = tmp_path / "people.tsv"
    path.write_text("\n".join("\t".join([name, *map(str, values)]) for name, values in rows))
    clustering = workspace.profiles.fit(path)
    assert clustering.sizes == [30, 20, 10]
    assert max(clustering.silhouettes.values()) == clustering.silhouettes[3]
    assert workspace.profiles.show("fitted:profile-2")["face"] == pytest.approx(5, abs=0.2)
    assert len(workspace.profiles.fit(path, count=2).sizes) == 2
