"""Simulated raters, and the number of actions that their annotations take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import Box, ParsedAnnotation
from hitl.algorithms.box_fusion import compute_iou

type GroundTruth = Mapping[str, Sequence[Box] | None]  # an image's known attributes: their boxes, or None if absent

SMALL_OBJECT_AREA = 0.01  # as a fraction of the image
MIN_PREFILL_IOU = 0.5  # from which a pre-filled box is left unedited
ACTIONS_PER_DELETION = 2


@dataclass(frozen=True)
class RaterErrorModel:
    """`box_noise` is the standard deviation of a drawn edge, as a fraction of the box's size."""

    name: str
    false_negative_rate: float = 0
    small_object_false_negative_rate: float = 0
    false_positive_rate: float = 0
    box_noise: float = 0

    def sample_vote(self, true_boxes: Sequence[Box] | None, rng: np.random.Generator) -> bool:
        """`true_boxes` is None for an absent attribute."""
        if true_boxes is None:
            return rng.random() < self.false_positive_rate
        max_area = max(((right - left) * (bottom - top) for left, top, right, bottom in true_boxes), default=1)
        if max_area < SMALL_OBJECT_AREA:
            return rng.random() >= self.small_object_false_negative_rate
        return rng.random() >= self.false_negative_rate

    def sample_annotation(
        self,
        form: Form,
        attributes: Sequence[str],
        prefill: Mapping[str, Sequence[Box]],
        ground_truth: GroundTruth,
        rng: np.random.Generator,
    ) -> tuple[ParsedAnnotation, int]:
        """Returns the annotation and its action count. An attribute with no ground truth is marked unsure.

        One action each: submitting, a yes or an unsure, drawing a box, and the GDPR judgment.
        """
        votes = {name: self.sample_vote(ground_truth[name], rng) for name in attributes if name in ground_truth}
        if self.false_negative_rate == 1:  # marks nothing, not even unsure
            votes = dict.fromkeys(attributes, False)
        unsure_count = len(attributes) - len(votes)
        action_count = 1 + unsure_count
        if not form.supports_boxes:
            return ParsedAnnotation(votes), action_count + sum(votes.values())
        action_count += 1  # the GDPR judgment
        boxes = {}
        for name in attributes:
            is_marked = votes.get(name, False)
            true_boxes = (ground_truth.get(name) or []) if is_marked else []
            prefilled_boxes = prefill.get(name, [])
            kept_boxes = [box for box in prefilled_boxes if _matches_any(box, true_boxes)]
            drawn_boxes = [self._sample_box(box, rng) for box in true_boxes if not _matches_any(box, kept_boxes)]
            action_count += ACTIONS_PER_DELETION * (len(prefilled_boxes) - len(kept_boxes)) + len(drawn_boxes)
            if drawn_boxes or (is_marked and not kept_boxes):
                action_count += 1  # selecting or ticking the attribute
            if kept_boxes or drawn_boxes:
                boxes[name] = kept_boxes + drawn_boxes
        return ParsedAnnotation(votes, boxes, personal_data=any(votes.values())), action_count

    def _sample_box(self, true_box: Box, rng: np.random.Generator) -> Box:
        sizes = np.tile(np.subtract(true_box[2:], true_box[:2]), 2)
        left, top, right, bottom = (true_box + sizes * rng.normal(0, self.box_noise, 4)).clip(0, 1).tolist()
        return (left, top, right, bottom) if left < right and top < bottom else true_box


def _matches_any(box: Box, other_boxes: Sequence[Box]) -> bool:
    return any(compute_iou(np.array(box), np.array(other_box)) >= MIN_PREFILL_IOU for other_box in other_boxes)


# The names appear in the JSON output.
PERFECT_RATER = RaterErrorModel("perfect")
CAREFUL_RATER = RaterErrorModel(
    "careful", false_negative_rate=0.15, small_object_false_negative_rate=0.3, false_positive_rate=0.003, box_noise=0.1
)
CARELESS_RATER = RaterErrorModel(
    "sloppy", false_negative_rate=0.4, small_object_false_negative_rate=0.4, false_positive_rate=0.01, box_noise=0.1
)
CONSTANT_RATER = RaterErrorModel("idle", false_negative_rate=1, small_object_false_negative_rate=1)

CROWDS = {
    "perfect": [PERFECT_RATER],
    "reference": [CAREFUL_RATER] * 8 + [CARELESS_RATER] * 3 + [CONSTANT_RATER],
}
