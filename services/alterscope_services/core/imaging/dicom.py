"""DICOM files that hold an image."""

import io
import zlib

import pydicom
from PIL import Image
from pydicom import filereader
from pydicom.encaps import get_frame

from alterscope.errors import AlterscopeError, Reason
from alterscope.pixels.dicom import CODESTREAM_SYNTAXES, check_supported, decode_frame, decode_plain, to_rgb
from alterscope.pixels.refusals import unreadable
from alterscope.wire import MAX_IMAGE_BYTES

PIXEL_DATA = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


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


class DicomFile:
    def __init__(self, content: bytes) -> None:
        self._dataset = dataset = read_dataset(content)
        if not any(name in dataset for name in PIXEL_DATA):
            raise unreadable("the DICOM file holds no image, or is cut short")
        self._syntax = dataset.file_meta.setdefault("TransferSyntaxUID", _syntax(dataset)).value
        check_supported(dataset, self._syntax)
        if "PixelData" in dataset:  # old equipment leaves out what it takes for granted
            dataset.setdefault("BitsStored", dataset.BitsAllocated)
            dataset.setdefault("PixelRepresentation", 0)
            dataset.setdefault("PlanarConfiguration", 0)
        self.frames = int(dataset.get("NumberOfFrames") or 1)
        self.is_slide = "TotalPixelMatrixRows" in dataset

    def size(self, frame: int) -> tuple[int, int]:
        return int(self._dataset.Columns), int(self._dataset.Rows)

    def read(self, frame: int) -> Image.Image:
        dataset = self._dataset
        if self._syntax in CODESTREAM_SYNTAXES:
            stored = get_frame(dataset.PixelData, frame, number_of_frames=self.frames)
            return to_rgb(*decode_frame(stored, dataset, self._syntax), dataset, frame)
        return to_rgb(*decode_plain(dataset, dataset, self._syntax, index=frame), dataset, frame)


def _syntax(dataset: pydicom.Dataset) -> str:
    """For a bare data set, which has no header to state it."""
    implicit, _ = dataset.original_encoding
    return pydicom.uid.ImplicitVRLittleEndian if implicit else pydicom.uid.ExplicitVRLittleEndian
