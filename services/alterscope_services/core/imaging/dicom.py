"""DICOM files to pixels. pydicom decodes them, and converts YBR to RGB once."""

import io
import warnings
import zlib

import numpy as np
import pydicom
from PIL import Image
from pydicom import filereader, pixels

from alterscope.errors import AlterscopeError, Reason
from alterscope.wire import MAX_IMAGE_BYTES

# pydicom's warnings quote the values that they object to, which may be a patient's.
warnings.filterwarnings("ignore", module="pydicom")


def read_dataset(content: bytes, header_only: bool = False) -> pydicom.Dataset:
    """A file with or without its preamble and header."""
    file = io.BytesIO(content)
    filereader.read_preamble(file, force=True)
    header = filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if header.get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)  # pydicom would inflate it all, however large
        if len(inflater.decompress(file.read(), MAX_IMAGE_BYTES)) == MAX_IMAGE_BYTES:
            raise AlterscopeError(
                Reason.LIMIT_EXCEEDED, f"the image inflates to over {MAX_IMAGE_BYTES:,} bytes"
            )
    return pydicom.dcmread(io.BytesIO(content), stop_before_pixels=header_only, force=True)


class DicomImage:
    """A DICOM image with the part of Pillow's interface that `decode` needs. Nothing is decoded yet."""

    def __init__(self, content: bytes) -> None:
        self._dataset = dataset = read_dataset(content)
        if "PixelData" not in dataset:
            raise AlterscopeError(Reason.UNREADABLE_IMAGE, "the DICOM file holds no image, or is cut short")
        dataset.file_meta.setdefault("TransferSyntaxUID", _syntax(dataset))
        self.width, self.height = int(dataset.Columns), int(dataset.Rows)
        self.n_frames = int(dataset.get("NumberOfFrames") or 1)
        self.is_slide = "TotalPixelMatrixRows" in dataset

    def frame(self, index: int) -> Image.Image:
        dataset = self._dataset
        values = pixels.pixel_array(dataset, index=index)
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            colours = pixels.apply_color_lut(values, dataset)
            return Image.fromarray((colours >> 8 if colours.max() > 255 else colours).astype(np.uint8))
        if values.ndim == 3 and dataset.BitsStored == 8:
            return Image.fromarray(values.astype(np.uint8, copy=False))
        shown = values / np.float32(2**dataset.BitsStored - 1)
        if dataset.SamplesPerPixel == 1:
            shown = (
                _windowed(values, dataset)
                if "WindowWidth" in dataset or dataset.PixelRepresentation
                else shown
            )
            shown = 1 - shown if dataset.PhotometricInterpretation == "MONOCHROME1" else shown
        return Image.fromarray(np.rint(shown.clip(0, 1) * 255).astype(np.uint8))


def _windowed(values: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    """Grey values in 0..1, through the file's first window or else from the darkest to the brightest."""
    values = pixels.apply_modality_lut(values, dataset).astype(np.float32)
    if not dataset.get("WindowWidth"):
        return (values - values.min()) / max(np.ptp(values), 1)
    centre, width = (float(np.ravel(dataset.get(name))[0]) for name in ("WindowCenter", "WindowWidth"))
    return (values - centre + 0.5) / max(width - 1, 1) + 0.5


def _syntax(dataset: pydicom.Dataset) -> str:
    """For a bare data set, which has no header to state it."""
    implicit, _ = dataset.original_encoding
    return pydicom.uid.ImplicitVRLittleEndian if implicit else pydicom.uid.ExplicitVRLittleEndian
