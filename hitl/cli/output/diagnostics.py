"""The results of `hitl weaknesses`, as text."""

from collections.abc import Sequence

from hitl.cli.output.printing import print_line, print_table
from hitl.schemas.diagnostics import AttributeVerdict, CauseKind, ErrorCause, WeaknessReport
from hitl.schemas.verdicts import Verdict

# The overview shows the first of these causes that an attribute has.
_RELEVANT_CAUSES = {
    Verdict.WRONG_EVIDENCE: (CauseKind.RATER_REMARKS,),
    Verdict.FALSE_NEGATIVES: (CauseKind.MISSED_SIZE, CauseKind.FALSE_NEGATIVE_CLUSTER),
    Verdict.FALSE_POSITIVES: (CauseKind.CONFUSION, CauseKind.PEAK_CONCEPT, CauseKind.CO_OCCURRENCE),
}
_CAUSE_TITLES = {
    CauseKind.SPURIOUS_FEATURE: "spurious feature",
    CauseKind.LABEL_SWAP: "labels swapped with",
    CauseKind.CONFUSION: "confused with",
    CauseKind.CO_OCCURRENCE: "false positives co-occur with",
    CauseKind.MISSED_SIZE: "false negatives of size",
    CauseKind.PEAK_CONCEPT: "saliency peaks on",
    CauseKind.FALSE_POSITIVE_CLUSTER: "cluster of false positives",
    CauseKind.FALSE_NEGATIVE_CLUSTER: "cluster of false negatives",
    CauseKind.RATER_REMARKS: "raters' remark",
}
_RATING_HEADINGS = ("0 wrong place", "1 small part", "2 most", "3 fits", "4 spills", "5 spills far")  # as on the form


def print_overview(report: WeaknessReport) -> None:
    if not report.verdicts:
        print_line("There is no model yet. `hitl train` fits the first.")
    for verdict in Verdict:
        rows = [row for row in report.verdicts if row.verdict == verdict]
        if rows:
            _print_verdict_group(verdict, rows, report.causes)
            print_line()
    for alpha in report.alphas:
        value = _format_coefficient(alpha.alpha)
        print_line(f"Inter-rater agreement ({alpha.question}): alpha {value} on {alpha.images} images.")
    for agreement in report.rating_agreement:
        fraction = f"{agreement.same_category:.0%} of {agreement.maps}"
        print_line(f"Raters and boxes put {fraction} saliency maps in the same category.")
    print_line("Verdicts use out-of-fold scores of pool images. `hitl weaknesses ATTRIBUTE` shows causes and examples.")


def print_attribute_details(report: WeaknessReport) -> None:
    """`report` is filtered to one attribute."""
    if not report.verdicts:
        print_line("The active model has no verdict for this attribute. `hitl train` fits a new model.")
    for row in report.verdicts:
        print_line(f"{row.attribute}: {row.verdict}. {_format_evidence(row)}.")
        print_line(row.remedy)
        _print_examples(row.examples)
    for cause in report.causes:
        print_line(f"{_CAUSE_TITLES[cause.kind].capitalize()}: {cause.what} ({cause.count} of {cause.out_of})")
        _print_examples(cause.examples[:2])
    if report.ratings:
        cells = [[distribution.source, *map(str, distribution.counts)] for distribution in report.ratings]
        print_table(["Saliency rated by", *_RATING_HEADINGS], cells)
    for kappa in report.kappas:
        overall = f"{_format_coefficient(kappa.kappa)} ({kappa.band or '-'}) on {kappa.images} images"
        marked = f"{_format_coefficient(kappa.marked_kappa)} on the {kappa.marked_images} with a positive vote"
        print_line(f"Kappa ({kappa.question}): {overall}, and {marked}.")
    for counts in report.identifiers:
        print_line(
            f"Identifies a person alone in {counts.alone} of {counts.marked} annotations, "
            f"and in combination in {counts.in_combination}."
        )


def _print_verdict_group(verdict: Verdict, rows: Sequence[AttributeVerdict], causes: Sequence[ErrorCause]) -> None:
    remedy = rows[0].remedy
    if verdict in (Verdict.TOO_FEW_POSITIVES, Verdict.NO_WEAKNESS):
        print_line(f"{verdict.capitalize()}: {', '.join(row.attribute for row in rows)}. {remedy}")
        return
    print_line(f"{verdict.capitalize()}. {remedy}")
    for row in sorted(rows, key=lambda row: -row.count / row.out_of):
        print_line(f"  {row.attribute}: {_format_evidence(row)}{_format_main_cause(row, causes)}")


def _format_main_cause(row: AttributeVerdict, causes: Sequence[ErrorCause]) -> str:
    for kind in _RELEVANT_CAUSES.get(row.verdict, ()):
        for cause in causes:
            if cause.attribute == row.attribute and cause.kind == kind:
                return f"; {_CAUSE_TITLES[kind]}: {cause.what}"
    return ""


def _format_evidence(row: AttributeVerdict) -> str:
    interval = " ({:.0%} to {:.0%})".format(*row.interval) if row.interval else ""
    return f"{row.count} of {row.out_of} {row.measure}{interval}"


def _format_coefficient(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _print_examples(paths: Sequence[str]) -> None:
    for path in paths:
        print_line(f"    {path}")
