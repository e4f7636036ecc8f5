"""Small slides for tests."""

import copy
import subprocess

import numpy as np
import tifffile
from PIL import Image, ImageCms
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from samples import SIZE, encode, texture
from support import program

TILE = 64  # of the files
SIDE = 2 * SIZE  # of a scan's tiles: the tiny model at 1 micron, on a slide at 0.5
TISSUE = {(1, 1): "dots", (1, 2): "dots", (2, 3): "stripes"}


def planted():
    """Glass with the tiny model's textures at TISSUE, and green ink at (0, 4)."""
    image = np.full((4 * SIDE, 5 * SIDE + 30, 3), 244, np.uint8)
    for (row, column), kind in TISSUE.items():
        stained = next(t for seed in range(99) if np.ptp((t := texture(kind, seed)).mean((0, 1))) > 25)
        image[row * SIDE :, column * SIDE :][:SIDE, :SIDE] = stained.repeat(2, 0).repeat(2, 1)
    image[:SIDE, 4 * SIDE : 5 * SIDE] = (0, 160, 0)
    return image


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def code(value, scheme, meaning):
    return [item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def reduced(image, factor):
    return np.asarray(Image.fromarray(image).reduce(factor))


def write_pyramid(path, image, microns=0.5, factors=(1, 2), **options):
    scale = {"resolution": (10_000 / microns,) * 2, "resolutionunit": "CENTIMETER"} if microns else {}
    with tifffile.TiffWriter(path) as file:
        for factor in factors:
            layout = {"tile": (TILE, TILE), "subfiletype": int(factor > 1), "metadata": None}
            file.write(reduced(image, factor), **layout | scale | options)
    return path


def dicom_slide(image, microns=0.5, factors=(1, 2), syntax=uid.ExplicitVRLittleEndian, **tags):
    """The data sets of each level, and last the label's."""
    series = item(
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
        Modality="SM",
        PatientID="SECRET",
        PatientName="Invented^Ada",
        StudyInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        FrameOfReferenceUID=uid.generate_uid(),
        ContainerIdentifier="S-1",
        SpecimenDescriptionSequence=[item(SpecimenIdentifier="S-1", SpecimenUID=uid.generate_uid())],
        DimensionOrganizationType="TILED_FULL",
        ImageOrientationSlide=[0, -1, 0, -1, 0, 0],
        TotalPixelMatrixOriginSequence=[
            item(XOffsetInSlideCoordinateSystem=20, YOffsetInSlideCoordinateSystem=40)
        ],
        OpticalPathSequence=[
            item(
                OpticalPathIdentifier="1",
                IlluminationTypeCodeSequence=code("111744", "DCM", "Brightfield illumination"),
                ICCProfile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
            )
        ],
    )
    series.update(tags)
    levels = [
        _instance(series, reduced(image, f), microns * f, "VOLUME", "RESAMPLED" if f > 1 else "NONE", syntax)
        for f in factors
    ]
    return [*levels, _instance(series, np.zeros((TILE, TILE, 3), np.uint8), 20, "LABEL", "NONE", syntax)]


def write_series(folder, datasets):
    folder.mkdir(parents=True, exist_ok=True)
    for number, dataset in enumerate(datasets):
        dataset.save_as(folder / f"{number}.dcm", enforce_file_format=True)
    return folder


def assert_valid(path):
    lines = subprocess.run([program("dciodvfy"), path], capture_output=True, errors="replace").stderr
    # Debian's dciodvfy is older than Synthetic Data, and calls that attribute unknown.
    errors = [line for line in lines.splitlines() if line.startswith("Error") and "0x0008,0x001c" not in line]
    assert errors == [], path.name


def _instance(series, image, microns, flavour, derivation, syntax):
    height, width, _ = image.shape
    padded = np.pad(image, ((0, -height % TILE), (0, -width % TILE), (0, 0)))
    tiles = (
        padded.reshape(-1, TILE, padded.shape[1] // TILE, TILE, 3).swapaxes(1, 2).reshape(-1, TILE, TILE, 3)
    )
    dataset = copy.deepcopy(series)
    dataset.set_pixel_data(tiles, "RGB", 8)
    if syntax == uid.JPEGBaseline8Bit:
        dataset.PixelData = encapsulate([encode(tile, "JPEG", quality=97, subsampling=0) for tile in tiles])
        dataset["PixelData"].VR, dataset.PhotometricInterpretation = "OB", "YBR_FULL"
        dataset.file_meta.TransferSyntaxUID = syntax
    elif syntax.is_compressed:
        dataset.compress(syntax, encoding_plugin="pydicom" if syntax == uid.RLELossless else "")
    else:
        dataset.file_meta.TransferSyntaxUID = syntax
    dataset.ImageType = ["ORIGINAL", "PRIMARY", flavour, derivation]
    dataset.TotalPixelMatrixColumns, dataset.TotalPixelMatrixRows = width, height
    measures = item(PixelSpacing=[microns / 1000] * 2, SliceThickness=0.001)
    dataset.SharedFunctionalGroupsSequence = [item(PixelMeasuresSequence=[measures])]
    return dataset
