"""Each rater's standing, workload, pay and accuracy."""

from enum import StrEnum

from hitl.config import BudgetSettings
from hitl.labels.votes import load_rater_model
from hitl.raters.assignment import is_finished
from hitl.raters.budget import compute_cost
from hitl.raters.campaigns import get_participant_id
from hitl.raters.screening import get_gold_task_stats
from hitl.schemas.results import RaterStatus
from hitl.storage.database import Session
from hitl.storage.repositories.annotations import (
    Workload,
    count_completed_tasks,
    count_reports_by_rater,
    get_workloads_by_rater,
)
from hitl.storage.repositories.raters import list_raters_with_campaigns
from hitl.storage.tables import Campaign, Rater


class Standing(StrEnum):
    LEAD = "lead"
    INVITED = "invited"
    ACTIVE = "active"
    FINISHED = "finished"
    STOPPED = "stopped"


def list_rater_statuses(session: Session, budget: BudgetSettings) -> list[RaterStatus]:
    rater_model = load_rater_model(session)
    rates = rater_model.false_and_true_positive_rates.round(3).tolist()
    rates_by_voter = dict(zip(rater_model.raters.tolist(), rates, strict=False))
    workloads = get_workloads_by_rater(session)
    report_counts = count_reports_by_rater(session)
    statuses = []
    for rater, campaign in list_raters_with_campaigns(session):
        workload = workloads.get(rater.id, Workload(annotation_count=0, billed_seconds=0))
        gold_stats = get_gold_task_stats(session, rater)
        false_positive_rate, true_positive_rate = rates_by_voter.get(str(rater.id), (None, None))
        standing = _get_standing(session, budget, rater)
        pay = (
            _compute_participant_pay(session, rater, campaign, standing) if campaign else compute_cost(budget, workload)
        )
        statuses.append(
            RaterStatus(
                name=rater.name,
                participant=get_participant_id(rater),
                standing=standing.value,
                reason=rater.ban_reason,
                cleared=rater.can_view_sensitive,
                answers=workload.annotation_count,
                reports=report_counts.get(rater.id, 0),
                minutes=round(workload.billed_seconds / 60, 2),
                pay=round(pay, 2),
                hit_rate=true_positive_rate,
                false_alarm_rate=false_positive_rate,
                check_questions=gold_stats.vote_count,
                check_errors=gold_stats.error_count,
            )
        )
    return statuses


def _compute_participant_pay(session: Session, rater: Rater, campaign: Campaign, standing: Standing) -> float:
    """A participant who has not finished is paid pro rata."""
    if standing is Standing.FINISHED:
        return campaign.pay
    return campaign.pay * min(1, count_completed_tasks(session, rater.id) / campaign.task_count)


def _get_standing(session: Session, budget: BudgetSettings, rater: Rater) -> Standing:
    if rater.ban_reason:
        return Standing.STOPPED
    if rater.invited_at and not rater.consented_at:
        return Standing.INVITED
    if rater.campaign_id and is_finished(session, budget, rater):
        return Standing.FINISHED
    return Standing.LEAD if rater.is_lead else Standing.ACTIVE
