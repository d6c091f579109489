import json
import shutil

import pytest
import torch
from torch.nn.functional import normalize
from transformers import SiglipVisionModel

from training.common.errors import TrainingError
from training.common.hashing import hash_strings
from training.common.serialization import save_tensors
from training.encoders.siglip import SiglipEncoder

CPU = torch.device("cpu")


def test_backbone_matches_transformers_pooling_head(small_encoder, tmp_path):
    pixels = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    patches, pooled = SiglipEncoder(str(small_encoder), CPU, tmp_path).load_pretrained_backbone()(pixels)
    reference = SiglipVisionModel.from_pretrained(small_encoder)
    output = reference(pixel_values=2 * pixels - 1)
    torch.testing.assert_close(pooled, normalize(output.pooler_output))
    torch.testing.assert_close(patches[:, 5], normalize(reference.head(output.last_hidden_state[:, 5:6])))


@pytest.mark.parametrize("missing_file", ["tokenizer.json", "tokenizer_config.json"])
def test_embed_texts_with_incomplete_tokenizer_raises_and_caches_nothing(small_encoder, tmp_path, missing_file):
    encoder_directory = shutil.copytree(small_encoder, tmp_path / "encoder")
    # This class builds an empty vocabulary when its files are missing.
    (encoder_directory / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "GemmaTokenizer"}))
    (encoder_directory / missing_file).unlink()
    with pytest.raises(TrainingError, match="cannot be loaded"):
        SiglipEncoder(str(encoder_directory), CPU, tmp_path / "cache").embed_texts([["a face"]])
    assert not list((tmp_path / "cache").rglob("*.safetensors"))


def test_embed_texts_ignores_vectors_keyed_by_model_name_alone(small_encoder, tmp_path):
    stale_path = tmp_path / hash_strings(str(small_encoder)) / f"{hash_strings('a face')}.safetensors"
    save_tensors(stale_path, {"mean": torch.zeros(32)})
    assert SiglipEncoder(str(small_encoder), CPU, tmp_path).embed_texts([["a face"]]).any()
