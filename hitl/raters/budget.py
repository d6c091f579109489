"""The cost of the annotations so far, and the number that the budget still allows."""

from hitl.config import BudgetSettings
from hitl.schemas.results import BudgetUsage
from hitl.storage.database import Session
from hitl.storage.repositories.annotations import Workload, count_outstanding_annotations, get_total_workload
from hitl.storage.repositories.raters import sum_participant_pay

PRIOR_DURATION_SECONDS = 10  # one pseudo-observation in the mean duration of an annotation
SECONDS_PER_HOUR = 3600


def compute_cost(budget: BudgetSettings, workload: Workload, flat_pay: float = 0) -> float:
    """Returns `flat_pay` plus the cost of `workload` at the budget's rates."""
    hourly_cost = budget.per_hour * workload.billed_seconds / SECONDS_PER_HOUR
    return flat_pay + budget.per_answer * workload.annotation_count + hourly_cost


def get_budget_usage(session: Session, budget: BudgetSettings) -> BudgetUsage:
    """A campaign participant costs their flat pay from when they join. Other raters cost the budget's rates."""
    annotation_count, seconds = get_total_workload(session, include_participants=True)
    team_workload = get_total_workload(session, include_participants=False)
    hours = seconds / SECONDS_PER_HOUR
    money = compute_cost(budget, team_workload, flat_pay=sum_participant_pay(session))
    hours_per_annotation = (seconds + PRIOR_DURATION_SECONDS) / (annotation_count + 1) / SECONDS_PER_HOUR
    constraints = (
        (budget.answers, annotation_count, 1),
        (budget.hours, hours, hours_per_annotation),
        (budget.money, money, budget.per_answer + budget.per_hour * hours_per_annotation),
    )
    remaining_counts = [
        max(0, int(round((limit - used) / unit_cost, 6))) for limit, used, unit_cost in constraints if limit
    ]
    return BudgetUsage(annotation_count, hours, money, answers_left=min(remaining_counts, default=None))


def is_budget_exhausted(session: Session, budget: BudgetSettings) -> bool:
    has_limit = bool(budget.answers or budget.hours or budget.money)
    return has_limit and get_budget_usage(session, budget).answers_left == 0


def count_uncommitted_annotations(session: Session, budget: BudgetSettings) -> int | None:
    """Counts the annotations that the budget allows beyond those that open tasks require. None means no limit."""
    remaining_count = get_budget_usage(session, budget).answers_left
    if remaining_count is None:
        return None
    return max(0, remaining_count - count_outstanding_annotations(session))


def can_afford(session: Session, budget: BudgetSettings, pay: float) -> bool:
    if is_budget_exhausted(session, budget):
        return False
    return not budget.money or get_budget_usage(session, budget).money + pay <= budget.money
