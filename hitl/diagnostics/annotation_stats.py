"""Inter-rater agreement and the other annotation statistics of Somai's thesis."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from connectors.labelstudio.forms import Form
from hitl.algorithms.agreement import compute_fleiss_kappa, compute_krippendorff_alpha, get_agreement_band
from hitl.diagnostics.responses import RaterResponse
from hitl.labels.votes import LabelKey
from hitl.schemas.diagnostics import (
    CoOccurrence,
    CountChange,
    FleissKappa,
    IdentifierCount,
    KrippendorffAlpha,
    Question,
)
from training.evaluation.metrics import compute_nan_mean

MIN_MARKED_IMAGE_COUNT = 5  # for a kappa over the images with a positive vote
MAX_CO_OCCURRENCE_COUNT = 4  # per attribute


class VoteCount(NamedTuple):
    negative: int
    positive: int


VoteCounts = Mapping[LabelKey, VoteCount]


def count_votes(responses: Sequence[RaterResponse]) -> dict[Question, VoteCounts]:
    """Counts one vote per rater. A study asks what is personal data, so there an unmarked attribute is a negative."""
    votes: dict[Question, dict[LabelKey, dict[int, bool]]] = defaultdict(lambda: defaultdict(dict))
    for response in responses:
        task = response.task
        question = Question.STUDY if task.form == Form.STUDY else Question.PRESENCE
        default_votes = dict.fromkeys(task.attributes, False) if question == Question.STUDY else {}
        for attribute_id, is_positive in (default_votes | response.annotation.votes).items():
            votes[question][task.image_id, attribute_id][response.rater_id] = is_positive
    return {
        question: {key: _create_vote_count(list(by_rater.values())) for key, by_rater in votes_by_key.items()}
        for question, votes_by_key in votes.items()
    }


def _create_vote_count(votes: list[bool]) -> VoteCount:
    return VoteCount(negative=votes.count(False), positive=votes.count(True))


def compute_alpha(question: Question, vote_counts: VoteCounts) -> KrippendorffAlpha | None:
    """Returns None if no label has two votes."""
    counts_by_image = defaultdict(list)
    for (image_id, _), count in vote_counts.items():
        if sum(count) >= 2:
            counts_by_image[image_id].append(count)
    if not counts_by_image:
        return None
    image_alphas = [compute_krippendorff_alpha(counts) for counts in counts_by_image.values()]
    return KrippendorffAlpha(
        question=question,
        images=len(counts_by_image),
        alpha=compute_krippendorff_alpha(list(vote_counts.values())),
        mean_over_images=compute_nan_mean([alpha for alpha in image_alphas if alpha is not None]),
    )


def iter_kappas(question: Question, vote_counts: VoteCounts) -> Iterator[FleissKappa]:
    counts_by_attribute = defaultdict(list)
    for (_, attribute_id), count in vote_counts.items():
        if sum(count) >= 2:
            counts_by_attribute[attribute_id].append(count)
    for attribute_id, counts in counts_by_attribute.items():
        marked_counts = [count for count in counts if count.positive]
        kappa = compute_fleiss_kappa(counts)
        marked_kappa = compute_fleiss_kappa(marked_counts) if len(marked_counts) >= MIN_MARKED_IMAGE_COUNT else None
        yield FleissKappa(
            question=question,
            attribute=attribute_id,
            images=len(counts),
            kappa=kappa,
            band=get_agreement_band(kappa),
            marked_images=len(marked_counts),
            marked_kappa=marked_kappa,
            marked_band=get_agreement_band(marked_kappa),
        )


def iter_count_changes(
    question: Question, vote_counts: VoteCounts, imported_labels: Mapping[LabelKey, bool]
) -> Iterator[CountChange]:
    shared_keys = [key for key in vote_counts if key in imported_labels]
    imported_counts = Counter(name for image_id, name in shared_keys if imported_labels[image_id, name])
    rater_counts = Counter(name for image_id, name in shared_keys if vote_counts[image_id, name].positive)
    for name in imported_counts | rater_counts:
        relative_change = rater_counts[name] / imported_counts[name] - 1 if imported_counts[name] else None
        yield CountChange(question, name, imported_counts[name], rater_counts[name], relative_change)


def iter_co_occurrences(
    question: Question, vote_counts: VoteCounts, imported_labels: Mapping[LabelKey, bool]
) -> Iterator[CoOccurrence]:
    """An attribute is disputed if it has a negative vote, and also a positive vote or a positive imported label."""
    marked_by_image: dict[int, list[str]] = defaultdict(list)
    disputed_by_attribute: dict[str, list[int]] = {attribute_id: [] for _, attribute_id in vote_counts}
    for (image_id, attribute_id), count in vote_counts.items():
        if count.positive:
            marked_by_image[image_id].append(attribute_id)
        if count.negative and (count.positive or imported_labels.get((image_id, attribute_id))):
            disputed_by_attribute[attribute_id].append(image_id)
    for attribute_id, image_ids in disputed_by_attribute.items():
        other_ids = [name for image_id in image_ids for name in marked_by_image[image_id] if name != attribute_id]
        for other_id, image_count in Counter(other_ids).most_common(MAX_CO_OCCURRENCE_COUNT):
            yield CoOccurrence(question, attribute_id, other_id, image_count, len(image_ids))


def count_identifiers(responses: Sequence[RaterResponse]) -> list[IdentifierCount]:
    marked_counts: Counter[str] = Counter()
    alone_counts: Counter[str] = Counter()
    combination_counts: Counter[str] = Counter()
    for response in responses:
        if not Form(response.task.form).supports_boxes:
            continue
        annotation = response.annotation
        marked_counts.update(name for name, is_positive in annotation.votes.items() if is_positive)
        if len(annotation.identifying) == 1:
            alone_counts.update(annotation.identifying)
        else:
            combination_counts.update(annotation.identifying)
    return [
        IdentifierCount(name, marked_count, alone_counts[name], combination_counts[name])
        for name, marked_count in marked_counts.most_common()
    ]
