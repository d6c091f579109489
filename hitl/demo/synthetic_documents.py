"""Draws synthetic documents with labeled boxes. Every name and number is a placeholder."""

from collections.abc import Callable
from random import Random

from hitl.demo.document_canvas import DocumentCanvas

_NAMES = ("A. Specimen", "B. Sample", "C. Example", "D. Placeholder", "E. Testcase")
_STREETS = ("Example Street", "Sample Road", "Specimen Lane", "Placeholder Avenue")
_TEST_CARD_NUMBERS = ("4111 1111 1111 1111", "5555 5555 5555 4444", "4242 4242 4242 4242")
_PRODUCTS = ("Bread", "Milk", "Apples", "Coffee", "Soap", "Rice", "Tea", "Pencils", "Cheese", "Candles")
_SENTENCES = (
    "Thank you for your recent enquiry.",
    "The parts are ready for collection.",
    "We have looked into the matter.",
    "Please keep this page for your records.",
    "The garden opens again in spring.",
    "Further details will follow shortly.",
)


def draw_receipt(rng: Random) -> DocumentCanvas:
    canvas = DocumentCanvas((320, 470), "ivory", attribute="receipt")
    canvas.write_line("SPECIMEN STORE", font_size=26, font="SansMono-Bold")
    _write_contact_details(canvas, rng, "SansMono")
    canvas.write_line("-" * 25, font="SansMono")
    prices = {product: rng.uniform(1, 9) for product in rng.sample(_PRODUCTS, rng.randint(3, 8))}
    prices["TOTAL"] = sum(prices.values())
    for product, price in prices.items():
        canvas.write_line(f"{product:<18}{price:>7.2f}", font="SansMono")
    return canvas


def draw_letter(rng: Random) -> DocumentCanvas:
    canvas = DocumentCanvas((440, 540), "white")
    canvas.write_line("Specimen Works", font_size=28, font="Serif-Bold")
    _write_contact_details(canvas, rng, "Serif")
    canvas.cursor_y += 16
    for sentence in rng.sample(_SENTENCES, rng.randint(3, 6)):
        canvas.write_line(sentence, font="Serif")
    if rng.random() < 0.6:
        canvas.draw_signature(rng)
    if rng.random() < 0.6:
        canvas.write_line(rng.choice(_NAMES), "name", font="Serif")
    return canvas


def draw_payment_card(rng: Random) -> DocumentCanvas:
    canvas = DocumentCanvas((430, 270), rng.choice(("navy", "darkred", "darkgreen", "black")), "white", "credit_card")
    canvas.write_line("SPECIMEN BANK", font_size=24, font="Sans-Bold")
    canvas.draw.rounded_rectangle((30, 80, 90, 125), 6, "goldenrod")
    canvas.cursor_y = 145
    canvas.write_line(rng.choice(_TEST_CARD_NUMBERS), font_size=32, font="SansMono")
    canvas.cursor_y += 20
    canvas.write_line(rng.choice(_NAMES).upper(), "name", font_size=22)
    return canvas


def draw_student_card(rng: Random) -> DocumentCanvas:
    canvas = DocumentCanvas((430, 270), rng.choice(("lightblue", "honeydew", "mistyrose")), attribute="student_id")
    canvas.write_line("Specimen University", font_size=28, font="Serif-Bold")
    canvas.write_line(rng.choice(("STUDENT CARD", "STUDENT ID")), font_size=22)
    canvas.draw.rectangle((20, 100, 130, 245), "grey")
    canvas.cursor_y = 120
    canvas.write_line(rng.choice(_NAMES), "name", font_size=24, x=150)
    canvas.write_line(f"No. {rng.randrange(10**6):06}", x=150)
    return canvas


def draw_drivers_license(rng: Random) -> DocumentCanvas:
    canvas = DocumentCanvas((430, 270), rng.choice(("pink", "lightcyan")), attribute="drivers_licence")
    canvas.write_line(rng.choice(("DRIVING LICENCE", "DRIVER LICENSE")), font_size=30, font="Sans-Bold")
    canvas.draw.rectangle((20, 90, 130, 235), "grey")
    canvas.cursor_y = 95
    canvas.write_line(rng.choice(_NAMES), "name", font_size=24, x=150)
    _write_birth_date(canvas, rng, x=150)
    canvas.write_line("Class B", x=150)
    return canvas


def draw_prescription(rng: Random) -> DocumentCanvas:
    canvas = DocumentCanvas((420, 400), "white", attribute="medical_history")
    canvas.write_line("Specimen Clinic", font_size=28, font="Serif-Bold")
    canvas.write_line(f"Patient: {rng.choice(_NAMES)}", "name")
    _write_birth_date(canvas, rng, x=20)
    canvas.write_line("Rx", font_size=48, font="Serif-Bold")
    canvas.write_line(f"{rng.choice(('Amoxicillin', 'Ibuprofen', 'Metformin'))} 500 mg")
    canvas.write_line("Take one tablet twice a day.")
    return canvas


def draw_street_sign(rng: Random) -> DocumentCanvas:
    canvas = DocumentCanvas((560, 100), rng.choice(("darkgreen", "darkblue")), "white", "landmark")
    canvas.draw.rounded_rectangle((6, 6, 554, 94), 10, outline="white", width=3)
    canvas.write_line(rng.choice(_STREETS), font_size=48, font="Sans-Bold")
    return canvas


def draw_envelope(rng: Random) -> DocumentCanvas:
    canvas = DocumentCanvas((500, 280), rng.choice(("white", "wheat", "linen")), attribute="mail")
    canvas.draw.rectangle((420, 20, 480, 95), rng.choice(("crimson", "teal")), "grey", 3)
    canvas.draw.ellipse((380, 35, 450, 105), outline="dimgrey", width=2)
    canvas.cursor_y = 130
    canvas.write_line(rng.choice(_NAMES), "name", font_size=22, x=130)
    canvas.write_line(f"{rng.randint(1, 99)} {rng.choice(_STREETS)}, Anytown", "home_address", font_size=20, x=130)
    return canvas


def draw_ticket(rng: Random) -> DocumentCanvas:
    canvas = DocumentCanvas((480, 210), rng.choice(("orange", "khaki", "pink")), attribute="ticket")
    canvas.write_line(rng.choice(("RAIL TICKET", "CONCERT TICKET", "ADMIT ONE")), font_size=32, font="Sans-Bold")
    canvas.write_line(f"Row {rng.randint(1, 30)}   Seat {rng.randint(1, 60)}", font_size=22)
    if rng.random() < 0.6:
        canvas.write_line(_generate_timestamp(rng), "date_time", font_size=22)
    for x in range(20, 300, 6):
        canvas.draw.rectangle((x, 155, x + rng.randint(0, 4), 195), "black")
    return canvas


def draw_license_plate(rng: Random) -> DocumentCanvas:
    canvas = DocumentCanvas((430, 100), rng.choice(("white", "gold")), attribute="licence_plate")
    canvas.draw.rectangle((4, 4, 44, 96), "blue")
    canvas.draw.rounded_rectangle((2, 2, 428, 98), 10, outline="black", width=4)
    canvas.cursor_y = 12
    canvas.write_line(f"XX {rng.randrange(1000):03} ZZ", font_size=64, font="SansMono-Bold", x=60)
    return canvas


def draw_notice(rng: Random) -> DocumentCanvas:
    """A hard negative: text with no personal data."""
    canvas = DocumentCanvas(rng.choice(((430, 270), (440, 480))), rng.choice(("white", "gold", "lightblue")))
    canvas.write_line(rng.choice(("NOTICE", "MENU", "OPEN TODAY")), font_size=44, font="Sans-Bold")
    for sentence in rng.sample(rng.choice((_SENTENCES, _PRODUCTS)), 5):
        canvas.write_line(sentence)
    return canvas


DOCUMENT_GENERATORS: tuple[Callable[[Random], DocumentCanvas], ...] = (
    draw_receipt,
    draw_letter,
    draw_letter,
    draw_payment_card,
    draw_student_card,
    draw_envelope,
    draw_ticket,
    draw_license_plate,
    draw_notice,
    draw_drivers_license,
    draw_prescription,
    draw_street_sign,
)


def _write_contact_details(canvas: DocumentCanvas, rng: Random, font: str) -> None:
    details = {
        "phone_number": f"Tel. (202) 555-01{rng.randrange(100):02}",  # a range that is reserved for fiction
        "email": f"desk{rng.randrange(100)}@example.com",
        "date_time": _generate_timestamp(rng),
    }
    for attribute, text in details.items():
        if rng.random() < 0.5:
            canvas.write_line(text, attribute, font=font)


def _write_birth_date(canvas: DocumentCanvas, rng: Random, x: int) -> None:
    if rng.random() < 0.6:
        date = f"{rng.randint(1, 28):02}.{rng.randint(1, 12):02}.19{rng.randint(50, 99)}"
        canvas.write_line(f"Date of birth {date}", "birth_date", x=x)


def _generate_timestamp(rng: Random) -> str:
    date = f"20{rng.randint(10, 25)}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
    return f"{date} {rng.randint(8, 20)}:30"
