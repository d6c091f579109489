"""Text forms of models and their metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from hitl.cli.output.printing import format_percent, print_json, print_line, print_results, print_table, print_text
from hitl.schemas.results import EvaluationMetrics, ModelInfo, TrainingResult

_METRIC_TITLES = {
    "map": "mAP",
    "precision": "precision",
    "recall": "recall",
    "jaccard": "Jaccard",
    "calibration_error": "calibration error",
}


def describe_test_map(mean_ap: float | None) -> str:
    return "Too few test labels for metrics" if mean_ap is None else f"Test mAP {format_percent(mean_ap)}"


def build_ap_rows(columns: Sequence[Mapping[str, float]]) -> list[list[str]]:
    """Returns a table row for each attribute. Each of `columns` has average precisions by attribute."""
    attributes = dict.fromkeys(attribute for column in columns for attribute in column)
    return [[attribute] + [format_percent(column.get(attribute)) for column in columns] for attribute in attributes]


def print_models(models: Sequence[ModelInfo], as_json: bool) -> None:
    if as_json:
        print_results(models, as_json)
    elif models:
        rows = [
            [_format_model_id(model), model.recipe, str(model.images), format_percent(model.map), model.verdict]
            for model in models
        ]
        print_table(["Model", "recipe", "images", "test mAP", "verdict"], rows)
    else:
        print_line("There are no models yet. `hitl train` fits the first.")


def print_comparison(metrics_by_model: Mapping[int, EvaluationMetrics], as_json: bool) -> None:
    if as_json:
        for model_id, metrics in metrics_by_model.items():
            print_json({"model": model_id} | asdict(metrics))
        return
    columns = metrics_by_model.values()
    rows = build_ap_rows([{name: attribute.ap for name, attribute in column.attributes.items()} for column in columns])
    for field, title in _METRIC_TITLES.items():
        rows.append([title] + [format_percent(getattr(column, field)) for column in columns])
    print_table(["Test AP"] + [f"model {model_id}" for model_id in metrics_by_model], rows)


def _format_model_id(model: ModelInfo) -> str:
    text = str(model.model)
    if model.current:
        text += " (in use)"
    if model.retired:
        text += " (retired)"
    return text


@print_text.register
def _print_training_result(result: TrainingResult) -> None:
    decision = "is now in use" if result.promoted else "changes nothing"
    print_line(f"Model {result.model}, fitted on {result.images} labelled images, {decision}: {result.verdict}.")
    if result.map is None:
        print_line(f"{describe_test_map(None)}.")
        return
    means = [f"{title} {format_percent(getattr(result.figures, field))}" for field, title in _METRIC_TITLES.items()]
    print_line(f"On test images: {', '.join(means)}.")
