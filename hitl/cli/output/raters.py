"""Prints raters, invitations and crowd links."""

from collections.abc import Mapping, Sequence

from hitl.cli.output.printing import format_percent, print_line, print_results, print_table, print_text
from hitl.core.progress import console
from hitl.schemas.results import CrowdLink, Invitation, RaterStatus

_HEADINGS = ["Rater", "standing", "answers", "minutes", "pay", "true positives %", "false positives %", "gold errors"]


def print_raters(raters: Sequence[RaterStatus], as_json: bool) -> None:
    if as_json:
        print_results(raters, as_json)
    elif raters:
        print_table(_HEADINGS, [_format_row(rater) for rater in raters])
        print_stopped_raters({rater.name: rater.reason for rater in raters if rater.reason})
    else:
        print_line("There are no raters yet. `hitl raters invite NAME` invites one.")


def print_stopped_raters(reason_by_name: Mapping[str, str]) -> None:
    for name, reason in reason_by_name.items():
        print_line(f"Stopped: {name}, {reason}. `hitl raters restore` reverses that.")


def _format_row(rater: RaterStatus) -> list[str]:
    return [
        rater.name,
        f"{rater.standing}, cleared" if rater.cleared else rater.standing,
        str(rater.answers),
        f"{rater.minutes:.0f}",
        f"{rater.pay:.2f}",
        format_percent(rater.hit_rate),
        format_percent(rater.false_alarm_rate),
        f"{rater.check_errors} of {rater.check_questions}",
    ]


@print_text.register
def _print_invitation(invitation: Invitation) -> None:
    print_line(invitation.link)
    console.print("The link works once, within a week, while `hitl up` runs. Send it to that person only.")


@print_text.register
def _print_crowd_link(crowd: CrowdLink) -> None:
    print_line(crowd.link)
    print_line(f"Crowd {crowd.crowd}: {crowd.places} places, completion code {crowd.code}.")
    for set_number, attribute_ids in crowd.uncovered.items():
        print_line(
            f"Set {set_number} does not cover {', '.join(attribute_ids)}: no eligible image with that label is left."
        )
