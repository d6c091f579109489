"""Scored spans of a line of text."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

HIGH_SCORE = 1.0
MEDIUM_SCORE = 0.6
LOW_SCORE = 0.2


class Span(NamedTuple):
    start: int
    end: int
    score: float


SpanMatcher = Callable[[str, str], Iterator[Span]]  # takes a line's text, and that of the two preceding lines


def create_regex_matcher(*scored_patterns: tuple[str, float]) -> SpanMatcher:
    """If a pattern has a capture group, the span is that of the group."""
    compiled_patterns = [(re.compile(pattern), score) for pattern, score in scored_patterns]

    def match_patterns(text: str, preceding_text: str) -> Iterator[Span]:
        for pattern, score in compiled_patterns:
            for match in pattern.finditer(text):
                yield Span(*match.span(match.lastindex or 0), score)

    return match_patterns
