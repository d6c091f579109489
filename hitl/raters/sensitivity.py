"""Whether, and in which queues, sensitive tasks can be offered."""

from connectors.labelstudio.forms import Form
from hitl.config import Settings
from hitl.storage.database import Session
from hitl.storage.repositories.remote_tasks import count_waiting_sensitive_tasks

MAX_SENSITIVE_FRACTION = 0.5  # of a queue's size


def can_show_sensitive(settings: Settings) -> bool:
    """An existing server gives any task to any account, so all of its accounts must be cleared."""
    return settings.label_studio.all_cleared or not settings.label_studio.url


def find_forms_at_sensitive_limit(session: Session, settings: Settings) -> set[Form]:
    """Returns the forms whose queues currently accept no more sensitive tasks."""
    if not can_show_sensitive(settings):
        return set(Form)
    waiting_counts = count_waiting_sensitive_tasks(session)
    queue_sizes = settings.queues.model_dump()  # the keys are the forms' values
    return {form for form in Form if waiting_counts.get(form, 0) >= MAX_SENSITIVE_FRACTION * queue_sizes.get(form, 0)}
