"""The error of predicted privacy risk, compared with AP-PR on ResNet-50 with an SVM.

python benchmarks/risk.py LABELS.json WORKSPACE PROFILES.tsv
"""

import argparse

from hitl import Workspace
from hitl.advisor.evaluation import RiskEvaluator
from hitl.inference.classifier_factory import load_classifier
from hitl.storage.tables import ModelVersion


def print_metrics(title, rows):
    for row in rows:
        maps = ", ".join(f"{level} {100 * value:.1f}" for level, value in row.map.items() if value is not None)
        print(f"{title}, {row.method}, {row.profiles}: L1 {row.l1:.3f}; MAP {maps}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("labels", "workspace", "profiles"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    workspace = Workspace.open_or_init(arguments.workspace, arguments.labels)
    workspace.add(arguments.labels)
    workspace.train()
    print_metrics("hitl", workspace.profiles.evaluate(arguments.profiles))
    print(workspace.profiles.filter(3))

    context = workspace.context
    baseline_id = workspace.train("svm").model
    with context.database.read_transaction() as session:
        baseline = load_classifier(context, session.get_one(ModelVersion, baseline_id))
    print_metrics("ResNet-50 + SVM", RiskEvaluator(context, baseline).evaluate_profiles(arguments.profiles))


if __name__ == "__main__":
    main()
