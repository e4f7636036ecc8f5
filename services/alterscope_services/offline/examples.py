"""The files that the manual's examples run on. The tissue is drawn, and the eye is scikit-image's."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pydicom
import tifffile
from PIL import Image
from skimage.data import retina

from alterscope import Client
from alterscope.files import write_atomically
from alterscope_services.core.imaging.png import png

# Each letter is a tile of the slide, and a dot is glass.
PLAN = (
    "............",
    "..mmmmmttt..",
    ".mmmmsttttt.",
    ".mmlssstttt.",
    ".ssssssstts.",
    "..aaaasssl..",
    "..aaaaaa....",
    "............",
)
TISSUES = {"a": "adipose", "l": "lympho", "m": "mucosa", "s": "stroma", "t": "tumour"}
GLASS = 245


def write_tiles(tiles: Mapping[str, Sequence[Image.Image]], folder: Path) -> None:
    """As class folders."""
    for label, images in tiles.items():
        for number, image in enumerate(images):
            write_atomically(folder / label / f"synthetic-{number}.png", png(image, synthetic=True))


def write_eye(folder: Path) -> None:
    """As a JPEG, and as an ophthalmic photograph in DICOM."""
    picture, instance = io.BytesIO(), io.BytesIO()
    Image.fromarray(retina()).save(picture, "JPEG", quality=95)
    write_atomically(folder / "eye.jpg", picture.getvalue())
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.OphthalmicPhotography8BitImageStorage
    dataset.Modality = "OP"
    dataset.PatientID = "DEMO"
    dataset.ImageLaterality = "L"
    dataset.StudyInstanceUID = pydicom.uid.generate_uid()
    dataset.SeriesInstanceUID = pydicom.uid.generate_uid()
    dataset.set_pixel_data(retina(), "RGB", 8)
    dataset.save_as(instance, enforce_file_format=True)
    write_atomically(folder / "eye.dcm", instance.getvalue())


def write_slide(client: Client, path: Path) -> None:
    """A mosaic of `tissue`'s fresh samples."""
    (model,) = (model for model in client.models() if model.name == "tissue")
    side = model.input_shape[0]
    pixels = np.full((len(PLAN) * side, len(PLAN[0]) * side, 3), GLASS, np.uint8)
    for seed, (row, column) in enumerate(np.ndindex(len(PLAN), len(PLAN[0]))):
        if label := TISSUES.get(PLAN[row][column]):
            tile = client.generate(model.name, label=label, seed=seed).image
            pixels[row * side :, column * side :][:side, :side] = tile
    file, per_centimetre = io.BytesIO(), 10_000 / (model.microns_per_pixel or 1)
    scale = (per_centimetre, per_centimetre)
    tifffile.imwrite(
        file, pixels, tile=(256, 256), resolution=scale, resolutionunit="CENTIMETER", metadata=None
    )
    write_atomically(path, file.getvalue())
