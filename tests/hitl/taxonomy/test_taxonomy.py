import pytest

from hitl import HitlError, Workspace
from hitl.taxonomy import create_taxonomy, load_built_in, load_taxonomy, serialize_taxonomy
from hitl.taxonomy.mapping import CategoryMapping

GDPR = load_built_in("gdpr24")
VISPR = load_built_in("vispr68")


def test_built_in_taxonomies_are_complete_and_map_onto_each_other():
    assert len(GDPR.ids) == 24
    assert len(VISPR.ids) == 68
    for attribute in (*GDPR.attributes, *VISPR.attributes):
        assert attribute.description
        assert attribute.prompts
        assert attribute.aliases
    assert {part for attribute in GDPR.attributes for part in attribute.parts or [attribute.id]} <= set(VISPR.ids)


@pytest.mark.parametrize("name", ["licence_plate", "Licence Plate", "license-plate", "a108_license_plate_all"])
def test_lookup_accepts_aliases(name):
    assert GDPR[name].id == "licence_plate"


@pytest.mark.parametrize("taxonomy", [GDPR, VISPR, create_taxonomy(f"class {index}" for index in range(80))])
def test_attribute_groups_fit_a_form_and_cover_every_attribute(taxonomy):
    groups = taxonomy.get_attribute_groups(24)
    assert max(map(len, groups)) <= 24
    assert sorted(name for group in groups for name in group) == sorted(taxonomy.ids)


def test_attributes_without_negative_prompts_use_each_others_prompts():
    taxonomy = create_taxonomy(["fork", "knife", "face"])
    negative_prompts = [taxonomy.get_negative_prompts(attribute) for attribute in taxonomy.attributes]
    assert negative_prompts == [("a knife",), ("a fork",), GDPR["face"].negative_prompts]


def test_merged_attribute_is_absent_only_if_all_parts_are():
    mapping = CategoryMapping(["a9_face_complete", "a10_face_partial", "a11_tattoo", "a12_semi_nudity"], GDPR)
    assert mapping.map_labels({"a10_face_partial": ["box"]}, []) == {"face": ["box"]}
    assert mapping.map_labels({}, ["a9_face_complete", "a12_semi_nudity"]) == {}
    assert mapping.map_labels({}, ["a9_face_complete", "a10_face_partial"]) == {"face": None}
    assert mapping.ignored_names == ["a11_tattoo"]
    assert mapping.unknown_names == []


def test_merged_category_labels_its_parts_only_when_absent():
    mapping = CategoryMapping(["face"], VISPR)
    assert mapping.map_labels({"face": []}, []) == {}
    assert mapping.map_labels({}, ["face"]) == {"face_complete": None, "face_partial": None}


def test_serialized_taxonomy_loads_unchanged(tmp_path):
    (tmp_path / "taxonomy.toml").write_text(serialize_taxonomy(VISPR))
    assert load_taxonomy(tmp_path / "taxonomy.toml").attributes == VISPR.attributes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[attribute]]\nid = "a"\n[[attribute]]\nid = "A"', "names both"),
        ('[[attribute]]\nid = "a"\nprompt = "b"', r"attribute\[0\].prompt: no such key"),
        ("[[attribute]\n", "line 1"),
    ],
)
def test_invalid_taxonomy_error_names_the_location(tmp_path, text, message):
    (tmp_path / "taxonomy.toml").write_text(text)
    with pytest.raises(HitlError, match=message):
        load_taxonomy(tmp_path / "taxonomy.toml")


def test_special_traits_are_disabled_by_default(tmp_path, monkeypatch):
    default_ids = Workspace.init(tmp_path, "vispr68").context.taxonomy.ids
    assert set(VISPR.ids) - set(default_ids) == {"race", "religion", "sexual_orientation", "political_opinion"}
    monkeypatch.setenv("HITL_PRIVACY__SPECIAL_TRAITS", "true")
    assert Workspace(tmp_path).context.taxonomy.ids == VISPR.ids
