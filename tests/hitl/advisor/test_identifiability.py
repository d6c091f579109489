from connectors.labelstudio.results import ParsedAnnotation
from hitl.advisor.identifiability import assess_identifiability, fit_identity_weights
from hitl.taxonomy import load_built_in

ATTRIBUTES = load_built_in("gdpr24").attributes
PRIOR_WEIGHTS = fit_identity_weights(ATTRIBUTES, [])


def test_birth_date_identifies_only_in_combination():
    assert not assess_identifiability(PRIOR_WEIGHTS, ["birth_date"], ["birth_date"]).identifiable
    region_ids = ["location", "location", "birth_date", "date_time", "date_time"]
    result = assess_identifiability(PRIOR_WEIGHTS, ["birth_date", "location", "date_time"], region_ids)
    assert result.identifiable
    assert result.through[0] == "birth_date"
    assert result.cover == [2]


def test_cover_includes_every_region_of_an_attribute():
    assert assess_identifiability(PRIOR_WEIGHTS, ["face", "person"], ["face", "person", "face"]).cover == [0, 2]


def test_cover_is_none_if_an_identifier_has_no_region():
    assert assess_identifiability(PRIOR_WEIGHTS, ["face", "email"], ["email"]).cover is None


def test_fit_identity_weights_follows_the_raters_judgments():
    annotations = [
        ParsedAnnotation(
            {"ticket": True, "person": True}, personal_data=True, identifying=["ticket"], still_identifiable=False
        ),
        ParsedAnnotation({"passport": True}, personal_data=False),
    ]
    weights = fit_identity_weights(ATTRIBUTES, annotations * 10)
    expected = {"ticket": True, "passport": False, "person": False, "face": True}
    assert {name: assess_identifiability(weights, [name], []).identifiable for name in expected} == expected
