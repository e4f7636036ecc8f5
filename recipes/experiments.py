"""The two experiments in docs/training.md: python recipes/experiments.py three-classes|synthetic DATA WORK.

Run it again to resume.
"""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

import alterscope
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.estimates import proportion
from alterscope_services.offline.datasets.dataset import Dataset, at_most, read_dataset
from alterscope_services.offline.evaluation.classification import mean_auc
from alterscope_services.offline.training.classifier import ClassifierRecipe, fit_classifier, predict
from alterscope_services.offline.training.synthetic import draw_examples

GENERATOR_STEPS = 2000


def read_rows(folder: Path) -> list[list[str]]:
    with (folder / "labels.csv").open() as file:
        return [
            [str(folder / r["file"]), Path(r["file"]).parent.name, r["group"], r["file"].split("/")[0]]
            for r in csv.DictReader(file)
        ]


def train_bundle(rows: list[list[str]], classes: str) -> Bundle:
    with Path("data.csv").open("w") as file:
        csv.writer(file).writerows([["file", "label", "group", "split"], *rows])
    for kind, output, options in (
        ("classifier", "classifier", f"--classes {classes} --window 128 --steps 250"),
        ("generator", "model", f"--classifier ./classifier --steps {GENERATOR_STEPS}"),
    ):
        command = [Path(sys.executable).with_name("alterscope"), "train", kind, "data.csv", "-o", output]
        if not Path(output).exists():
            subprocess.run([*command, "--augmentation", "histology", *options.split()], check=True)
    return Bundle.open(Path("model"))


def three_classes(data: Path) -> None:
    bundle = train_bundle(
        read_rows(data / "colon") + read_rows(data / "colon-grades"), "benign,low_grade,adenocarcinoma"
    )
    found: dict[tuple[str, str], list[bool]] = {}
    with alterscope.local(bundle.folder) as client:
        for example in at_most(45, read_dataset(Path("data.csv"), bundle.classes).test):
            source = client.classify(example.path, "model", allow_out_of_domain=True).label
            for target in set(bundle.classes) - {source}:
                result = client.counterfactual(
                    example.path, "model", target=target, frames=2, alternatives=0, allow_out_of_domain=True
                )
                found.setdefault((source, target), []).append(result.found)
    for (source, target), flips in sorted(found.items()):
        print(f"| {source} | {target} | {proportion(flips)} | {len(flips)} |")


def synthetic(data: Path) -> None:
    """A fifth of each class's training cases, of which one is for validation."""
    rows, rng, splits = read_rows(data / "colon"), np.random.default_rng(0), {}
    for label in ("benign", "adenocarcinoma"):
        cases = rng.permutation(sorted({row[2] for row in rows if row[1] == label and row[3] == "train"}))
        splits |= {
            case: "train" if n else "validation" for n, case in enumerate(cases[: round(len(cases) / 5)])
        }
    kept = [[*row[:3], splits.get(row[2], row[3])] for row in rows if row[2] in splits or row[3] == "test"]
    bundle = train_bundle(kept, "benign,adenocarcinoma")
    real = read_dataset(Path("data.csv"), bundle.classes)
    drawn, labels = (
        draw_examples(bundle, real, 0.3, Path()),
        np.array([example.label for example in real.test]),
    )
    print(f"{len(real.train)} real and {len(drawn)} synthetic images")
    for seed in range(3):
        for name, train in (("without", real.train), ("with", real.train + drawn)):
            recipe = ClassifierRecipe("resnet34.tv_in1k", True, 224, 128, "histology", 16, 3e-4, seed)
            mixed = Dataset(real.classes, train, real.validation, [])
            model = fit_classifier(mixed, recipe, 120, Path(f"{name}-{seed}"), torch.device("cpu"))
            scores = bundle.head.probabilities(predict(model, real.test, bundle.classifier.preprocessing))
            accuracy = (scores.argmax(1) == labels).mean()
            print(
                f"| {seed} | {name} | {accuracy:.1%} | {mean_auc(labels, scores):.4f} |",
                flush=True,
            )


if __name__ == "__main__":
    experiment, data, work = sys.argv[1], Path(sys.argv[2]).resolve(), Path(sys.argv[3])
    work.mkdir(exist_ok=True)
    os.chdir(work)
    {"three-classes": three_classes, "synthetic": synthetic}[experiment](data)
