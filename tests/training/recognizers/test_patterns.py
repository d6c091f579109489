import pytest

from training.common.entities import TextLine
from training.recognizers.patterns import PatternRecognizer


def detect_types(*texts):
    lines = [TextLine(text, [(0, len(text), (0, 0, 1, 1))]) for text in texts]
    return {entity.type for entity in PatternRecognizer().analyze(lines)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("write to desk.7@example.co.uk today", "email"),
        ("E-mail: desk @ example. com", "email"),
        ("Tel: 555-0142", "phone_number"),
        ("+44 20 7946 0958", "phone_number"),
        ("(202) 555-0142", "phone_number"),
        ("Tel: 02079460958 / 02079460959", "phone_number"),
        ("020 7946 0958", "phone_number"),
        ("Issued 31/12/2024", "date_time"),
        ("March 3, 1998", "date_time"),
        ("at 18:45", "date_time"),
        ("Date of birth: 4 July 1990", "birth_date date_time"),
        ("Dear Dr. Specimen,", "name"),
        ("Name: Sample Person", "name"),
        ("12 Example Street", "address"),
        ("Musterstraße 5", "address"),
        ("Anytown, NY 12345", "place"),
        ("52.3676, 4.9041", "place"),
        ("4111 1111 1111 1111", "card_number"),
        ("P<UTOSPECIMEN<<SAMPLE<<<<<<<<<<<<<<<<<<<<<<<", "passport_line name"),
        ("L898902C36UTO7408122F1204159ZE184226B<<<<<10", "passport_line birth_date"),
        ("XX 182 ZZ", "plate"),
        ("follow @specimen_42", "username"),
    ],
)
def test_analyze_detects_each_entity_type(text, expected):
    assert detect_types(text) == set(expected.split())


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1112",  # fails the Luhn check
        "L898902C36UTO7408123F1204159ZE184226B<<<<<10",  # has a wrong check digit
        "TOTAL 1,234.50",
        "2 @ 4.99",
        "Invoice 20240012345",
        "45/45/2024",
        "Version 10.400.12",
        "Dear Sir or Madam",
        "The garden opens again in spring.",
    ],
)
def test_analyze_ignores_similar_text(text):
    assert detect_types(text) == set()


def test_analyze_uses_a_keyword_in_the_preceding_line():
    assert detect_types("Date of birth", "04.07.1990") == {"birth_date", "date_time"}
    assert detect_types("Fax:", "5550142") == {"phone_number"}
