"""Derives the stored labels from the votes."""

from collections.abc import Collection, Sequence
from itertools import batched
from statistics import fmean

import numpy as np

from connectors.labelstudio.forms import Form
from hitl.algorithms.aggregation import UNDECIDED
from hitl.algorithms.box_fusion import fuse_boxes
from hitl.labels.votes import LabelKey, Vote, VotesByKey, aggregate_with_stored_model, is_authoritative, load_votes
from hitl.storage.database import Session
from hitl.storage.repositories.votes import (
    LabelValues,
    delete_labels,
    load_labels,
    record_label_revisions,
    upsert_labels,
)
from hitl.taxonomy import PERSONAL_DATA

REVIEW_ORIGIN = "the lead's review"
BATCH_SIZE = 500  # images


def derive_labels(session: Session, image_ids: Collection[int]) -> int:
    """Updates the images' labels. Returns the number of images on which a label's presence or boxes changed."""
    revised_count = 0
    for batch in batched(sorted(image_ids), BATCH_SIZE):
        old_labels = load_labels(session, batch)
        new_labels = _compute_labels(session, load_votes(session, batch))
        changed_keys = {key for key in old_labels | new_labels if old_labels.get(key) != new_labels.get(key)}
        revised_ids = {key[0] for key in changed_keys if _affects_training(old_labels.get(key), new_labels.get(key))}
        delete_labels(session, revised_ids)
        updates = {key: label for key, label in new_labels.items() if key in changed_keys or key[0] in revised_ids}
        upsert_labels(session, updates)
        record_label_revisions(session, revised_ids)
        revised_count += len(revised_ids)
    return revised_count


def _affects_training(old_label: LabelValues | None, new_label: LabelValues | None) -> bool:
    """Another rater who agrees changes a label's origin and probability, neither of which is a training target."""
    if old_label is None or new_label is None:
        return True
    return old_label.present != new_label.present or old_label.boxes != new_label.boxes


def _compute_labels(session: Session, votes_by_key: VotesByKey) -> dict[LabelKey, LabelValues]:
    """An undecided key gets no label."""
    aggregated_probabilities = _compute_probabilities(session, votes_by_key)
    labels = {}
    for key, votes in votes_by_key.items():
        probability = aggregated_probabilities.get(key, float(votes[-1].present))
        if probability == UNDECIDED:
            continue
        present = probability > UNDECIDED
        boxes = _merge_boxes(votes) if present else []
        labels[key] = LabelValues(present, boxes, _describe_origin(votes), probability, _is_confirmed(votes))
    return labels


def _compute_probabilities(session: Session, votes_by_key: VotesByKey) -> dict[LabelKey, float]:
    """Returns the probabilities of the keys that have no authoritative vote."""
    votes_to_aggregate = {key: votes for key, votes in votes_by_key.items() if not is_authoritative(votes)}
    if not votes_to_aggregate:
        return {}
    result = aggregate_with_stored_model(session, votes_to_aggregate)
    probabilities = dict(zip(votes_to_aggregate, result.probabilities.tolist(), strict=True))
    for key, votes in votes_to_aggregate.items():
        if key[1] == PERSONAL_DATA:  # a judgment, on which all raters have the same weight
            probabilities[key] = round(fmean(vote.present for vote in votes), 3)
    return probabilities


def _merge_boxes(votes: Sequence[Vote]) -> list[list[float]]:
    """Unedited pre-fills are used only if nobody drew or corrected a box."""
    boxed_votes = [vote for vote in votes if vote.boxes]
    if not boxed_votes:
        return []
    human_votes = [vote for vote in boxed_votes if not vote.is_unedited_prefill]
    boxes_by_voter = [np.array(vote.boxes) for vote in human_votes or boxed_votes]
    merged_boxes = fuse_boxes(boxes_by_voter) if len(boxes_by_voter) > 1 else boxes_by_voter[0]
    return list(merged_boxes.tolist())


def _describe_origin(votes: Sequence[Vote]) -> str:
    if votes[-1].form == Form.REVIEW:
        return REVIEW_ORIGIN
    sources = [vote.voter for vote in votes if not vote.task]
    rater_count = len(votes) - len(sources)
    if rater_count:
        sources.insert(0, "1 rater" if rater_count == 1 else f"{rater_count} raters")
    return " and ".join(sources)


def _is_confirmed(votes: Sequence[Vote]) -> bool:
    if is_authoritative(votes):
        return True
    is_unanimous = len({vote.present for vote in votes}) == 1
    return is_unanimous and any(vote.is_trusted for vote in votes)
