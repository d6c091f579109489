"""Attribution methods on the default recipe."""

import numpy as np
import torch

from connectors.media.images import read_image
from hitl.inference.classifier_factory import load_active_classifier
from saliency.attribution import PIXEL_ATTRIBUTION_METHODS
from saliency.heatmap import is_blank, resize_map
from training.common.preprocessing import resize_to_batch


def explain_square(workspace, image_path, method):
    (result,) = workspace.explain(image_path, out=image_path.parents[1] / "maps", attribute="square", method=method)
    return np.load(result.map)


def test_patch_methods_highlight_the_square(trained_workspace, tmp_path):
    for method in ("fast", "grad_cam"):
        for seed in (1, 3, 5, 7):
            saliency_map = explain_square(trained_workspace, tmp_path / "in" / f"{seed}.png", method)
            quadrant_means = resize_map(saliency_map, 32, 32).reshape(2, 16, 2, 16).mean((1, 3))
            assert quadrant_means.argmax() == 0, f"{method} on image {seed}"


def test_pixel_methods_attribute_through_encoder_and_head(trained_workspace, tmp_path):
    """The small encoder has random weights, so its pixel attributions need not highlight the square."""
    classifier = load_active_classifier(trained_workspace.context)
    encoder = classifier.feature_store.encoder
    entity_scores = torch.zeros(1, len(classifier.head.entity_types), device=encoder.device)

    def compute_logits(pixels):
        return classifier.head(*encoder.backbone(pixels), entity_scores)

    image_path = tmp_path / "in" / "1.png"
    pixels = resize_to_batch([read_image(image_path).pixels], encoder.backbone.input_size, encoder.device)
    for method, compute_map in PIXEL_ATTRIBUTION_METHODS.items():
        saliency_map = explain_square(trained_workspace, image_path, method)
        assert saliency_map.ndim == 2
        assert not is_blank(saliency_map)
        np.testing.assert_allclose(saliency_map, compute_map(compute_logits, pixels, 0), atol=1e-5, err_msg=method)
        assert not np.allclose(saliency_map, explain_square(trained_workspace, tmp_path / "in" / "2.png", method))
