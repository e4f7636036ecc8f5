"""The peak memory of training on 1,000 and on 100,000 tiles: make benchmark NAME=large_dataset."""

import tempfile
from pathlib import Path

import typer
from timing import measured_command

from samples import CLASSES, encode, texture


def measure(work: Path, tiny: bool) -> None:
    for count in [40] if tiny else [1000, 100_000]:
        for kind in CLASSES:
            (work / f"{count}/{kind}").mkdir(parents=True)
            files = [encode(texture(kind, seed), "JPEG") for seed in range(100)]
            for index in range(count // 2):
                (work / f"{count}/{kind}/{index}.jpg").write_bytes(files[index % 100])
        options = ("--arch", "test_resnet", "--no-pretrained", "--size", 64, "--steps", 2 if tiny else 20)
        took, memory = measured_command(
            "train", "classifier", work / str(count), "-o", work / f"model-{count}", *options
        )
        print(f"| {count} tiles | {took:.0f} s | {memory:.2f} GB |", flush=True)


def main(tiny: bool = False) -> None:
    with tempfile.TemporaryDirectory() as work:
        measure(Path(work), tiny)


if __name__ == "__main__":
    typer.run(main)
