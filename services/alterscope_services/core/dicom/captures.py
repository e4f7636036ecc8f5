"""Secondary Capture pictures, which any viewer shows, with their words burnt in beside the anatomy."""

import functools
import textwrap
from collections.abc import Mapping, Sequence
from importlib.metadata import distribution

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from alterscope.v1.orchestrator_pb2 import DicomObject
from alterscope_services.core.dicom.objects import NOTICE, Analysis, code

WIDTH = 1200
MAX_HEIGHT = 1200  # of a panel
MARGIN = 12
LINE = 30
LINE_CHARACTERS = 92
YELLOW = (255, 210, 63)
SYNTHETIC = "SYNTHETIC"


def capture(
    analysis: Analysis, number: int, lines: Sequence[str], panels: Mapping[str, Image.Image]
) -> DicomObject:
    """Captioned panels under the notice. A caption that starts with SYNTHETIC marks the object so."""
    synthetic = any(caption.startswith(SYNTHETIC) for caption in panels)
    warning = f"{NOTICE}. Not a diagnosis."
    if synthetic:
        warning += " Contains a SYNTHETIC picture."
    model = f"Model: {analysis.model.name} {analysis.model.hash[:12]}"
    words = [line for line in (warning, model, *lines, analysis.side) if line]
    dataset = Dataset()
    dataset.SOPClassUID = SecondaryCaptureImageStorage
    dataset.Modality = "OT"
    dataset.ConversionType = "WSD"
    dataset.set_pixel_data(np.asarray(_compose(words, panels)), "RGB", 8)
    dataset.ImageType = ["DERIVED", "SECONDARY"]
    dataset.PatientOrientation = ""
    dataset.DerivationDescription = f"{NOTICE}: {analysis.title}. {analysis.side}".strip()
    dataset.ImageComments = "\r\n".join(words)[:2500]
    if synthetic:
        dataset.SyntheticData = "YES"
    if analysis.source.lossy:
        dataset.LossyImageCompression = "01"
    reference = analysis.source.reference()
    reference.PurposeOfReferenceCodeSequence = [
        code("121322", "DCM", "Source image for image processing operation")
    ]
    dataset.SourceImageSequence = [reference]
    return analysis.finish(dataset, "pictures", number)


def _compose(lines: Sequence[str], panels: Mapping[str, Image.Image]) -> Image.Image:
    wrapped = [
        (part, index == 0)
        for index, line in enumerate(lines)
        for part in textwrap.wrap(line, LINE_CHARACTERS)
    ]
    column = (WIDTH - MARGIN) // max(1, len(panels))
    shown = {caption: _scaled(image, column - MARGIN) for caption, image in panels.items()}
    top = 2 * MARGIN + LINE * len(wrapped)
    picture = Image.new(
        "RGB", (WIDTH, top + max((i.height + LINE + MARGIN for i in shown.values()), default=0))
    )
    draw = ImageDraw.Draw(picture)
    for row, (text, warns) in enumerate(wrapped):
        draw.text((MARGIN, MARGIN + row * LINE), text, YELLOW if warns else "white", font(22))
    for index, (caption, image) in enumerate(shown.items()):
        left = MARGIN + index * column
        colour = YELLOW if caption.startswith(SYNTHETIC) else "white"
        draw.text((left, top), caption, colour, font(18))
        picture.paste(image, (left, top + LINE))
    return picture


def _scaled(image: Image.Image, width: int) -> Image.Image:
    scale = min(width / image.width, MAX_HEIGHT / image.height)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)


@functools.cache
def font(size: int) -> ImageFont.FreeTypeFont:
    path = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(path), size)
