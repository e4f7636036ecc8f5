"""Regions of a whole slide as a Segmentation in the slide's own coordinates."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import ExplicitVRLittleEndian
from pydicom.valuerep import format_number_as_ds

from alterscope.v1.orchestrator_pb2 import DicomObject
from alterscope_services.core.dicom.objects import Analysis, short_text
from alterscope_services.core.dicom.segmentation import describe_segment, make_segmentation
from alterscope_services.core.dicom.source import text_of

FRAME_SIDE = 256
SECTION_MILLIMETRES = 0.001  # the standard asks for a thickness, and many slides state 0
USUAL_ORIENTATION = (0.0, -1.0, 0.0, -1.0, 0.0, 0.0)  # for a slide that states none


@dataclass(frozen=True)
class Segment:
    label: str
    kind: Code
    colour: tuple[int, ...]
    mask: np.ndarray  # bool [rows, columns], which covers exactly the slide


def slide_segmentation(
    analysis: Analysis, level: Dataset, microns: tuple[float, float], segments: Sequence[Segment]
) -> DicomObject:
    """`level` is the header of the slide's level 0, and `microns` are across and down one of its pixels."""
    image = _as_level(analysis, level, microns)
    rows, columns = segments[0].mask.shape
    shrinking = image.TotalPixelMatrixColumns / columns, image.TotalPixelMatrixRows / rows
    descriptions = []
    for number, segment in enumerate(segments, 1):
        descriptions.append(describe_segment(analysis, number, segment.label, segment.kind))
        descriptions[-1].RecommendedDisplayCIELabValue = list(
            hd.color.CIELabColor.from_rgb(*segment.colour).value
        )
    dataset = make_segmentation(
        analysis,
        image,
        np.stack([segment.mask for segment in segments], axis=-1)[None],
        descriptions,
        content_label="AI_TISSUE_MAP",
        tile_pixel_array=True,
        tile_size=(FRAME_SIDE, FRAME_SIDE),
        pixel_measures=_measures(*np.multiply(microns, shrinking)),
    )
    dataset.SourceImageSequence = [analysis.source.reference()]
    return analysis.finish(dataset, "segmentation")


def _as_level(analysis: Analysis, level: Dataset, microns: tuple[float, float]) -> Dataset:
    """The least that highdicom asks of a slide, complete even where the real one isn't."""
    image = analysis.source.as_image()
    image.SOPClassUID = analysis.source.class_uid
    image.ensure_file_meta()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    image.FrameOfReferenceUID = level.get("FrameOfReferenceUID") or analysis.uid("frame of reference")
    image.PositionReferenceIndicator = "SLIDE_CORNER"
    image.DimensionOrganizationType = "TILED_FULL"
    image.NumberOfFrames = 1
    image.Columns = image.Rows = FRAME_SIDE
    image.TotalPixelMatrixColumns = level.TotalPixelMatrixColumns
    image.TotalPixelMatrixRows = level.TotalPixelMatrixRows
    image.ImageOrientationSlide = level.get("ImageOrientationSlide") or list(USUAL_ORIENTATION)
    origin = Dataset()
    for name in ("XOffsetInSlideCoordinateSystem", "YOffsetInSlideCoordinateSystem"):
        setattr(origin, name, 0)
        with contextlib.suppress(AttributeError, IndexError):
            setattr(origin, name, level.TotalPixelMatrixOriginSequence[0].get(name) or 0)
    image.TotalPixelMatrixOriginSequence = [origin]
    shared = Dataset()
    shared.PixelMeasuresSequence = _measures(*microns)
    image.SharedFunctionalGroupsSequence = [shared]
    image.OpticalPathSequence = [Dataset()]
    image.update(_specimen(level))
    return image


def _measures(across: float, down: float) -> hd.PixelMeasuresSequence:
    spacing = [float(format_number_as_ds(float(microns) / 1000)) for microns in (down, across)]
    return hd.PixelMeasuresSequence(spacing, SECTION_MILLIMETRES)


def _specimen(level: Dataset) -> Dataset:
    """The Specimen module (PS3.3 C.7.6.22) with the slide's identifiers; empty if the slide lacks them."""
    module, specimens = Dataset(), []
    for stated in level.get("SpecimenDescriptionSequence") or ():
        if stated.get("SpecimenIdentifier") and stated.get("SpecimenUID"):
            specimen = Dataset()
            specimen.SpecimenIdentifier = short_text(text_of(stated, "SpecimenIdentifier"))
            specimen.SpecimenUID = stated.SpecimenUID
            specimen.IssuerOfTheSpecimenIdentifierSequence = []
            specimen.SpecimenPreparationSequence = []
            specimens.append(specimen)
    if specimens and level.get("ContainerIdentifier"):
        module.ContainerIdentifier = short_text(text_of(level, "ContainerIdentifier"))
        module.IssuerOfTheContainerIdentifierSequence = []
        module.ContainerTypeCodeSequence = []
        module.SpecimenDescriptionSequence = specimens
    return module
