"""SigLIP's vision and text towers, each loaded separately and on demand."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import linear, normalize, scaled_dot_product_attention

from training.common.hardware import get_dtype_name, get_fast_dtype, select_precision
from training.common.hashing import hash_strings
from training.common.hub import get_revision, load_pretrained, load_tokenizer
from training.common.serialization import save_tensors
from training.encoders.base import BaseImageEncoder, TextEmbedder, VisionBackbone
from training.encoders.int8 import quantize_linear_layers

TEXT_LENGTH = 64  # SigLIP was trained on lower-case text padded to this many tokens

log = logging.getLogger(__name__)


class SiglipBackbone(VisionBackbone):
    """Its patch and pooled vectors have unit length, and are comparable with text embeddings."""

    def __init__(self, tower: Any) -> None:
        super().__init__()
        self.tower = tower
        self.input_size = tower.config.image_size
        self.blocks = list(tower.encoder.layers)
        tower.use_head = False  # `forward` does the pooling, and shares its projections with the patches

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Each patch passes through the attention-pooling head as if it were the only token."""
        tokens = self.tower(pixel_values=(2 * pixels - 1).to(self.dtype)).last_hidden_state
        head = self.tower.head
        attention = head.attention

        def split_heads(vectors: Tensor) -> Tensor:
            return torch.unflatten(vectors, 2, (attention.num_heads, -1)).transpose(1, 2)

        query_weight, key_weight, value_weight = attention.in_proj_weight.chunk(3)
        query_bias, key_bias, value_bias = attention.in_proj_bias.chunk(3)
        query = linear(head.probe.expand(len(tokens), -1, -1), query_weight, query_bias)
        keys = linear(tokens, key_weight, key_bias)
        values = linear(tokens, value_weight, value_bias)
        attended = scaled_dot_product_attention(split_heads(query), split_heads(keys), split_heads(values))
        pooled = attended.transpose(1, 2).flatten(2)
        hidden = attention.out_proj(torch.cat([pooled, values], dim=1))
        vectors = normalize((hidden + head.mlp(head.layernorm(hidden))).float(), dim=-1)
        return vectors[:, 1:], vectors[:, 0]


class SiglipEncoder(BaseImageEncoder):
    """`model_name` is a hub model ID or a directory. `cache_directory` stores text embeddings and content hashes."""

    def __init__(
        self,
        model_name: str,
        device: torch.device,
        cache_directory: Path,
        finetuned_weights_path: Path | None = None,
        precision: str = "auto",
    ) -> None:
        super().__init__(model_name, device, finetuned_weights_path)
        self.revision = get_revision(model_name, cache_directory)
        self.precision = select_precision(precision, device)
        text_cache_key = hash_strings(model_name, str(self.revision), get_dtype_name(get_fast_dtype(device)))
        self._text_cache_directory = cache_directory / text_cache_key

    def load_pretrained_backbone(self) -> VisionBackbone:
        from transformers import SiglipVisionModel  # slow to import, and not needed for cached features

        return SiglipBackbone(load_pretrained(SiglipVisionModel.from_pretrained, self.model_name, dtype=torch.float32))

    @cached_property
    def _inference_backbone(self) -> VisionBackbone:
        backbone = self._load_backbone()
        if self.precision != "float32":
            _replace_tanh_gelu(backbone)
        if self.precision == "int8":
            quantize_linear_layers(backbone)
            return backbone
        return backbone.to(self.device, getattr(torch, self.precision))

    def embed_texts(self, groups: Sequence[Sequence[str]]) -> Tensor:
        """Caches each group on disk, and loads the text tower only if a group is missing."""
        paths = [self._text_cache_directory / f"{hash_strings(*group)}.safetensors" for group in groups]
        missing_groups = {path: group for path, group in zip(paths, groups, strict=True) if not path.exists()}
        if missing_groups:
            log.info("Encoding %d new phrases", len(missing_groups))
            embed_texts = self.load_text_embedder()
            for path, group in missing_groups.items():
                save_tensors(path, {"mean": embed_texts([group])[0]})
        return torch.stack([load_file(path)["mean"] for path in paths])

    def load_text_embedder(self) -> TextEmbedder:
        """The text tower stays in memory for as long as the result is referenced."""
        from transformers import SiglipTextModel

        tokenizer = load_tokenizer(self.model_name)
        tower = load_pretrained(SiglipTextModel.from_pretrained, self.model_name, dtype=get_fast_dtype(self.device))
        tower.to(self.device)

        @torch.no_grad()
        def embed_group(group: Sequence[str]) -> Tensor:
            sentences = [sentence.lower() for sentence in group]
            tokens = tokenizer(sentences, padding="max_length", max_length=TEXT_LENGTH, truncation=True)
            vectors = tower(input_ids=torch.tensor(tokens["input_ids"], device=self.device)).pooler_output
            return normalize(vectors.float(), dim=-1).mean(0).cpu()

        return lambda groups: torch.stack([embed_group(group) for group in groups])


def _replace_tanh_gelu(backbone: nn.Module) -> None:
    """The exact GELU is twice as fast on a CPU, and differs by less than the rounding error of reduced precision."""
    for module in list(backbone.modules()):
        if type(getattr(module, "activation_fn", None)).__name__ == "GELUTanh":
            module.activation_fn = nn.GELU()
