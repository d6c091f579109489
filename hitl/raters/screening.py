"""Bans raters who are too fast, repeat one response, or fail gold tasks.

The GDPR judgment is an opinion, so it is never screened.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from itertools import takewhile
from math import prod
from statistics import median

from scipy.special import bdtrc

from hitl.labels.parsing import parse_annotation
from hitl.raters.accounts import ban_rater
from hitl.schemas.enums import TaskPurpose
from hitl.storage.database import Session
from hitl.storage.repositories.annotations import count_peer_signatures, list_screened_annotations
from hitl.storage.tables import Annotation, Rater, Task

type AnnotatedTask = tuple[Annotation, Task]

# The null hypothesis: the worst rates of an honest rater. A ban needs a record that is very unlikely even at these.
MAX_FALSE_NEGATIVE_RATE = 0.5
MAX_FALSE_POSITIVE_RATE = 0.15
MAX_KEPT_PREFILL_RATE = 0.15
MAX_EXCESS_REPEAT_RATE = 0.25  # of the tasks on which other raters respond differently

GOLD_SIGNIFICANCE_LEVEL = 1e-3
STREAK_SIGNIFICANCE_LEVEL = 1e-4  # lower, because a streak can start at any annotation

# In annotations.
SPEED_WINDOW = 10
STREAK_WINDOW = 60
GOLD_WINDOW = 100
MIN_STREAK_LENGTH = 5
MIN_CONCURRENT_PEER_COUNT = 5

PEER_LOOKBACK = timedelta(minutes=10)

_SCREENED_PURPOSES = (TaskPurpose.LABEL, TaskPurpose.TEST, TaskPurpose.GOLD)

logger = logging.getLogger(__name__)


class BanReason(StrEnum):
    """Templates for `Rater.ban_reason`, which is stored and appears in JSON."""

    TOO_FAST = "answered too fast to have looked: {seconds:.1f} s a task"
    REPEATED_RESPONSE = "gave the same answer {length} times running: {signature}"
    KEPT_PREFILLS = "kept {error_count} of {total_count} wrong pre-fills in hidden checks"
    FALSE_NEGATIVES = "missed {error_count} of {total_count} things in hidden checks"
    FALSE_POSITIVES = "marked {error_count} of {total_count} things that were not there in hidden checks"


@dataclass
class GoldTaskStats:
    """A rater's votes on gold tasks. An absent attribute with a pre-fill counts as a wrong pre-fill only."""

    positive_count: int = 0
    false_negative_count: int = 0
    negative_count: int = 0
    false_positive_count: int = 0
    wrong_prefill_count: int = 0
    kept_prefill_count: int = 0

    @property
    def vote_count(self) -> int:
        return self.positive_count + self.negative_count + self.wrong_prefill_count

    @property
    def error_count(self) -> int:
        return self.false_negative_count + self.false_positive_count + self.kept_prefill_count

    def add_vote(self, task: Task, attribute_id: str, is_positive: bool) -> None:
        if attribute_id in task.gold_positives:
            self.positive_count += 1
            if not is_positive:
                self.false_negative_count += 1
        elif attribute_id in task.prefill:
            self.wrong_prefill_count += 1
            if is_positive:
                self.kept_prefill_count += 1
        else:
            self.negative_count += 1
            if is_positive:
                self.false_positive_count += 1


def screen_rater(session: Session, rater: Rater, min_median_seconds: float) -> None:
    """Bans the rater, unless they are the lead, if their recent annotations fail a test."""
    if rater.is_lead or rater.ban_reason:
        return
    reason = (
        _check_speed(session, rater, min_median_seconds)
        or _check_streak(session, rater)
        or _check_gold_tasks(get_gold_task_stats(session, rater))
    )
    if reason:
        logger.warning("Stopped the rater %s, who %s. `hitl raters restore` reverses that", rater.name, reason)
        ban_rater(session, rater, reason)


def list_current_streak(session: Session, rater: Rater) -> list[AnnotatedTask]:
    """Returns the rater's latest annotations that share one response signature, newest first."""
    rows = list_screened_annotations(session, rater, _SCREENED_PURPOSES, STREAK_WINDOW)
    if not rows:
        return []
    signature = rows[0][0].response_signature
    return list(takewhile(lambda row: row[0].response_signature == signature, rows))


def get_gold_task_stats(session: Session, rater: Rater) -> GoldTaskStats:
    return _count_gold_votes(list_screened_annotations(session, rater, [TaskPurpose.GOLD], GOLD_WINDOW))


def _check_speed(session: Session, rater: Rater, min_median_seconds: float) -> str | None:
    rows = list_screened_annotations(session, rater, _SCREENED_PURPOSES, SPEED_WINDOW)
    durations = [annotation.duration_seconds for annotation, _ in rows if annotation.duration_seconds is not None]
    if len(durations) == SPEED_WINDOW and median(durations) < min_median_seconds:
        return BanReason.TOO_FAST.format(seconds=median(durations))
    return None


def _check_streak(session: Session, rater: Rater) -> str | None:
    streak = list_current_streak(session, rater)
    if len(streak) >= MIN_STREAK_LENGTH and _compute_streak_probability(session, streak) < STREAK_SIGNIFICANCE_LEVEL:
        return BanReason.REPEATED_RESPONSE.format(length=len(streak), signature=streak[0][0].response_signature)
    return None


def _check_gold_tasks(stats: GoldTaskStats) -> str | None:
    """Runs a one-sided binomial test on each kind of error."""
    tests = (
        (stats.kept_prefill_count, stats.wrong_prefill_count, MAX_KEPT_PREFILL_RATE, BanReason.KEPT_PREFILLS),
        (stats.false_negative_count, stats.positive_count, MAX_FALSE_NEGATIVE_RATE, BanReason.FALSE_NEGATIVES),
        (stats.false_positive_count, stats.negative_count, MAX_FALSE_POSITIVE_RATE, BanReason.FALSE_POSITIVES),
    )
    for error_count, total_count, max_rate, reason in tests:
        if error_count and bdtrc(error_count - 1, total_count, max_rate) < GOLD_SIGNIFICANCE_LEVEL:
            return reason.format(error_count=error_count, total_count=total_count)
    return None


def _compute_streak_probability(session: Session, streak: Sequence[AnnotatedTask]) -> float:
    """Returns its probability for an honest rater, from other raters' responses and from the gold tasks in it."""
    peer_rates = _estimate_peer_rates(session, first_annotation=streak[-1][0])
    probability = prod(
        MAX_EXCESS_REPEAT_RATE + (1 - MAX_EXCESS_REPEAT_RATE) * peer_rates.get(task.form, 1)
        for _, task in streak
        if task.purpose != TaskPurpose.GOLD
    )
    stats = _count_gold_votes([(annotation, task) for annotation, task in streak if task.purpose == TaskPurpose.GOLD])
    probability *= MAX_FALSE_NEGATIVE_RATE**stats.false_negative_count
    probability *= MAX_FALSE_POSITIVE_RATE**stats.false_positive_count
    return float(probability)


def _estimate_peer_rates(session: Session, first_annotation: Annotation) -> dict[str, float]:
    """Returns, by form, the smoothed rate at which other raters give the streak's response.

    It is the maximum over two windows: a new batch can have fewer positives than the previous one, which only the
    annotations submitted during the streak show.
    """
    start_time = first_annotation.submitted_at
    rates: dict[str, float] = {}
    for since, min_count in ((start_time - PEER_LOOKBACK, 1), (start_time, MIN_CONCURRENT_PEER_COUNT)):
        counts = count_peer_signatures(session, first_annotation.rater_id, first_annotation.response_signature, since)
        for form, match_count, total_count in counts:
            if total_count >= min_count:
                rates[form] = max(rates.get(form, 0), (match_count + 2) / (total_count + 2))
    return rates


def _count_gold_votes(rows: Sequence[AnnotatedTask]) -> GoldTaskStats:
    stats = GoldTaskStats()
    for annotation, task in rows:
        if annotation.invalid_reason:
            continue
        for attribute_id, is_positive in parse_annotation(task, annotation.result).votes.items():
            stats.add_vote(task, attribute_id, is_positive)
    return stats
