"""A high-recall recognizer for redaction, which tolerates OCR errors."""

import re
from collections.abc import Sequence

from training.common.entities import DetectedEntity, TextLine
from training.recognizers.dates import contains_date
from training.recognizers.spans import MEDIUM_SCORE

# By entity type: a keyword in the line or in the preceding one, and a loose pattern for the line itself.
_PATTERNS = {
    "phone_number": (
        r"\b(?:t[eé]l(?:\b|e[fp])|phone|fax|facsimile|mobil|call\b|hotline)",
        r"^.{0,14}?(?:\d[ ()./-]{0,3}){7}",
    ),
    "email": (r"mai[lk1]|@", r"\S{6,} ?\. ?(?:com|net|org|edu|gov)\b|\w{3} ?@ ?[a-z]{3}"),
}


class MisreadContactRecognizer:
    """Returns whole lines that may hold a misread phone number or email address."""

    entity_types = tuple(_PATTERNS)

    def analyze(self, lines: Sequence[TextLine]) -> list[DetectedEntity]:
        entities = []
        preceding_text = ""
        for line in lines:
            for entity_type, (keyword_pattern, line_pattern) in _PATTERNS.items():
                has_keyword = re.search(keyword_pattern, f"{preceding_text} {line.text}", re.I)
                if has_keyword and re.search(line_pattern, line.text, re.I) and not contains_date(line.text):
                    entities.append(DetectedEntity(entity_type, line.get_box(0, len(line.text)), MEDIUM_SCORE))
            preceding_text = line.text
        return entities
