"""Matches dates, times and birth dates."""

import re
from collections.abc import Iterator

from dateutil import parser as date_parser

from training.recognizers.document_numbers import is_mrz_data_line
from training.recognizers.spans import HIGH_SCORE, MEDIUM_SCORE, Span

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR = r"(?:19|20)\d\d"
_DATE = re.compile(
    rf"(?<![\d.,/-])(?:{_YEAR}[-/.]\d\d?[-/.]\d\d?|\d\d? ?(?P<mark>[-/.]) ?\d\d? ?(?P=mark) ?(?:{_YEAR}|\d\d(?![\d-]))"
    rf"|\d\d?(?:st|nd|rd|th|\.)?[ /-]?{_MONTH}[ ,/-]*(?:{_YEAR}|\d\d\b)"
    rf"|\b{_MONTH} ?(?:\d\d?(?:st|nd|rd|th)?[,.]? ?)?{_YEAR})",
    re.IGNORECASE,
)
_BIRTH_KEYWORD = re.compile(
    r"birth|\bborn\b|\bd\.?o\.?b\b|\bgeb(?:\.|oren|urt|oorte)|naissance|nacimiento|nascita", re.I
)
_TIME = re.compile(r"(?<![\d:])(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d)?(?!\d)(?: ?[AaPp]\.?[Mm])?")


def contains_date(text: str) -> bool:
    return any(_iter_valid_dates(text))


def match_dates_and_times(text: str, preceding_text: str) -> Iterator[Span]:
    for match in _iter_valid_dates(text):
        yield Span(*match.span(), HIGH_SCORE)
    for match in _TIME.finditer(text):
        yield Span(*match.span(), MEDIUM_SCORE)


def match_birth_dates(text: str, preceding_text: str) -> Iterator[Span]:
    """A keyword must precede the date, in its line or in preceding lines that have no date themselves."""
    for match in _iter_valid_dates(text):
        has_keyword_in_line = _BIRTH_KEYWORD.search(text[: match.start()])
        if has_keyword_in_line or (_BIRTH_KEYWORD.search(preceding_text) and not contains_date(preceding_text)):
            yield Span(*match.span(), HIGH_SCORE)
    if is_mrz_data_line(text):
        yield Span(0, len(text), HIGH_SCORE)


def _iter_valid_dates(text: str) -> Iterator[re.Match[str]]:
    for match in _DATE.finditer(text):
        try:
            date_parser.parse(match[0], dayfirst=True)
        except ValueError, OverflowError:
            continue
        yield match
