"""The built-in recognizer: regular expressions, checksums and keywords in western European languages."""

from collections.abc import Sequence

from training.common.entities import TEXT_ENTITY_TYPES, DetectedEntity, TextLine
from training.recognizers.dates import match_birth_dates, match_dates_and_times
from training.recognizers.document_numbers import match_card_numbers, match_passport_lines
from training.recognizers.phone_numbers import match_phone_numbers
from training.recognizers.spans import HIGH_SCORE, MEDIUM_SCORE, SpanMatcher, create_regex_matcher

MAX_LINE_COUNT_FOR_PLATES = 12  # in a document with more lines, such a code is an article number

_WORD = r"[A-ZÀ-Þ][A-Za-zÀ-ÿ'-]+"
_PERSON = rf"(?:[A-Z]\. ?)*{_WORD}(?: (?:[A-Z]\. ?)*{_WORD}){{0,2}}"
_STREET = r"street|st\.|road|rd\b|avenue|ave\b|boulevard|blvd|lane|drive|highway|hwy|parkway|plaza|square|court|way"
_STATES = (
    "A[KLRZ]|C[AOT]|D[CE]|FL|GA|HI|I[ADLN]|K[SY]|LA|M[ADEINOST]|N[CDEHJMVY]|O[HKR]|PA|RI|S[CD]|T[NX]|UT|V[AT]|W[AIVY]"
)

_MATCHERS: dict[str, SpanMatcher] = {
    "email": create_regex_matcher(
        (r"[\w.+-]{2,} ?@ ?[A-Za-z][\w-]*(?:[.,] ?[A-Za-z][\w-]+)*\. ?[A-Za-z]{2,}\b", HIGH_SCORE),
        (r"(?i)\be-?mail ?: ?(\S{3,}@\S+|\S{6,}\.[a-z]{2,})", MEDIUM_SCORE),
    ),
    "phone_number": match_phone_numbers,
    "date_time": match_dates_and_times,
    "birth_date": match_birth_dates,
    "name": create_regex_matcher(
        (rf"\b(?:Mr|Mrs|Ms|Miss|Dr|Prof|Herr|Frau|Mme|Sra?|MR|MRS|DR)(?:\. ?| )({_PERSON})", HIGH_SCORE),
        (
            rf"(?i:(?<!user )(?<!company )(?<!brand )\b(?:sur)?name|cashier|patient|passenger) ?: ?({_PERSON})",
            HIGH_SCORE,
        ),
        (rf"^(?i:dear (?!sir|madam|customer)|(?:to|from|cc|attn) ?: ?)({_PERSON})", MEDIUM_SCORE),
        (rf"^(?:(?:[A-Z]\. ?){{1,3}}|{_WORD} [A-Z]\. ?){_WORD}$", MEDIUM_SCORE),
        (r"[A-Z]{2,}<<[A-Z]{2,}[A-Z<]*", HIGH_SCORE),
    ),
    "address": create_regex_matcher(
        (rf"(?i)\b\d{{1,5}}[a-z]?,? (?:[\w.'-]+ ){{1,3}}(?:{_STREET})(?![a-z])", HIGH_SCORE),
        (r"(?i)\b[\w-]{3,}(?:stra(?:ss|ß)e|str\.|weg|platz|gasse|straat|laan|gatan) ?\d{1,4}[a-z]?\b", HIGH_SCORE),
        (r"(?i)(?:\b\d{1,4},? )?\b(?:rue|calle|avenida|rua|piazza|viale|jalan|jln\.?) \w.*", HIGH_SCORE),
        (r"(?i)\bp\.? ?o\.? ?box ?\d+", HIGH_SCORE),
    ),
    "place": create_regex_matcher(
        (rf"(?:{_WORD} )?{_WORD},? ?(?:{_STATES})\.?,? ?\d{{5}}\b", HIGH_SCORE),
        (r"\b(?:[A-Z]{1,2}\d[A-Z\d]? \d[ABD-HJLNP-UW-Z]{2}|[A-Z]\d[A-Z] \d[A-Z]\d)\b", HIGH_SCORE),  # British, Canadian
        (r"-?\d{1,2}\.\d{4,}°? ?[NS]?, ?-?\d{1,3}\.\d{4,}°? ?[EW]?", HIGH_SCORE),
        (rf"(?:^|, ?)(\d{{5}},? {_WORD}(?: {_WORD})?|\d{{4}} ?[A-Z]{{2}} {_WORD})(?:[,.]|$)", MEDIUM_SCORE),
        (rf"{_WORD}, ?(?:{_WORD} )?{_WORD} \d{{5}}\b", MEDIUM_SCORE),
    ),
    "card_number": match_card_numbers,
    "passport_line": match_passport_lines,
    "plate": create_regex_matcher((r"^(?=.*\d.*\d)(?=.*[A-Z])[A-Z\d](?:[ ·-]?[A-Z\d]){4,7}$", MEDIUM_SCORE)),
    "username": create_regex_matcher(
        (r"(?<![\w.])@[A-Za-z_]\w{2,29}\b(?!\.\w)|\bu/[\w-]{3,}", MEDIUM_SCORE),
        (r"(?i)\b(?:user ?name|user id|login|handle) ?: ?(\S{3,})", HIGH_SCORE),
        (r"(?i)\b(?:twitter|instagram|facebook|tiktok|github|linkedin)\.com/(?:in/)?@?[\w.-]{3,}", HIGH_SCORE),
    ),
}


class PatternRecognizer:
    entity_types = TEXT_ENTITY_TYPES

    def analyze(self, lines: Sequence[TextLine]) -> list[DetectedEntity]:
        matchers = dict(_MATCHERS)
        if len(lines) > MAX_LINE_COUNT_FOR_PLATES:
            del matchers["plate"]
        entities = []
        for index, line in enumerate(lines):
            preceding_text = " ".join(preceding.text for preceding in lines[max(0, index - 2) : index])
            for entity_type, match_spans in matchers.items():
                spans = match_spans(line.text, preceding_text)
                entities += [
                    DetectedEntity(entity_type, line.get_box(start, end), score) for start, end, score in spans
                ]
        return list(dict.fromkeys(entities))
