from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import InvalidAnnotationError, ParsedAnnotation, parse_annotation
from connectors.labelstudio.scripted_rater import build_result

ATTRIBUTE_IDS = ["face", "passport", "email"]

JSON_STRINGS = st.sampled_from(["from_name", "value", "choices", "reply0", "boxes", "x", "yes"])
JSON_VALUES = st.recursive(
    st.none() | st.floats() | JSON_STRINGS,
    lambda children: st.lists(children) | st.dictionaries(JSON_STRINGS, children),
)


def make_choice_items(**choices_by_control):
    return [{"from_name": name, "value": {"choices": text.split()}} for name, text in choices_by_control.items()]


def make_box_item(label, x=10):
    return {"from_name": "boxes", "value": {"x": x, "y": 50, "width": 20, "height": 25, "rectanglelabels": [label]}}


def test_quick_check_treats_unselected_as_absent_and_unsure_as_no_vote():
    result = make_choice_items(reply0="yes", reply2="unsure")
    assert parse_annotation(Form.QUICK_CHECK, ATTRIBUTE_IDS, result).votes == {"face": True, "passport": False}


def test_quick_check_ignores_rows_without_attribute():
    result = make_choice_items(reply0="yes", reply1="yes", tattoo="yes")
    assert parse_annotation(Form.QUICK_CHECK, ["face"], result).votes == {"face": True}


def test_relabeling_without_personal_data_keeps_boxes_and_ignores_hidden_controls():
    choice_items = make_choice_items(personal_data="no", identifying="face", still_identifiable="yes")
    annotation = parse_annotation(Form.RELABELING, ATTRIBUTE_IDS, [make_box_item("passport"), *choice_items])
    assert annotation == ParsedAnnotation(
        votes={"face": False, "passport": True, "email": False},
        boxes={"passport": [(0.1, 0.5, 0.3, 0.75)]},
        personal_data=False,
    )


@pytest.mark.parametrize(
    ("choices", "votes", "coverage"),
    [
        ({"coverage": "0"}, {"face": True}, 0),
        ({"present": "no", "coverage": "3"}, {"face": False}, None),
        ({"present": "unsure"}, {}, None),
    ],
)
def test_rating_votes_on_presence(choices, votes, coverage):
    annotation = parse_annotation(Form.RATING, ["face"], make_choice_items(**choices))
    assert annotation == ParsedAnnotation(votes, coverage=coverage)


def test_study_casts_only_positive_votes():
    result = [make_box_item("face"), *make_choice_items(personal_data="yes")]
    assert parse_annotation(Form.STUDY, ATTRIBUTE_IDS, result).votes == {"face": True}


def test_study_without_personal_data_casts_no_votes():
    result = [make_box_item("face"), *make_choice_items(personal_data="no")]
    assert parse_annotation(Form.STUDY, ATTRIBUTE_IDS, result) == ParsedAnnotation({}, personal_data=False)


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        (make_choice_items(trouble="broken", personal_data="no"), "did not load"),
        ([], "no reply to personal_data"),
        (make_choice_items(personal_data="yes no"), "several"),
        ([make_box_item("tattoo"), *make_choice_items(personal_data="no")], "did not offer"),
        (make_choice_items(personal_data="no", ticks="tattoo"), "did not offer"),
        (make_choice_items(personal_data="yes", identifying="tattoo"), "did not offer"),
        ([make_box_item("face", x=120), *make_choice_items(personal_data="no")], "no area"),
        ({"face": True}, "malformed"),
    ],
)
def test_parse_annotation_rejects_invalid_result(result, reason):
    with pytest.raises(InvalidAnnotationError, match=reason):
        parse_annotation(Form.RELABELING, ATTRIBUTE_IDS, result)


def test_parse_annotation_rejects_unacknowledged_content_warning():
    with pytest.raises(InvalidAnnotationError, match="left hidden"):
        parse_annotation(Form.QUICK_CHECK, ATTRIBUTE_IDS, [], has_content_warning=True)


@given(JSON_VALUES)
def test_parse_annotation_raises_only_invalid_annotation_error(result):
    with suppress(InvalidAnnotationError):
        parse_annotation(Form.QUICK_CHECK, ATTRIBUTE_IDS, result)


@given(
    st.sampled_from([Form.QUICK_CHECK, Form.RELABELING]), st.dictionaries(st.sampled_from(ATTRIBUTE_IDS), st.booleans())
)
def test_build_result_round_trips_votes(form, votes):
    result = build_result(form, ATTRIBUTE_IDS, ParsedAnnotation(votes, personal_data=True))
    assert parse_annotation(form, ATTRIBUTE_IDS, result).votes == votes
