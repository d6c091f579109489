"""The stored form of everything that a head takes from the taxonomy. Importing this module loads no torch."""

from typing import Any

from hitl.taxonomy import Taxonomy


def serialize_prompt_set(taxonomy: Taxonomy) -> list[Any]:
    """Returns [id, prompts, negative prompts, logit bias, entity types] for each attribute.

    A model whose stored value differs from the current one is retrained.
    """
    return [
        [
            attribute.id,
            list(attribute.effective_prompts),
            list(attribute.negative_prompts),
            attribute.logit_bias,
            list(attribute.entity_types),
        ]
        for attribute in taxonomy.attributes
    ]
