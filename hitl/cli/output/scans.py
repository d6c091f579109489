"""The results of `hitl scan`, as text or CSV."""

import sys
from collections.abc import Iterable, Iterator

from connectors.io.csv_files import format_csv
from hitl.cli.output.printing import format_count, print_line, print_text
from hitl.schemas.advisor import IMAGE_SOURCE, RiskReason
from hitl.schemas.results import ImageError, ScanResult

_CSV_HEADER = ("path", "risk", "identifiable", "found", "metadata", "error")


def echo_as_text(results: Iterable[ScanResult | ImageError]) -> Iterator[ScanResult | ImageError]:
    """Prints each result, and then yields it."""
    for result in results:
        if isinstance(result, ImageError):
            print_text(result)
        else:
            _print_scan(result)
        yield result


def echo_as_csv(results: Iterable[ScanResult | ImageError]) -> Iterator[ScanResult | ImageError]:
    """Prints the header, and then prints and yields each result."""
    sys.stdout.write(format_csv(_CSV_HEADER, []))
    for result in results:
        sys.stdout.write(format_csv(None, [_build_csv_row(result)]))
        yield result


def _build_csv_row(result: ScanResult | ImageError) -> list[object]:
    if isinstance(result, ImageError):
        return [result.path, "", "", "", "", result.error]
    attribute_ids = "; ".join(result.found)
    metadata_fields = "; ".join(reason.source for reason in result.reasons if reason.source != IMAGE_SOURCE)
    return [result.path, f"{result.risk:.2f}", result.identity.identifiable, attribute_ids, metadata_fields, ""]


def _print_scan(scan: ScanResult) -> None:
    print_line(f"{scan.path}  risk {scan.risk:.1f} of 5")
    if not scan.found:
        print_line(f"  nothing found among {len(scan.scores)} attributes")
    for reason in scan.reasons:
        location = _describe_location(scan, reason)
        print_line(
            f"  {reason.attribute:<22}{reason.probability:>4.0%} likely, rated {reason.rating:.2g}  in {location}"
        )
    if scan.identity.cover:
        attribute_ids = dict.fromkeys(scan.regions[index].attribute for index in scan.identity.cover)
        print_line(f"  A person can be identified. Redact at least: {', '.join(attribute_ids)}.")
    elif scan.identity.identifiable:
        print_line("  A person can be identified. Redacting regions cannot prevent that.")


def _describe_location(scan: ScanResult, reason: RiskReason) -> str:
    if reason.source != IMAGE_SOURCE:
        return f"the file's {reason.source}"
    region_count = sum(region.attribute == reason.attribute for region in scan.regions)
    return format_count(region_count, "region") if region_count else "the whole image"
