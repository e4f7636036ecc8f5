"""Whether the audit and the counterfactuals name a planted reason.

    make benchmark NAME=planted ARGS="DATA WORK"

Each model is trained and imported on its training split, and measured on its test split through the SDK.
WORK keeps the models, so a rerun only measures.
"""

import argparse
from collections import Counter
from pathlib import Path

from planting import CLASSES, KEPT_BACK, MODELS, SIZES

import alterscope
from support import run

BACKGROUND = 80


def make_bundle(planted, data, work, tiny):
    bundle, weights, background = (work / f"{planted.name}{suffix}" for suffix in ("", ".pt", "-train"))
    if not weights.exists():
        planted.write_cohort(data, "train", 4 if tiny else BACKGROUND, background)
        planted.train(data, weights, tiny)
    if not bundle.exists():
        classes = CLASSES[planted.data]
        options = f"--arch resnet18 --size {SIZES[planted.data]} --mean 0.45 --std 0.225".split()
        run(
            "import",
            "classifier",
            weights,
            *options,
            "--classes",
            ",".join(classes),
            "--background",
            background,
            "-o",
            bundle,
        )
    return bundle


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--images", type=int, default=60, help="in each audit")
    parser.add_argument("--counterfactuals", type=int, default=20, help="for each model")
    parser.add_argument("--only", nargs="*", help="models' names")
    parser.add_argument("--tiny", action="store_true")
    asked = parser.parse_args()
    if asked.tiny:
        asked.images, asked.counterfactuals, asked.only = 4, 1, [MODELS[0].name]
    asked.work.mkdir(exist_ok=True)
    print("| model | planted | top finding | colour, sharpness, structure | causes | share turned |")
    for planted in MODELS + KEPT_BACK:
        if asked.only and planted.name not in asked.only:
            continue
        bundle, cohort = (
            make_bundle(planted, asked.data, asked.work, asked.tiny),
            asked.work / f"{planted.name}-test",
        )
        planted.write_cohort(asked.data, "test", asked.images, cohort)
        paths = sorted(cohort.glob("*/*.png"), key=lambda path: int(path.stem))[: asked.images]
        with alterscope.local(bundle) as client:
            audit = client.audit(paths, bundle.name)
            audit.save(asked.work / f"{planted.name}-audit")
            results = [
                client.counterfactual(path, bundle.name, frames=2, allow_out_of_domain=True)
                for path in paths[: asked.counterfactuals]
            ]
        shares = ", ".join("-" if share is None else f"{share:.2f}" for share in audit.reliance.values())
        causes = ", ".join(f"{n} {cause}" for cause, n in Counter(r.cause for r in results).most_common())
        cells = (
            planted.name,
            planted.factor,
            audit.findings[0].kind,
            shares,
            causes,
            f"{sum(r.found for r in results) / len(results):.2f}",
        )
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
