"""Matches phone numbers."""

import re
from collections.abc import Iterator

import phonenumbers

from training.recognizers.dates import contains_date
from training.recognizers.spans import HIGH_SCORE, MEDIUM_SCORE, Span

_PHONE_KEYWORD = re.compile(r"\b(?:t[eé]l|ph(?:one|\b)|fax|facsimile|mob|cell|call|h/?p\b|hotline|whatsapp)\D*$", re.I)
# A slash after seven digits separates two numbers.
_DIGIT_SEQUENCE = re.compile(r"(?<![\d.,])\+?\(?\d(?:(?!(?<=\d{7}) ?/)[\d ()./-]){5,20}\d")
# Trunk prefix 0, a separated area code and six to eight more digits: the national format of most countries.
_NATIONAL_FORMAT = re.compile(r"\(?0[1-9]\d{0,3}(?:\) ?| ?[ ./-] ?)\d(?:[ .-]?\d){5,7}(?!\d)")


def match_phone_numbers(text: str, preceding_text: str) -> Iterator[Span]:
    for match in _DIGIT_SEQUENCE.finditer(text):
        number = match[0]
        digit_count = sum(map(str.isdigit, number))
        if not 7 <= digit_count <= 15 or contains_date(number):
            continue
        prefix = text[: match.start()]
        has_keyword = _PHONE_KEYWORD.search(prefix[-24:] if prefix.strip() else preceding_text[-16:])
        if has_keyword or (number.startswith("+") and _is_valid_number(number, region=None)):
            yield Span(*match.span(), HIGH_SCORE)
        elif not prefix[-1:].isalpha() and (_NATIONAL_FORMAT.match(number) or _is_north_american(number)):
            yield Span(*match.span(), MEDIUM_SCORE)


def _is_valid_number(number: str, region: str | None) -> bool:
    """The digits must also be grouped as is usual in the number's region."""
    matches = phonenumbers.PhoneNumberMatcher(number, region, phonenumbers.Leniency.STRICT_GROUPING)
    return any(match.end - match.start >= len(number) - 1 for match in matches)


def _is_north_american(number: str) -> bool:
    return not number.isdigit() and _is_valid_number(number, region="US")
