"""The pages that raters see besides Label Studio's editor: consent, their task list, and training feedback."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from connectors.labelstudio.delivery import build_local_file_url
from connectors.labelstudio.forms import Form
from hitl.context import WorkspaceContext
from hitl.labels.parsing import parse_annotation
from hitl.raters import assignment
from hitl.raters.accounts import find_invited_rater, get_user_id
from hitl.raters.campaigns import PARTICIPANT_PARAMETER, AdmissionError, check_admission, enroll_participant
from hitl.storage.database import Session
from hitl.storage.repositories.annotations import count_completed_tasks, list_image_labels, list_training_annotations
from hitl.storage.repositories.remote_tasks import get_staging_directory_name, list_active_projects
from hitl.storage.tables import Annotation, Campaign, Rater, Task, utc_now
from hitl.taxonomy import Attribute, Taxonomy

HOME_PATH = "/hitl/"

_templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)


@dataclass(frozen=True)
class PageRequest:
    rater: Rater | None  # None unless logged in
    path: str
    query: dict[str, str]
    is_post: bool


@dataclass(frozen=True)
class PageResponse:
    html: str = ""
    status: HTTPStatus = HTTPStatus.OK
    redirect_url: str | None = None
    login_user_id: int | None = None

    def to_message(self) -> dict[str, object]:
        """Returns the fields that the server's middleware reads."""
        return {
            "html": self.html,
            "status": self.status.value,
            "go_to": self.redirect_url,
            "log_in": self.login_user_id,
        }


@dataclass(frozen=True)
class _QueueSummary:
    form: Form
    editor_url: str
    training_task_count: int
    task_count: int


@dataclass(frozen=True)
class _AttributeFeedback:
    attribute: Attribute
    is_present: bool
    is_marked: bool


@dataclass(frozen=True)
class _TrainingFeedback:
    image_url: str
    boxes: list[list[float]]  # the true ones, as corners from 0 to 1
    attributes: list[_AttributeFeedback]  # those that are present or that the rater marked


def handle_page_request(session: Session, context: WorkspaceContext, request: PageRequest) -> PageResponse:
    match request.path.split("/")[2:]:
        case ["join", token]:
            return _handle_invitation(session, request, token)
        case ["crowd", token]:
            return _handle_campaign_link(session, context, request, token)
        case [] if request.rater:
            return _handle_home_page(session, context, request.rater, request.is_post)
        case []:
            message = "You are not logged in. Open your link again, or ask the lead for a new one."
            return _render_error(HTTPStatus.UNAUTHORIZED, message)
    return _render_error(HTTPStatus.NOT_FOUND, "There is no such page.")


def get_allowed_project_ids(session: Session, rater: Rater) -> dict[Form, int]:
    """Returns the remote project id of each form that the rater may use, in the order of `Form`."""
    allowed_forms = assignment.list_allowed_forms(session, rater)
    remote_ids = {project.form: project.remote_id for project in list_active_projects(session) if project.remote_id}
    return {form: remote_ids[form] for form in Form if form in allowed_forms and form in remote_ids}


def _handle_invitation(session: Session, request: PageRequest, token: str) -> PageResponse:
    """Only a POST consumes the invitation, because mail and chat clients prefetch links."""
    rater = find_invited_rater(session, token)
    if rater is None:
        if request.rater:
            return PageResponse(redirect_url=HOME_PATH)
        message = "This invitation has been used, or has expired. Ask the lead for a new one."
        return _render_error(HTTPStatus.FORBIDDEN, message)
    if not request.is_post:
        return _render_page("consent.html", name=rater.name, can_view_sensitive=rater.can_view_sensitive, campaign=None)
    rater.invitation_hash = None
    rater.consented_at = utc_now()
    return PageResponse(redirect_url=HOME_PATH, login_user_id=get_user_id(rater))


def _handle_campaign_link(
    session: Session, context: WorkspaceContext, request: PageRequest, token: str
) -> PageResponse:
    participant_id = request.query.get(PARTICIPANT_PARAMETER, "").strip()
    try:
        campaign, rater = check_admission(session, context.settings.budget, token, participant_id)
    except AdmissionError as error:
        return _render_error(HTTPStatus.FORBIDDEN, str(error))
    if rater is None:
        if not request.is_post:
            return _render_page(
                "consent.html", name=participant_id, can_view_sensitive=campaign.can_view_sensitive, campaign=campaign
            )
        rater = enroll_participant(session, campaign, participant_id)
    return PageResponse(redirect_url=HOME_PATH, login_user_id=get_user_id(rater))


def _handle_home_page(session: Session, context: WorkspaceContext, rater: Rater, is_post: bool) -> PageResponse:
    """Shows the task list, or the feedback on a completed training. A POST acknowledges that feedback."""
    campaign = session.get(Campaign, rater.campaign_id) if rater.campaign_id else None
    if assignment.is_finished(session, context.settings.budget, rater):
        return _render_page("finished.html", campaign=campaign, is_banned=bool(rater.ban_reason))
    queues = []
    for form, project_id in get_allowed_project_ids(session, rater).items():
        editor_url = f"/projects/{project_id}/data?labeling=1"
        training_task_count = assignment.count_remaining_training_tasks(session, rater, form)
        if training_task_count == 0 and assignment.is_in_training(session, rater, form):
            if is_post:
                rater.trained_forms = [*rater.trained_forms, form]
                return PageResponse(redirect_url=editor_url)
            examples = [
                _build_feedback(session, context.taxonomy, annotation, task)
                for annotation, task in list_training_annotations(session, rater.id, form)
            ]
            return _render_page("training_feedback.html", examples=examples)
        task_count = assignment.count_available_tasks(session, rater, form)
        queues.append(_QueueSummary(form, editor_url, training_task_count, task_count))
    return _render_page(
        "home.html",
        queues=queues,
        completed_count=count_completed_tasks(session, rater.id),
        campaign=campaign,
        can_view_sensitive=rater.can_view_sensitive,
    )


def _build_feedback(session: Session, taxonomy: Taxonomy, annotation: Annotation, task: Task) -> _TrainingFeedback:
    votes = {} if annotation.invalid_reason else parse_annotation(task, annotation.result).votes
    attributes = []
    for attribute_id in task.attributes:
        attribute = taxonomy.find(attribute_id)
        is_present = attribute_id in task.gold_positives
        is_marked = votes.get(attribute_id, False)
        if attribute and (is_present or is_marked):
            attributes.append(_AttributeFeedback(attribute, is_present, is_marked))
    labels = list_image_labels(session, task.image_id)
    boxes = [box for label in labels if label.attribute in task.gold_positives for box in label.boxes]
    return _TrainingFeedback(build_local_file_url(get_staging_directory_name(session), task.key), boxes, attributes)


def _render_error(status: HTTPStatus, message: str) -> PageResponse:
    return PageResponse(_templates.get_template("error.html").render(message=message), status)


def _render_page(template_name: str, /, **variables: Any) -> PageResponse:
    return PageResponse(_templates.get_template(template_name).render(variables))
