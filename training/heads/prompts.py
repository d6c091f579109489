"""Text prompts, which define a zero-shot classifier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files

from torch import Tensor
from torch.nn.functional import normalize

PROMPT_TEMPLATES = ("{}", "there is {} in the scene.")

# Common objects: the negative prompts that all attributes share.
BACKGROUND_PHRASES = (files(__package__) / "background.txt").read_text(encoding="utf-8").splitlines()


@dataclass(frozen=True)
class PromptSet:
    """The zero-shot definition of one attribute.

    Attributes:
        prompts: Descriptions of the attribute.
        negative_prompts: Descriptions of things that only resemble it.
        logit_bias: Added to its initial logit.
        entity_types: The detected entities that are evidence for it.
    """

    prompts: Sequence[str]
    negative_prompts: Sequence[str] = ()
    logit_bias: float = 0.0
    entity_types: Sequence[str] = ()


def embed_phrases(phrases: Sequence[str], embed_texts: Callable[[list[list[str]]], Tensor]) -> Tensor:
    """Returns (phrases, width) unit vectors. `embed_texts` returns one vector for each group of sentences."""
    groups = [[template.format(phrase) for template in PROMPT_TEMPLATES] for phrase in phrases]
    return normalize(embed_texts(groups), dim=1)
