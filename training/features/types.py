"""The output of an encoder."""

from dataclasses import dataclass

from torch import Tensor

from training.common.entities import BUILT_IN_ENTITY_TYPES


@dataclass(frozen=True)
class Features:
    """The features of a batch of images.

    Attributes:
        patches: (images, patches, width), for a square grid in row-major order.
        pooled: (images, width).
        entity_scores: (images, entity types), in the order of the head's entity types. None means zeros for the
            built-in types.
    """

    patches: Tensor
    pooled: Tensor
    entity_scores: Tensor | None = None

    @property
    def head_inputs(self) -> tuple[Tensor, Tensor, Tensor]:
        """The arguments of a classifier head's `forward`."""
        entity_scores = self.entity_scores
        if entity_scores is None:
            entity_scores = self.pooled.new_zeros(len(self.pooled), len(BUILT_IN_ENTITY_TYPES))
        return self.patches, self.pooled, entity_scores
