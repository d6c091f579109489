"""Statistics of the raters' saliency map ratings and remarks."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from connectors.labelstudio.forms import Form
from hitl.algorithms.agreement import compute_fleiss_kappa
from hitl.diagnostics.responses import RaterResponse
from hitl.labels.votes import LabelKey
from hitl.schemas.diagnostics import RatingAgreement, WrongPredictions
from saliency.coverage import CATEGORY_BY_RATING, CoverageCategory, rate_coverage

MAX_RECENT_COUNT = 300  # of remarks to cluster, and of ratings to compare
MIN_REMARK_SIMILARITY = 0.45  # cosine, over character n-grams


def group_ratings_by_attribute(responses: Sequence[RaterResponse]) -> defaultdict[str, list[RaterResponse]]:
    ratings_by_attribute = defaultdict(list)
    for response in responses:
        if response.task.form == Form.RATING and response.annotation.votes:
            ratings_by_attribute[response.task.attributes[0]].append(response)
    return ratings_by_attribute


def summarize_wrong_predictions(attribute_id: str, ratings: Sequence[RaterResponse]) -> WrongPredictions:
    absent = [rating for rating in ratings if not rating.annotation.votes[attribute_id]]
    mislocalized = [rating for rating in ratings if rating.annotation.coverage == 0]
    remark_counts = {remark: len(members) for remark, members in cluster_remarks(absent + mislocalized).items()}
    return WrongPredictions(attribute_id, len(ratings), len(absent), len(mislocalized), remark_counts)


def cluster_remarks(responses: Sequence[RaterResponse]) -> dict[str, list[RaterResponse]]:
    """Clusters the latest remarks by spelling. Returns the clusters, largest first, by their most frequent text."""
    remarked = [response for response in responses if response.annotation.remarks.strip()][-MAX_RECENT_COUNT:]
    if not remarked:
        return {}
    # Imported here to keep scikit-learn out of `hitl status` while there are no remarks.
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfVectorizer

    def remove_stop_words(text: str) -> str:
        return " ".join(word for word in text.casefold().split() if word not in ENGLISH_STOP_WORDS) or text

    texts = [" ".join(response.annotation.remarks.split()) for response in remarked]
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), use_idf=False)
    vectors = vectorizer.fit_transform([remove_stop_words(text) for text in texts])
    is_similar = (vectors @ vectors.T).toarray() >= MIN_REMARK_SIMILARITY
    clusters = {}
    while is_similar.any():
        center = is_similar.sum(1).argmax()
        members = np.flatnonzero(is_similar[center])
        ((most_frequent_text, _),) = Counter(texts[index] for index in members).most_common(1)
        clusters[most_frequent_text] = [remarked[index] for index in members]
        is_similar[members] = False
        is_similar[:, members] = False
    return clusters


def compute_rating_agreement(
    responses: Sequence[RaterResponse], boxes: Mapping[LabelKey, Sequence[Sequence[float]]]
) -> RatingAgreement | None:
    """Compares each rating with one computed from the map that the rater saw and the image's current boxes."""
    comparable = []
    for response in responses:
        task, rating = response.task, response.annotation.coverage
        if rating is not None and (label_boxes := boxes.get((task.image_id, task.attributes[0]))):
            comparable.append((rating, task.saliency, label_boxes))
    if not comparable:
        return None
    rating_pairs = np.array(
        [
            (rating, rate_coverage(np.array(saliency_map), label_boxes))
            for rating, saliency_map, label_boxes in comparable[-MAX_RECENT_COUNT:]
        ]
    )
    category_pairs = np.array(CATEGORY_BY_RATING)[rating_pairs]
    return RatingAgreement(
        maps=len(rating_pairs),
        same_rating=float((rating_pairs[:, 0] == rating_pairs[:, 1]).mean()),
        same_category=float((category_pairs[:, 0] == category_pairs[:, 1]).mean()),
        kappa=compute_fleiss_kappa([np.bincount(pair, minlength=len(CoverageCategory)) for pair in category_pairs]),
    )
