"""Conversion of decoded images to model inputs."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from training.common.types import Pixels


def resize_to_batch(images: Sequence[Pixels], input_size: int, device: torch.device) -> Tensor:
    """Returns (images, 3, input_size, input_size) values in [0, 1].

    Images are stretched rather than cropped, so that the patch grid spans each whole image.
    """

    def resize_image(image: Pixels) -> Pixels:
        return np.asarray(Image.fromarray(image).resize((input_size, input_size), Image.Resampling.BILINEAR))

    with ThreadPoolExecutor(torch.get_num_threads()) as executor:
        resized = np.array(list(executor.map(resize_image, images)))
    return torch.from_numpy(resized).to(device).permute(0, 3, 1, 2) / 255
