"""Folders and each slide format, beside the engine alone: make benchmark NAME=bulk."""

import tempfile
from pathlib import Path

import numpy as np
import pydicom
import tifffile
import typer
from slides import write_slide
from timing import drawn_tiles, measured_command, row, seconds

import alterscope
from alterscope_services.classifier.scoring import run_classifier
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.engines.engine import Engines
from alterscope_services.core.settings import Settings
from samples import encode
from slide_samples import dicom_slide, write_pyramid, write_series

LEVELS = (1, 4, 16)


def write_formats(pixels: np.ndarray, work: Path) -> dict[str, Path]:
    """The same tissue at 1 micron a pixel, as JPEG tiles. No open library writes NDPI, MRXS or SCN."""
    jpeg = {"compression": "jpeg", "tile": (256, 256)}
    scale = {"PhysicalSizeX": 1, "PhysicalSizeY": 1}
    tifffile.imwrite(work / "slide.ome.tif", pixels, metadata=scale, **jpeg)
    aperio = "Aperio Image Library\n|MPP = 1"
    series = dicom_slide(pixels, 1, LEVELS, pydicom.uid.JPEGBaseline8Bit)
    return {
        "SVS": write_pyramid(work / "slide.svs", pixels, 1, LEVELS, description=aperio, **jpeg),
        "OME-TIFF of one level": work / "slide.ome.tif",
        "DICOM": write_series(work / "dicom", series),
    }


def measure(work: Path, tiny: bool) -> None:
    with alterscope.local() as client:
        tiles = drawn_tiles(client, 4 if tiny else 16)
    bundle, engines = Catalog().named("colon"), Engines(Settings())
    one = seconds(lambda: run_classifier(engines, bundle, np.stack(tiles)), 7) / len(tiles)
    row("command", "images", "seconds", "the engine alone", "share of its throughput", "GB")

    def report(name: str, count: int, took: float, memory: float) -> None:
        row(name, count, took, count * one, f"{count * one / took:.0%}", memory)

    def scan(name: str, slide: Path) -> None:
        options = ("--model", "colon", "--model-mpp", 1, "--top", 0, "--force", "-o", work / "scan")
        measured = measured_command("scan", slide, *options)
        report(f"scan, {name}", len((work / "scan/tiles.csv").read_text().splitlines()) - 1, *measured)

    for count in [1] if tiny else [1, 100, 1000]:
        (work / str(count)).mkdir()
        for index in range(count):
            (work / f"{count}/{index}.jpg").write_bytes(encode(tiles[index % len(tiles)], "JPEG", quality=95))
        report("classify", count, *measured_command("classify", work / str(count), "--model", "colon"))
    for side in [1000] if tiny else [15_811, 50_000]:
        write_slide(work / "slide.tif", side, tiles * 4)
        scan(f"TIFF of {side} px", work / "slide.tif")
    pixels = np.tile(np.hstack(tiles[:4]), (2, 1, 1) if tiny else (24, 6, 1))
    for name, slide in write_formats(pixels, work).items():
        scan(name, slide)


def main(tiny: bool = False) -> None:
    with tempfile.TemporaryDirectory() as work:
        measure(Path(work), tiny)


if __name__ == "__main__":
    typer.run(main)
