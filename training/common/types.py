"""Array type aliases."""

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.int8]  # (images, attributes): 1 positive, 0 negative, or UNKNOWN
Scores = NDArray[np.float32]  # (images, attributes): probabilities or logits
FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]
IndexArray = NDArray[np.intp]
BoxArray = NDArray[np.float64]  # (boxes, 4): left, top, right and bottom, normalized to [0, 1]
Pixels = NDArray[np.uint8]  # (height, width, 3), RGB

UNKNOWN = -1  # a missing label, which is excluded from every loss and metric
