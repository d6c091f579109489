"""Zero-shot metrics of gdpr24 on synthetic images, for attributes that real data sets lack.

python benchmarks/specimens.py
"""

import json
import tempfile
from pathlib import Path

from hitl import Workspace
from hitl.demo.synthetic_dataset import generate_dataset


def main():
    with tempfile.TemporaryDirectory() as directory:
        label_file = generate_dataset(Path(directory, "images"), count=195, seed=7)
        dataset = json.loads(label_file.read_text())
        for image in dataset["images"]:
            image["split"] = "test"
        label_file.write_text(json.dumps(dataset))
        workspace = Workspace.init(Path(directory, "workspace"))
        workspace.add(label_file)
        for name, metrics in workspace.train().figures.attributes.items():
            print(f"{name:<18}AP {metrics.ap:4.0%}  precision {metrics.precision:4.0%}  recall {metrics.recall:4.0%}")


if __name__ == "__main__":
    main()
