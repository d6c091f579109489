import pytest

from hitl.algorithms.verdicts import REMEDIES, AttributeEvidence, decide_verdict
from hitl.schemas.verdicts import Verdict


@pytest.mark.parametrize(
    ("true_positive_count", "false_negative_count", "false_positive_count", "ratings", "expected"),
    [
        (5, 4, 0, [], Verdict.TOO_FEW_POSITIVES),
        (20, 1, 2, [3] * 6 + [0, 1, 5], Verdict.NO_WEAKNESS),
        (20, 1, 2, [1, 5] * 4, Verdict.PARTIAL_COVERAGE),
        (12, 8, 2, [3] * 9, Verdict.FALSE_NEGATIVES),
        (20, 1, 30, [3] * 9, Verdict.FALSE_POSITIVES),
        (20, 1, 30, [0] * 9, Verdict.WRONG_EVIDENCE),
        (20, 1, 2, [0] * 2, Verdict.NO_WEAKNESS),
        (20, 1, 2, [1, 2, 2, 1, 3, 5], Verdict.PARTIAL_COVERAGE),
        (20, 1, 2, [4, 5, 5, 4, 3, 1], Verdict.EXCESS_COVERAGE),
    ],
)
def test_decide_verdict_follows_counts_and_ratings(
    true_positive_count, false_negative_count, false_positive_count, ratings, expected
):
    evidence = AttributeEvidence(
        labeled_count=100,
        true_positives=range(true_positive_count),
        false_negatives=range(false_negative_count),
        false_positives=range(false_positive_count),
        coverage_ratings=dict(enumerate(ratings)),
    )
    verdict, proportion = decide_verdict(evidence, recall_target=0.9)
    assert verdict == expected
    assert REMEDIES[verdict]
    assert len(proportion.image_ids) >= 2
    lower_bound, upper_bound = proportion.interval
    assert lower_bound < len(proportion.image_ids) / proportion.total_count <= upper_bound
