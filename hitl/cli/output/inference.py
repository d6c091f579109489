"""Text forms of redacted copies and of the inference server's address."""

from collections import Counter

from hitl.cli.output.printing import print_line, print_text
from hitl.schemas.results import RedactionResult


def print_server_usage(url: str, bearer_token: str) -> None:
    print_line(f"Serving on {url}. Try:")
    print_line(f'  curl -H "Authorization: Bearer {bearer_token}" -F file=@photo.jpg {url}/scan')


@print_text.register
def _print_redaction_result(result: RedactionResult) -> None:
    region_counts = Counter(region.attribute for region in result.regions)
    covered = ", ".join(f"{attribute} ({count})" for attribute, count in region_counts.items())
    print_line(f"{result.output}  covered: {covered or 'nothing found'}")
    if result.metadata:
        print_line(f"  dropped with the metadata: {', '.join(result.metadata)}")
    for finding in result.remaining:
        print_line(f"  NOT COVERED: {finding.attribute}, {finding.probability:.0%} likely: {finding.why}")
