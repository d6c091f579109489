"""A fast, functional form of `PatchHead.forward` over precomputed priors, for training."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag

from training.common.hardware import get_fast_dtype
from training.common.types import Scores
from training.features.types import Features
from training.heads.patch import TOP_PATCH_COUNT, PatchHead


@dataclass(frozen=True)
class HeadInputs:
    """Features with their zero-shot priors, which training does not change."""

    patches: Tensor  # (images, patches, width)
    pooled: Tensor  # (images, width)
    entity_scores: Tensor  # (images, entity types)
    patch_prior: Tensor  # (images, attributes, patches)
    pooled_prior: Tensor  # (images, attributes)

    @classmethod
    def from_features(cls, head: PatchHead, features: Features) -> Self:
        patches, pooled, entity_scores = features.head_inputs
        return cls(
            patches=patches.to(get_fast_dtype(patches.device)),
            pooled=pooled,
            entity_scores=entity_scores,
            patch_prior=head.compute_prior(patches).mT.contiguous(),
            pooled_prior=head.compute_prior(pooled),
        )

    @classmethod
    def concatenate(cls, parts: Iterable[Self], image_count: int) -> Self:
        """Copies `parts` into preallocated tensors one at a time, so that they need not all be in memory."""
        outputs: list[Tensor] = []
        start = 0
        for part in parts:
            if not outputs:
                outputs = [tensor.new_empty(image_count, *tensor.shape[1:]) for tensor in part._tensors]
            stop = start + len(part.pooled)
            for output, tensor in zip(outputs, part._tensors, strict=True):
                output[start:stop] = tensor
            start = stop
        return cls(*outputs)

    @property
    def _tensors(self) -> tuple[Tensor, ...]:
        return self.patches, self.pooled, self.entity_scores, self.patch_prior, self.pooled_prior

    @property
    def byte_count(self) -> int:
        return sum(tensor.nbytes for tensor in self._tensors)

    def select_rows(self, rows: Sequence[int]) -> Self:
        indices = torch.tensor(rows, device=self.pooled.device)
        return type(self)(*(tensor.index_select(0, indices) for tensor in self._tensors))

    def compute_logits(self, head: PatchHead) -> Scores:
        parameters = dict(head.named_parameters())
        return (self.compute_patch_term(parameters) + self.compute_global_term(parameters)).cpu().numpy()

    def compute_patch_term(
        self, parameters: Mapping[str, Tensor], columns: Tensor | None = None, excluded_patches: Tensor | None = None
    ) -> Tensor:
        """Returns the mean logit of the top patches. Gradients flow through those patches only.

        Args:
            parameters: A `PatchHead`'s parameters by name.
            columns: (images, count): the attributes to compute per image, to which `patch_prior` is already reduced.
            excluded_patches: A mask, shaped like `patch_prior`, of the patches that cannot be selected.
        """
        gain = parameters["patch_gain"]
        weight = parameters["patch_weight"].to(self.patches.dtype)
        if columns is not None:
            gain = gain[columns]
            weight = embedding(columns, weight)
        image_count, patch_count, _ = self.patches.shape
        with torch.no_grad():
            patch_logits = torch.bmm(weight.expand(image_count, -1, -1), self.patches.mT).float()
            patch_logits.addcmul_(gain[..., None], self.patch_prior)
            if excluded_patches is not None:
                patch_logits.masked_fill_(excluded_patches, -torch.inf)
            top_indices = patch_logits.topk(TOP_PATCH_COUNT, dim=2, sorted=False).indices
            offsets = patch_count * torch.arange(image_count, device=patch_logits.device)[:, None, None]
            top_means = embedding_bag((top_indices + offsets).flatten(0, 1), self.patches.flatten(0, 1))
            top_means = top_means.view(*top_indices.shape[:2], -1)
        prior_term = gain * self.patch_prior.gather(2, top_indices).mean(2)
        return prior_term + (top_means * weight).sum(2, dtype=torch.float32)

    def compute_global_term(self, parameters: Mapping[str, Tensor]) -> Tensor:
        """Returns the rest of the logit: the pooled term, the entity term and the bias."""
        pooled_term = parameters["pooled_gain"] * self.pooled_prior + self.pooled @ parameters["pooled_weight"].T
        return pooled_term + self.entity_scores @ parameters["entity_weight"].T + parameters["bias"]
