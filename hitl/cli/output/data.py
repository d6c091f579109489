"""Text forms of imports, exports, erasures, health checks and the audit log."""

import sys
from collections.abc import Sequence

from connectors.io.csv_files import format_csv
from hitl.cli.output.printing import print_line, print_note, print_results, print_text
from hitl.schemas.audit import AuditLogEntry
from hitl.schemas.results import AddResult, ErasureResult, ExportResult, HealthCheck, RelocationResult

_ROW_UNIT_BY_FORMAT = {"votes": "votes", "model": "attributes", "report": "attributes"}


def print_audit_log(entries: Sequence[AuditLogEntry], as_json: bool) -> None:
    if as_json:
        print_results(entries, as_json)
    else:
        rows = ((entry.at, entry.who, entry.action, entry.path, entry.written) for entry in entries)
        sys.stdout.write(format_csv(["at", "who", "action", "path", "written"], rows))
    if not entries:
        print_note("Nothing has been shown or exported yet.")


@print_text.register
def _print_add_result(result: AddResult) -> None:
    counts = f"{result.duplicates} duplicates, {len(result.rejected)} rejected, new labels on {result.labelled}"
    print_line(f"Added {result.added} images; {counts}.")
    for rejected_file in result.rejected:
        print_line(f"  {rejected_file.path}: {rejected_file.reason}")
    for path in result.overlaps:
        print_line(f"  {path}: it, or a near-duplicate, is in the other split too")
    if result.without_negatives:
        print_line(f"No negative labels for {', '.join(result.without_negatives)}: the model needs both classes.")
        print_line("In a CSV file an empty cell means unknown. Write 0 or no where an attribute is absent.")


@print_text.register
def _print_relocation_result(result: RelocationResult) -> None:
    print_line(f"Relocated {result.relocated} files; {len(result.missing)} are not at the new location.")
    for path in result.missing:
        print_line(f"  {path}")


@print_text.register
def _print_export_result(result: ExportResult) -> None:
    print_line(f"Wrote {result.path}, with {result.rows} {_ROW_UNIT_BY_FORMAT.get(result.format, 'images')}.")


@print_text.register
def _print_erasure_result(result: ErasureResult) -> None:
    if result.dry_run:
        print_line(f"Would erase {result.images} images with their labels. Nothing was changed.")
        for path in result.paths:
            print_line(f"  {path}")
    elif result.receipt:
        print_line(f"Erased {result.images} images. Receipt: {result.receipt}")
    else:
        print_line("There was nothing to erase.")
    for path in result.elsewhere:
        print_line(f"Not named, but holds the same image: {path}")
    for path in result.kept:
        print_line(f"Kept, since it has moved (--everywhere erases it): {path}")
    if result.retired_models:
        print_line(f"Retired the models {', '.join(map(str, result.retired_models))}, which were trained on them.")
    for copy in result.copies:
        print_line(f"An earlier copy, which you have to delete: {copy.path} ({copy.kind}, {copy.at})")
    for path in result.near_duplicates:
        print_line(f"A near-duplicate remains: {path}")
    if result.tasks_left:
        print_line(f"{result.tasks_left} tasks are still in Label Studio. Run `hitl forget` when it is reachable.")


@print_text.register
def _print_health_check(check: HealthCheck) -> None:
    print_line(f"{'ok   ' if check.ok else 'FAULT'} {check.name}: {check.detail}")
