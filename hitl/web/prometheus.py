"""The workspace's metrics for Prometheus. They name no rater and no file."""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from hitl.schemas.results import LoopStatus, Status


def render_metrics(status: Status, pipeline: LoopStatus) -> bytes:
    """Returns the text exposition format. A value that is None is omitted."""
    registry = CollectorRegistry()

    def add_gauge(name: str, description: str, value: float | None) -> None:
        if value is not None:
            Gauge(f"hitl_{name}", description, registry=registry).set(value)

    def add_labeled_gauge(name: str, description: str, label: str, values: Mapping[str, float | None]) -> None:
        gauge = Gauge(f"hitl_{name}", description, [label], registry=registry)
        for key, value in values.items():
            if value is not None:
                gauge.labels(key).set(value)

    add_gauge("images", "Images in the workspace", status.images)
    add_gauge("labelled_images", "Images with any label", status.labelled)
    add_gauge("answers", "Valid answers", status.answers)
    add_gauge("rounds", "Finished rounds", status.round)
    add_gauge("model", "The number of the active model", status.model)
    add_gauge("test_map", "Mean average precision on test images", status.map)
    add_gauge("spent_hours", "Raters' time", status.spent.hours)
    add_gauge("spent_money", "Raters' cost", status.spent.money)
    add_gauge("stopped_raters", "Raters who are banned or stopped", len(status.stopped_raters))
    add_gauge("paused", "1 if the pipeline is paused", pipeline.paused)
    add_gauge("failing", "Pipeline steps whose last attempt failed", len(pipeline.failures))
    add_gauge("stage_seconds", "The duration of the current work", pipeline.seconds or 0)
    average_precisions = {name: attribute.ap for name, attribute in status.attributes.items()}
    positive_counts = {name: attribute.present for name, attribute in status.attributes.items()}
    open_task_counts = {name: queue.waiting + queue.reopened for name, queue in status.queues.items()}
    add_labeled_gauge("test_ap", "Average precision", "attribute", average_precisions)
    add_labeled_gauge("positives", "Pool images labelled present", "attribute", positive_counts)
    add_labeled_gauge("open_tasks", "Tasks that await a rater", "queue", open_task_counts)
    return generate_latest(registry)
