"""A picture that is written in any supported layout, depth, byte order and codec reads back as itself."""

import io

import imagecodecs
import numpy as np
import pydicom
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate

from alterscope_services.core.imaging.decode import decode
from samples import dicom_image

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@st.composite
def pictures(draw):
    """Smooth colours, so that JPEG keeps them, with one white pixel."""
    height, width = draw(st.integers(17, 70)), draw(st.integers(17, 70))
    phases = np.random.default_rng(draw(st.integers(0, 99))).uniform(0, 6, (2, 3))
    y, x = np.mgrid[:height, :width, :3][:2] / 20
    picture = (128 + 60 * np.sin(x + phases[0]) + 60 * np.sin(y + phases[1])).astype(np.uint8)
    picture[0, 0] = 255
    return picture[..., 0] if draw(st.booleans()) else picture


def deepen(picture, bits):
    return np.rint(picture / 255 * (2**bits - 1)).astype(np.uint8 if bits == 8 else np.uint16)


def error(content, picture):
    return np.abs(np.asarray(decode(content), int) - np.atleast_3d(picture)).mean()


@seeded
@given(
    pictures(),
    st.sampled_from([8, 10, 12, 14, 16]),
    st.sampled_from([None, "lzw", "zlib", "zstd", "packbits", "jpeg2000", "png", "jpeg", "webp"]),
    st.sampled_from([{}, {"rowsperstrip": 16}, {"tile": (32, 16)}]),
    st.sampled_from("<>"),
    st.booleans(),
    st.booleans(),
)
def test_tiff(picture, bits, compression, layout, byteorder, bigtiff, other_way):
    grey = picture.ndim == 2
    if compression == "webp" and grey:
        compression = "zlib"
    if compression in ("jpeg", "webp"):
        bits = 8
    stored, options = deepen(picture, bits), {"photometric": "minisblack" if grey else "rgb"}
    if other_way and grey:
        stored, options = 2**bits - 1 - stored, {"photometric": "miniswhite"}
    elif other_way and compression != "webp":
        stored, options["planarconfig"] = np.moveaxis(stored, 2, 0), "separate"
    if compression in ("jpeg2000", "png"):  # tifffile writes these codecs in this machine's order only
        byteorder = "="
    file = io.BytesIO()
    tifffile.imwrite(
        file,
        stored,
        compression=compression,
        compressionargs={"level": 95} if compression == "jpeg" else None,
        byteorder=byteorder,
        bigtiff=bigtiff,
        extratags=[("MaxSampleValue", "H", 1, 2**bits - 1)],
        **layout,
        **options,
    )
    assert error(file.getvalue(), picture) <= (3 if compression == "jpeg" else 0)


@seeded
@given(pictures(), st.sampled_from([8, 16]), st.booleans())
def test_png(picture, bits, alpha):
    stored = np.dstack([picture, np.full(picture.shape[:2], 255)]) if alpha else picture
    assert error(imagecodecs.png_encode(deepen(stored, bits)), picture) == 0


def jpeg_2000(samples, bits):
    return imagecodecs.jpeg2k_encode(samples, codecformat="j2k", bitspersample=bits, reversible=True)


CODECS = {
    uid.JPEGBaseline8Bit: lambda samples, bits: imagecodecs.jpeg8_encode(samples, 95),
    uid.JPEGExtended12Bit: lambda samples, bits: imagecodecs.jpeg8_encode(samples, 95, bitspersample=12),
    uid.JPEGLosslessSV1: lambda samples, bits: imagecodecs.jpeg8_encode(
        samples, lossless=True, bitspersample=bits
    ),
    uid.JPEGLSLossless: lambda samples, bits: imagecodecs.jpegls_encode(samples),
    uid.JPEG2000Lossless: jpeg_2000,
}
LOSSY_BITS = {uid.JPEGBaseline8Bit: 8, uid.JPEGExtended12Bit: 12}


@seeded
@given(
    pictures(),
    st.sampled_from([8, 10, 12, 16]),
    st.sampled_from([*uid.UncompressedTransferSyntaxes, uid.RLELossless, *CODECS]),
    st.booleans(),
)
def test_dicom(picture, bits, syntax, other_way):
    grey, bits = picture.ndim == 2, LOSSY_BITS.get(syntax, bits)
    stored = deepen(255 - picture if grey and other_way else picture, bits)
    colours = "RGB" if not grey else "MONOCHROME1" if other_way else "MONOCHROME2"
    dataset = dicom_image(stored, colours, bits)
    if syntax == uid.RLELossless:
        dataset.compress(syntax, encoding_plugin="pydicom")  # GDCM aborts the process on some
    elif syntax in CODECS:
        dataset.PixelData = encapsulate([CODECS[syntax](stored, bits)], fragments_per_frame=2)
        dataset["PixelData"].VR = "OB"
    else:
        layout = np.moveaxis(stored, 2, 0) if other_way and not grey else stored
        dataset.PixelData = layout.astype(
            stored.dtype.newbyteorder("<" if syntax.is_little_endian else ">")
        ).tobytes()
    if not grey:
        dataset.PlanarConfiguration = int(other_way)
    dataset.file_meta.TransferSyntaxUID = syntax
    file = io.BytesIO()
    pydicom.dcmwrite(file, dataset, enforce_file_format=True)
    assert error(file.getvalue(), picture) <= (3 if syntax in LOSSY_BITS else 0)
