"""Converts annotations to a table of votes."""

import json
from collections.abc import Mapping

from hitl.labels.parsing import parse_annotation
from hitl.storage.database import Session
from hitl.storage.erasure_ledger import ErasureLedger
from hitl.storage.repositories.exports import iter_valid_annotations
from hitl.taxonomy import PERSONAL_DATA

# `hitl consensus` reads the first three.
COLUMNS = ("task", "worker", "label", "path", "attribute", "form", "counted", "coverage", "boxes")


def build_vote_table(
    session: Session, ledger: ErasureLedger, paths: Mapping[int, str]
) -> tuple[list[str], list[list[object]]]:
    """Returns the header and one row per vote. Remarks are omitted, since they may identify their author.

    Args:
        ledger: Its key derives the raters' pseudonyms.
        paths: By image id.
    """
    rows: list[list[object]] = []
    for annotation, task, rater, content_hash in iter_valid_annotations(session):
        parsed = parse_annotation(task, annotation.result)
        rater_hash = ledger.compute_hmac(f"rater {rater.id}")
        votes = dict(parsed.votes)
        if parsed.personal_data is not None:
            votes[PERSONAL_DATA] = parsed.personal_data
        for attribute_id, is_present in votes.items():
            row: dict[str, object] = {
                "task": f"{content_hash[:16]}/{attribute_id}",
                "worker": f"rater-{rater_hash[:8]}",
                "label": int(is_present),
                "path": paths.get(task.image_id),
                "attribute": attribute_id,
                "form": task.form,
                "counted": int(not rater.ban_reason),
                "coverage": parsed.coverage,
                "boxes": json.dumps(parsed.boxes[attribute_id]) if attribute_id in parsed.boxes else "",
            }
            rows.append([row[column] for column in COLUMNS])
    return list(COLUMNS), rows
