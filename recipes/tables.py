"""Writes the tables that train.sh trains from, in the current folder: python tables.py DATA."""

import csv
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from alterscope.tables import read_table

DATA = Path(sys.argv[1])
VALIDATION_SLIDE = "slide10"  # each of the others holds much of some class
EPITHELIUM = {"mucosa": "benign", "tumour": "adenocarcinoma"}


def rows(folder: str, source: str = "") -> list[dict[str, str]]:
    table = read_table(DATA / folder / "labels.csv", "file", "label", "split", "group")
    return [row | {"file": str(DATA / folder / row["file"]), "source": source} for row in table]


def write(name: str, table: list[dict[str, str]]) -> None:
    with Path(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, ["file", "label", "split", "group", "source"], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(table)


tiles = rows("colon-tissues", "kather-2016")
write("eyes.csv", rows("glaucoma", "acrima") + rows("glaucoma-hygd", "hygd"))
write(
    "tissues.csv",
    [row | {"split": "validation"} if row["group"] == VALIDATION_SLIDE else row for row in tiles],
)
# With scanner tiles on both sides, the refusal can't go by the scanner.
glands = [row | {"label": EPITHELIUM[row["label"]]} for row in tiles if row["label"] in EPITHELIUM]
write("epithelium.csv", rows("colon", "ebhi-seg") + glands)
write("other-tissue.csv", [row for row in tiles if row["label"] not in EPITHELIUM])


# The close-ups keep the scanner's 0.5 microns a pixel, so they are mirrored out to 224 px, not enlarged.
Path("close-ups").mkdir(exist_ok=True)
close_ups = []
for number, row in enumerate(row for row in glands if row["split"] == "train"):
    close_ups.append(row | {"file": f"close-ups/{number}.png"})
    padded = np.pad(Image.open(row["file"]), [(37, 37), (37, 37), (0, 0)], "reflect")
    Image.fromarray(padded).save(close_ups[-1]["file"])
write("close-ups.csv", close_ups)
