"""The votes of raters and label files on each image and attribute."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from connectors.labelstudio.forms import Form
from hitl.algorithms.aggregation import AggregationResult, AggregationRule, aggregate_votes
from hitl.algorithms.box_fusion import is_unedited_prefill
from hitl.algorithms.rater_model import RaterModel, VoteTable
from hitl.labels.parsing import parse_annotation
from hitl.storage.database import Session
from hitl.storage.repositories.rows import MAX_PARAMETER_COUNT
from hitl.storage.repositories.votes import iter_counted_annotations, iter_imported_labels
from hitl.storage.tables import AggregationState, Task
from hitl.taxonomy import PERSONAL_DATA

type LabelKey = tuple[int, str]  # image id and attribute id
type VotesByKey = Mapping[LabelKey, Sequence[Vote]]

IMPORTED_LABEL_WEIGHT = 1.1  # so that a label file wins a tie
UNEDITED_PREFILL_WEIGHT = 0.5
_LABEL_FILE_RATER = "file"  # the stored name of all label files in the rater model
_TARGETED_FORMS = (Form.QUICK_CHECK, Form.RATING)


@dataclass(frozen=True)
class Vote:
    """One opinion on one image and attribute.

    Attributes:
        voter: A rater's id, or the name of a label file.
        is_trusted: Whether it comes from the lead or a label file.
        task: None for a label file.
    """

    voter: str
    present: bool
    boxes: Sequence[Sequence[float]]
    weight: float
    is_trusted: bool
    task: Task | None = None

    @property
    def form(self) -> str | None:
        return self.task.form if self.task else None

    @property
    def is_unedited_prefill(self) -> bool:
        return self.weight == UNEDITED_PREFILL_WEIGHT


def load_votes(session: Session, image_ids: Sequence[int]) -> dict[LabelKey, list[Vote]]:
    """Returns each key's votes: the label file's, then the raters' from the oldest, with reviews last."""
    votes_by_key: dict[LabelKey, list[Vote]] = defaultdict(list)
    for batch in batched(image_ids, MAX_PARAMETER_COUNT):
        for label in iter_imported_labels(session, batch):
            vote = Vote(label.source, label.present, label.boxes, IMPORTED_LABEL_WEIGHT, is_trusted=True)
            votes_by_key[label.image_id, label.attribute].append(vote)
        for key, vote_by_rater in _load_latest_rater_votes(session, batch).items():
            votes_by_key[key] = _drop_contradicted_prefills([*votes_by_key[key], *vote_by_rater.values()])
    return votes_by_key


def is_authoritative(votes: Sequence[Vote]) -> bool:
    """Whether the last vote decides without aggregation: it is the lead's review, or only a label file voted."""
    return votes[-1].form in (None, Form.REVIEW)


def build_vote_table(votes_by_key: VotesByKey) -> VoteTable:
    """Each key becomes one item, in the mapping's order."""
    all_votes = [vote for votes in votes_by_key.values() for vote in votes]
    vote_counts = np.array([len(votes) for votes in votes_by_key.values()], np.intp)
    is_targeted = [any(vote.form in _TARGETED_FORMS for vote in votes) for votes in votes_by_key.values()]
    return VoteTable(
        item_indices=np.repeat(np.arange(len(votes_by_key)), vote_counts),
        raters=np.array([vote.voter if vote.task else _LABEL_FILE_RATER for vote in all_votes], np.str_),
        is_positive=np.array([vote.present for vote in all_votes], bool),
        weights=np.array([vote.weight for vote in all_votes], np.float64),
        attributes=np.array([attribute for _, attribute in votes_by_key], np.str_),
        is_targeted=np.array(is_targeted, bool),
    )


def load_rater_model(session: Session) -> RaterModel:
    """Returns the model of the latest fit, or the prior if there has been none."""
    _, rater_model = _load_aggregation_state(session)
    return rater_model


def aggregate_with_stored_model(session: Session, votes_by_key: VotesByKey) -> AggregationResult:
    """Applies the rule and the rater model of the latest fit. The result is in the mapping's order."""
    rule, rater_model = _load_aggregation_state(session)
    return aggregate_votes(build_vote_table(votes_by_key), rule, rater_model)


def _load_aggregation_state(session: Session) -> tuple[AggregationRule, RaterModel]:
    state = session.get(AggregationState, 1)
    if not state:
        return AggregationRule.WEIGHTED, RaterModel.from_prior()
    return AggregationRule(state.rule), RaterModel.from_stored(state.rater_model)


def _load_latest_rater_votes(session: Session, image_ids: Sequence[int]) -> dict[LabelKey, dict[int, Vote]]:
    """Returns each rater's latest vote, or their review. A positive vote without boxes keeps their earlier boxes."""
    latest_votes: dict[LabelKey, dict[int, Vote]] = defaultdict(dict)
    for result, task, rater in iter_counted_annotations(session, image_ids):
        annotation = parse_annotation(task, result)
        judgment = {} if annotation.personal_data is None else {PERSONAL_DATA: annotation.personal_data}
        for attribute, present in (annotation.votes | judgment).items():
            vote_by_rater = latest_votes[task.image_id, attribute]
            previous_vote = vote_by_rater.pop(rater.id, None)  # reinserting moves the rater to the end
            boxes: Sequence[Sequence[float]] = annotation.boxes.get(attribute, [])
            is_unedited = is_unedited_prefill(boxes, task.prefill.get(attribute, []))
            if not boxes and present and previous_vote:
                boxes = previous_vote.boxes
            weight = UNEDITED_PREFILL_WEIGHT if is_unedited else 1
            is_trusted = rater.is_lead and not is_unedited
            vote_by_rater[rater.id] = Vote(str(rater.id), present, boxes, weight, is_trusted, task)
    return latest_votes


def _drop_contradicted_prefills(votes: list[Vote]) -> list[Vote]:
    """An unedited pre-fill is the model's prediction, so it never stands alone against a person's negative vote."""
    human_votes = [vote for vote in votes if not vote.is_unedited_prefill]
    if human_votes and not any(vote.present for vote in human_votes):
        return human_votes
    return votes
