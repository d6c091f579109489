"""A text recognizer for employee numbers such as EMP-123456.

Add "badge_recognizer.py:BadgeRecognizer" to `components.recognizers`, and "employee_number" to an attribute's `clues`.
"""

import re
from collections.abc import Sequence

from hitl.plugins import DetectedEntity, TextLine

EMPLOYEE_NUMBER = re.compile(r"\bEMP ?- ?\d{6}\b")  # OCR may insert spaces


class BadgeRecognizer:
    entity_types = ("employee_number",)

    def analyze(self, lines: Sequence[TextLine]) -> list[DetectedEntity]:
        return [
            DetectedEntity("employee_number", line.get_box(match.start(), match.end()), score=1.0)
            for line in lines
            for match in EMPLOYEE_NUMBER.finditer(line.text)
        ]
