"""One frame of a DICOM image, from its stored bytes to RGB."""

import warnings

import numpy as np
from PIL import Image
from pydicom import Dataset, pixels, uid
from pydicom.encaps import encapsulate

from alterscope.pixels.codestreams import read_codestream
from alterscope.pixels.greyscale import present
from alterscope.pixels.refusals import reading, unreadable
from alterscope.pixels.samples import depth_in_use, from_ycbcr, to_bytes

# pydicom's warnings quote the values that they object to, which may be a patient's.
warnings.filterwarnings("ignore", module="pydicom")

CODESTREAM_SYNTAXES = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)
SYNTAXES = (*uid.UncompressedTransferSyntaxes, uid.RLELossless, *CODESTREAM_SYNTAXES)
GREY = ("MONOCHROME1", "MONOCHROME2")
YCBCR = ("YBR_FULL", "YBR_FULL_422")
SAMPLES_PER_PIXEL = {
    **dict.fromkeys((*GREY, "PALETTE COLOR"), 1),
    **dict.fromkeys((*YCBCR, "RGB", "YBR_ICT", "YBR_RCT"), 3),
}
UNSUPPORTED_COLOURS = ("ARGB", "CMYK", "HSV", "XYB", "YBR_PARTIAL_420", "YBR_PARTIAL_422")
REQUIRED = ("Rows", "Columns", "SamplesPerPixel", "PhotometricInterpretation", "BitsAllocated")


def check_supported(dataset: Dataset, syntax: uid.UID) -> None:
    if syntax not in SYNTAXES:
        name = syntax.name if syntax.keyword else "a private one"
        raise unreadable(f"the DICOM file's transfer syntax is {name}, which isn't supported")
    if missing := [name for name in REQUIRED if not dataset.get(name)]:
        raise unreadable(f"the DICOM header lacks {missing[0]}")
    colours = str(dataset.PhotometricInterpretation)
    if colours not in (*SAMPLES_PER_PIXEL, *UNSUPPORTED_COLOURS):  # any other text may be a patient's
        raise unreadable("the DICOM image's photometric interpretation is none that the standard has")
    if SAMPLES_PER_PIXEL.get(colours) != dataset.SamplesPerPixel:
        raise unreadable(
            f"the DICOM image is {colours} with {int(dataset.SamplesPerPixel)} samples to a pixel, which "
            "isn't supported"
        )


def decode_frame(stored: bytes, dataset: Dataset, syntax: uid.UID) -> tuple[np.ndarray, int, bool]:
    """One frame's bytes as samples, with their depth and whether they are YCbCr."""
    if syntax not in CODESTREAM_SYNTAXES:
        options = pixels.as_pixel_options(dataset, number_of_frames=1, pixel_keyword="PixelData")
        options.pop("extended_offsets", None)
        return decode_plain(
            encapsulate([stored]) if syntax.is_encapsulated else stored, dataset, syntax, **options
        )
    with reading("the DICOM file's compressed image"):
        stream = read_codestream(stored)
        inside = stream.width, stream.height, stream.components
        outside = int(dataset.Columns), int(dataset.Rows), int(dataset.SamplesPerPixel)
        if inside != outside:
            raise unreadable(
                f"the DICOM header says {' x '.join(map(str, outside))} (columns, rows, samples), but its "
                f"{stream.codec} data is {' x '.join(map(str, inside))}"
            )
        samples, ycbcr = stream.decode(dataset.PhotometricInterpretation in YCBCR)
    bits = min(stream.bits, dataset.BitsStored)
    if dataset.PixelRepresentation:
        return (samples if samples.dtype.kind == "i" else _low_bits(samples, bits, True)), bits, ycbcr
    if samples.dtype.kind == "i":
        samples = _low_bits(samples, stream.bits, False)
    return samples, stream.bits if int(samples.max()) >> bits else bits, ycbcr


def decode_plain(
    source: Dataset | bytes, dataset: Dataset, syntax: uid.UID, **options: object
) -> tuple[np.ndarray, int, bool]:
    """As `decode_frame`, for the syntaxes whose layout only the header describes. pydicom decodes them."""
    with reading("the DICOM file's pixel data"):
        decoder = pixels.get_decoder(syntax)
        samples, _ = decoder.as_array(source, raw=True, correct_unused_bits=False, **options)  # type: ignore[arg-type]
    samples = samples.astype(samples.dtype.newbyteorder("="), copy=False)
    bits = dataset.get("BitsStored") or dataset.BitsAllocated
    if bits < dataset.BitsAllocated:  # PS3.5 8.1.1: the other bits may hold anything
        lowest = max(0, (dataset.get("HighBit") or 0) + 1 - bits)
        samples = _low_bits(samples >> lowest, bits, bool(dataset.PixelRepresentation))
    return samples, bits, dataset.PhotometricInterpretation in YCBCR


def to_rgb(
    samples: np.ndarray, bits: int, ycbcr: bool, dataset: Dataset, frame: int, is_tile: bool = False
) -> Image.Image:
    """A slide's tile is never judged by its own brightness, which would differ from its neighbour's."""
    if dataset.PhotometricInterpretation in GREY:
        with reading("the DICOM file's window or lookup table"):
            return Image.fromarray(present(samples, bits, dataset, frame, is_tile)).convert("RGB")
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        with reading("the DICOM file's palette"):
            return Image.fromarray(_palette(dataset, bits)[samples])
    if bits > 16 or samples.dtype.kind != "u":
        raise unreadable("the DICOM image's colours are signed or deeper than 16 bits, which isn't supported")
    if bits == 16 and not is_tile:
        bits = depth_in_use(int(samples.max()), bits, None)
    colours = to_bytes(samples, bits)
    return Image.fromarray(from_ycbcr(colours) if ycbcr else colours)


def _palette(dataset: Dataset, bits: int) -> np.ndarray:
    """The colour of every stored value."""
    colours = pixels.apply_color_lut(np.arange(2 ** min(bits, 16)), dataset)[:, :3]
    if dataset.original_encoding[1] is False and "RedPaletteColorLookupTableData" in dataset:
        colours = colours.byteswap()  # pydicom reads the tables as little-endian
    return to_bytes(colours, 16 if colours.max() > 255 else 8)  # some files keep 8 bits in 16


def _low_bits(samples: np.ndarray, bits: int, signed: bool) -> np.ndarray:
    spare = 8 * samples.itemsize - bits
    return samples.view(f"{'i' if signed else 'u'}{samples.itemsize}") << spare >> spare
