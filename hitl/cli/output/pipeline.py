"""Text forms of rounds and of the workspace's status."""

from collections.abc import Sequence

from hitl.cli.output.models import build_ap_rows, describe_test_map
from hitl.cli.output.printing import format_percent, print_json, print_line, print_table, print_text
from hitl.cli.output.raters import print_stopped_raters
from hitl.schemas.results import AttributeStatus, BudgetUsage, QueueStatus, RoundStatus, SelectedImage, Status

_STATUS_HEADINGS = (
    "Attribute",
    "yes",
    "no",
    "test yes",
    "AP",
    "95%",
    "precision",
    "recall",
    "ECE",
    "advice",
    "verdict",
)


def print_field(name: str, value: str) -> None:
    print_line(f"  {name:<17}{value}")


def print_dashboard_address(url: str, password: str, as_json: bool) -> None:
    if as_json:
        print_json({"url": url, "password": password})
    else:
        print_line(f"Dashboard: {url}")
        print_field("password", password)


def print_round_history(rounds: Sequence[RoundStatus]) -> None:
    """Prints each attribute's test AP, with a column for each round."""
    rows = build_ap_rows([status.ap for status in rounds])
    rows.append(["mean"] + [format_percent(status.map) for status in rounds])
    rows.append(["answers so far"] + [str(status.answers) for status in rounds])
    print_table(["Test AP"] + [f"round {status.round}" for status in rounds], rows)


@print_text.register
def _print_round(status: RoundStatus) -> None:
    model = f"model {status.model} after {status.answers} answers"
    task_count = sum(status.chosen.values())
    print_line(f"Round {status.round}: {model}; {task_count} new tasks. {describe_test_map(status.map)}.")
    if status.ap:
        print_line("  " + ", ".join(f"{attribute} {format_percent(ap)}" for attribute, ap in status.ap.items()))


@print_text.register
def _print_selected_image(image: SelectedImage) -> None:
    print_line(f"{image.path}  {image.reason}")


@print_text.register
def _print_status(status: Status) -> None:
    files = f"{status.unread} files unread, {len(status.rejected)} rejected"
    print_line(f"{status.images} images ({status.test_images} for testing), {status.labelled} labelled; {files}.")
    if status.missing:
        print_line(f"{status.missing} images are missing. If their files have moved, run `hitl relocate OLD NEW`.")
    stage = f", the next at its {status.stage} stage" if status.stage else ""
    model = status.model or "not trained yet"
    print_line(f"{status.round} rounds done{stage}; model {model}. {describe_test_map(status.map)}.")
    for form, queue in status.queues.items():
        _print_queue(form, queue)
    _print_budget_usage(status.spent)
    _print_warnings(status)

    attributes = status.attributes | {"(personal data)": status.personal_data}
    print_table(_STATUS_HEADINGS, [_build_attribute_row(name, attribute) for name, attribute in attributes.items()])
    print_line("yes, no: pool labels. The rest is on test images, in %. ECE: expected calibration error.")
    print_line("too few: a confidence interval needs ten test positives.")
    print_line("`hitl weaknesses` explains the verdicts.")


def _print_queue(form: str, queue: QueueStatus) -> None:
    text = f"  {form:<12} {queue.answered} answered, {queue.waiting} waiting, {queue.reopened} reopened"
    if queue.sensitive:
        text += f", {queue.sensitive} for cleared raters only"
    print_line(text)


def _print_budget_usage(usage: BudgetUsage) -> None:
    money = f", {usage.money:.2f} in money" if usage.money else ""
    remaining = "" if usage.answers_left is None else f" The budget allows {usage.answers_left} more answers."
    print_line(f"Spent: {usage.answers} answers, {usage.hours:.1f} hours{money}.{remaining}")


def _print_warnings(status: Status) -> None:
    print_stopped_raters(status.stopped_raters)
    if status.loop.paused:
        print_line("The loop is paused. The dashboard resumes it.")
    for step_name, cause in status.loop.failures.items():
        print_line(f"{step_name} failed: {cause}")
    for path in status.reported:
        print_line(f"Reported by a rater: {path}")
    if status.unusable_answers:
        counts = "; ".join(f"{count} {reason}" for reason, count in status.unusable_answers.items())
        print_line(f"Answers that cast no votes: {counts}")
    if status.new_encoder:
        print_line(f"New encoder: {status.new_encoder}")


def _build_attribute_row(name: str, attribute: AttributeStatus) -> list[str]:
    interval = "-".join(f"{100 * bound:.0f}" for bound in attribute.interval) if attribute.interval else "too few"
    return [
        name,
        str(attribute.present),
        str(attribute.absent),
        str(attribute.test_present),
        format_percent(attribute.ap),
        interval,
        format_percent(attribute.precision),
        format_percent(attribute.recall),
        format_percent(attribute.calibration_error),
        attribute.advice or "",
        attribute.verdict or "",
    ]
