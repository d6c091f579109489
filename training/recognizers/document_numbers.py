"""Matches payment card numbers and the machine-readable zone (MRZ) of passports, by their check digits."""

import re
from collections.abc import Iterator
from itertools import cycle

from stdnum import luhn

from training.recognizers.spans import HIGH_SCORE, LOW_SCORE, Span

_CARD_NUMBER = re.compile(r"(?<!\d)[2-6]\d{3}(?:[ -]?\d){10,15}(?!\d)")
_MRZ_NAME_LINE = re.compile(r"P[A-Z<][A-Z<]{3}[A-Z<]+<<[A-Z<]*")
_MRZ_DATA_LINE = re.compile(r"[A-Z0-9<]{9}\d[A-Z<0]{3}(\d{7})[MFX<](\d{7})")


def match_card_numbers(text: str, preceding_text: str) -> Iterator[Span]:
    """Ungrouped digits get a low score, because one barcode in ten passes the Luhn check too."""
    for match in _CARD_NUMBER.finditer(text):
        digits = re.sub(r"\D", "", match[0])
        if luhn.is_valid(digits):
            yield Span(*match.span(), LOW_SCORE if digits == match[0] else HIGH_SCORE)


def match_passport_lines(text: str, preceding_text: str) -> Iterator[Span]:
    if _MRZ_NAME_LINE.match(text.replace(" ", "")) and len(text) > 24:
        yield Span(0, len(text), HIGH_SCORE)
    elif is_mrz_data_line(text):  # a visa has the same line
        yield Span(0, len(text), LOW_SCORE)


def is_mrz_data_line(text: str) -> bool:
    """Whether `text` is the second MRZ line of ICAO 9303, with valid check digits for both of its dates."""
    match = _MRZ_DATA_LINE.match(text.replace(" ", ""))
    return match is not None and all(_has_valid_check_digit(date) for date in match.groups())


def _has_valid_check_digit(digits: str) -> bool:
    checksum = sum(int(digit) * weight for digit, weight in zip(digits[:-1], cycle((7, 3, 1))))
    return checksum % 10 == int(digits[-1])
