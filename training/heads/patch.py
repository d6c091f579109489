"""The patch head: scores every patch for every attribute, and pools the top patches into the image's logit."""

from collections.abc import Callable, Mapping, Sequence
from math import isqrt
from typing import ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from training.common.entities import BUILT_IN_ENTITY_TYPES
from training.common.serialization import decode_json_tensor, encode_json_tensor
from training.heads.base import ClassifierHead
from training.heads.prompts import BACKGROUND_PHRASES, PromptSet, embed_phrases

TOP_PATCH_COUNT = 3
LOGIT_SCALE = 50.0  # converts a cosine similarity to a logit
SYNONYM_SIMILARITY = 0.97  # a background phrase this similar to a prompt is not used as its negative
DEFAULT_ENTITY_WEIGHT = 7.0  # what a detected entity adds to the zero-shot logit
WEAK_ENTITY_WEIGHTS = {"plate": 3.0, "small_face": 2.0, "small_plate": 2.0}

_ENTITY_TYPES_KEY = "entity_types"


class PatchHead(ClassifierHead):
    """A zero-shot prior from prompts, plus learned linear terms that are initially zero.

    Args:
        phrase_embeddings: (phrases, width).
        positive_phrase_weights: (attributes, phrases): each phrase's weight as a prompt of each attribute.
        negative_phrase_weights: (attributes, phrases): its weight as a negative prompt.
        entity_types: The columns of `entity_weight` and of the `entity_scores` input.
    """

    STORED_NAMES: ClassVar[Mapping[str, str]] = {
        "phrase_embeddings": "phrases",
        "positive_phrase_weights": "supporting",
        "negative_phrase_weights": "opposing",
        "patch_gain": "patch_gain",
        "patch_weight": "patch_weight",
        "pooled_gain": "pooled_gain",
        "pooled_weight": "pooled_weight",
        "entity_weight": "clue_weight",
        "bias": "bias",
    }

    phrase_embeddings: Tensor
    positive_phrase_weights: Tensor
    negative_phrase_weights: Tensor

    def __init__(
        self,
        phrase_embeddings: Tensor,
        positive_phrase_weights: Tensor,
        negative_phrase_weights: Tensor,
        entity_types: Sequence[str] = BUILT_IN_ENTITY_TYPES,
    ) -> None:
        super().__init__()
        self.entity_types = tuple(entity_types)
        self.register_buffer("phrase_embeddings", phrase_embeddings)
        self.register_buffer("positive_phrase_weights", positive_phrase_weights)
        self.register_buffer("negative_phrase_weights", negative_phrase_weights)
        output_count = len(positive_phrase_weights)
        width = phrase_embeddings.shape[1]
        # Fine-tuning checkpoints index the optimizer state by this order.
        self.patch_gain = nn.Parameter(torch.full((output_count,), 1.0))
        self.patch_weight = nn.Parameter(torch.zeros(output_count, width))
        self.pooled_gain = nn.Parameter(torch.full((output_count,), 0.6))
        self.pooled_weight = nn.Parameter(torch.zeros(output_count, width))
        self.entity_weight = nn.Parameter(torch.zeros(output_count, len(self.entity_types)))
        self.bias = nn.Parameter(torch.full((output_count,), -5.0))
        self.requires_grad_(False)

    @classmethod
    def from_prompts(
        cls,
        prompt_sets: Sequence[PromptSet],
        embed_texts: Callable[[list[list[str]]], Tensor],
        entity_types: Sequence[str] = BUILT_IN_ENTITY_TYPES,
    ) -> Self:
        """Returns a zero-shot head. `entity_types` must include those of `prompt_sets`."""
        phrases = list(BACKGROUND_PHRASES)
        for prompt_set in prompt_sets:
            phrases += [*prompt_set.prompts, *prompt_set.negative_prompts]
        columns = {phrase: column for column, phrase in enumerate(dict.fromkeys(phrases))}
        embeddings = embed_phrases(list(columns), embed_texts)
        background_count = len(BACKGROUND_PHRASES)
        positive_weights = torch.zeros(len(prompt_sets), len(columns))
        negative_weights = torch.zeros(len(prompt_sets), len(columns))
        for row, prompt_set in enumerate(prompt_sets):
            prompt_columns = [columns[phrase] for phrase in prompt_set.prompts]
            negative_columns = [columns[phrase] for phrase in prompt_set.negative_prompts]
            is_distinct = (embeddings[:background_count] @ embeddings[prompt_columns].T).amax(1) < SYNONYM_SIMILARITY
            positive_weights[row, prompt_columns] = 1 / len(prompt_columns)
            negative_weights[row, :background_count] = (is_distinct.float() + 1e-6) / background_count
            negative_weights[row, negative_columns] = 2 / background_count
        head = cls(embeddings, positive_weights, negative_weights, entity_types)
        for row, prompt_set in enumerate(prompt_sets):
            head.bias[row] += prompt_set.logit_bias
            for entity_type in prompt_set.entity_types:
                weight = WEAK_ENTITY_WEIGHTS.get(entity_type, DEFAULT_ENTITY_WEIGHT)
                head.entity_weight[row, head.entity_types.index(entity_type)] = weight
        return head

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        entity_types: Sequence[str] = BUILT_IN_ENTITY_TYPES
        if _ENTITY_TYPES_KEY in tensors:
            entity_types = decode_json_tensor(tensors[_ENTITY_TYPES_KEY])
        head = cls(tensors["phrases"], tensors["supporting"], tensors["opposing"], entity_types)
        head.load_tensors(tensors)
        return head

    def to_tensors(self) -> dict[str, Tensor]:
        """Includes the list of entity types unless it is the built-in one."""
        tensors = super().to_tensors()
        if self.entity_types != BUILT_IN_ENTITY_TYPES:
            tensors[_ENTITY_TYPES_KEY] = encode_json_tensor(self.entity_types)
        return tensors

    def insert_outputs(self, other: Self, index: int) -> Self:
        """Returns a new head with the outputs of `other` inserted before output `index`.

        Every output keeps its logits. Entity types that only `other` has are appended.
        """
        entity_types = tuple(dict.fromkeys(self.entity_types + other.entity_types))
        existing = self._pad_output_tensors((0, len(other.phrase_embeddings)), entity_types)
        inserted = other._pad_output_tensors((len(self.phrase_embeddings), 0), entity_types)
        state = {name: torch.cat([rows[:index], inserted[name], rows[index:]]) for name, rows in existing.items()}
        state["phrase_embeddings"] = torch.cat([self.phrase_embeddings.cpu(), other.phrase_embeddings.cpu()])
        head = type(self)(
            state["phrase_embeddings"], state["positive_phrase_weights"], state["negative_phrase_weights"], entity_types
        )
        head.load_state_dict(state)
        return head.to(self.bias.device)

    def _pad_output_tensors(self, phrase_padding: tuple[int, int], entity_types: Sequence[str]) -> dict[str, Tensor]:
        """Returns the tensors that have a row per output, on the CPU, with zeros for other phrases and entity types."""
        tensors = {name: tensor.cpu() for name, tensor in self.state_dict().items() if name != "phrase_embeddings"}
        for name in ("positive_phrase_weights", "negative_phrase_weights"):
            tensors[name] = pad(tensors[name], phrase_padding)
        columns = [entity_types.index(entity_type) for entity_type in self.entity_types]
        entity_weight = torch.zeros(len(self.bias), len(entity_types))
        entity_weight[:, columns] = tensors["entity_weight"]
        tensors["entity_weight"] = entity_weight
        return tensors

    def compute_prior(self, vectors: Tensor) -> Tensor:
        """Maps (..., width) to (..., attributes): the log odds of each attribute's prompts against its negatives."""
        affinities = (LOGIT_SCALE * vectors @ self.phrase_embeddings.T).exp()
        return (affinities @ self.positive_phrase_weights.T).log() - (affinities @ self.negative_phrase_weights.T).log()

    def compute_patch_logits(self, patches: Tensor) -> Tensor:
        """Returns (images, attributes, rows, columns)."""
        grid_size = isqrt(patches.shape[1])
        logits = self.patch_gain * self.compute_prior(patches) + patches @ self.patch_weight.T
        return logits.transpose(1, 2).reshape(len(patches), -1, grid_size, grid_size)

    def forward(self, patches: Tensor, pooled: Tensor, entity_scores: Tensor) -> Tensor:
        patch_logits: Tensor = self.logit_maps(self.compute_patch_logits(patches))
        patch_term = patch_logits.flatten(2).topk(TOP_PATCH_COUNT, dim=2).values.mean(2)
        pooled_term = self.pooled_gain * self.compute_prior(pooled) + pooled @ self.pooled_weight.T
        return patch_term + pooled_term + entity_scores @ self.entity_weight.T + self.bias
