import pytest
import torch
from torch.nn.functional import normalize

from training.common.entities import BUILT_IN_ENTITY_TYPES
from training.features.types import Features
from training.heads.inputs import HeadInputs
from training.heads.patch import DEFAULT_ENTITY_WEIGHT, PatchHead
from training.heads.prompts import PromptSet

WIDTH = 256


@pytest.fixture
def features():
    torch.manual_seed(0)
    return Features(normalize(torch.randn(4, 16, WIDTH), dim=2), normalize(torch.randn(4, WIDTH)))


def make_head(output_count, plugin_types=()):
    phrase_embeddings = normalize(torch.randn(5, WIDTH))
    entity_types = BUILT_IN_ENTITY_TYPES + plugin_types
    head = PatchHead(phrase_embeddings, torch.rand(output_count, 5), torch.rand(output_count, 5), entity_types)
    head.patch_weight.normal_()
    head.entity_weight.normal_()
    return head


def test_head_inputs_compute_same_logits_as_forward(features):
    head = make_head(3)
    expected = head(*features.head_inputs).numpy()
    assert HeadInputs.from_features(head, features).compute_logits(head) == pytest.approx(expected, abs=0.1)


def test_from_prompts_gives_weight_to_plugin_entity_type():
    prompt_set = PromptSet(["a bank statement"], entity_types=["iban"])
    head = PatchHead.from_prompts([prompt_set], lambda groups: torch.randn(len(groups), 8), ["email", "iban"])
    assert head.entity_weight.tolist() == [[0, DEFAULT_ENTITY_WEIGHT]]


@pytest.mark.parametrize("plugin_types", [(), ("iban",)])
def test_from_tensors_restores_weights_and_entity_types(plugin_types):
    head = make_head(2, plugin_types)
    restored = PatchHead.from_tensors(head.to_tensors())
    assert restored.entity_types == head.entity_types
    torch.testing.assert_close(restored.state_dict(), head.state_dict())


def test_insert_outputs_preserves_logits_and_appends_entity_types(features):
    head = make_head(3, ("iban",))
    other = make_head(2, ("vin", "iban"))
    merged = head.insert_outputs(other, 2)
    assert merged.entity_types == (*BUILT_IN_ENTITY_TYPES, "iban", "vin")
    scores_by_type = {entity_type: torch.rand(4) for entity_type in merged.entity_types}

    def compute_logits(model):
        entity_scores = torch.stack([scores_by_type[entity_type] for entity_type in model.entity_types], dim=1)
        return model(features.patches, features.pooled, entity_scores)

    torch.testing.assert_close(compute_logits(merged)[:, [0, 1, 4]], compute_logits(head))
    torch.testing.assert_close(compute_logits(merged)[:, [2, 3]], compute_logits(other))
