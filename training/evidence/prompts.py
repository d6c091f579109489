"""The zero-shot prompts that gate OCR and crop search. They are fixed, so entities depend on no taxonomy or label."""

from training.common.entities import SMALL_FACE, SMALL_PLATE
from training.heads.prompts import PromptSet

TEXT_GATES = ("text", "document")
CONTEXT_BY_ENTITY_TYPE = {SMALL_FACE: "person", SMALL_PLATE: "vehicle"}

GATE_PROMPTS = {
    "text": PromptSet(
        (
            "printed text",
            "handwriting",
            "a sign with words",
            "a screen showing text",
            "numbers",
            "a license plate",
            "a document",
        )
    ),
    "document": PromptSet(
        (
            "a document",
            "a receipt",
            "a letter",
            "a screenshot with text",
            "an identity card",
            "a sign with a phone number",
            "a handwritten note",
            "a label with small print",
        )
    ),
    "person": PromptSet(("a person", "people", "a man", "a woman", "a child"), logit_bias=3.0),
    "vehicle": PromptSet(("a car", "the back of a car", "a motorcycle", "a truck", "a bus"), logit_bias=1.0),
    SMALL_FACE: PromptSet(
        (
            "a person's face",
            "a human face with eyes, nose and mouth",
            "a person looking at the camera",
            "a smiling person",
        ),
        negative_prompts=("the back of a person's head",),
        logit_bias=3.0,
    ),
    SMALL_PLATE: PromptSet(
        ("a license plate", "a car's number plate", "a vehicle registration plate"),
        negative_prompts=("a street sign",),
    ),
}
