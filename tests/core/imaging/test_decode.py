import csv
import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from alterscope import Region
from alterscope.images import read_image
from alterscope.slides import open_slide
from alterscope_services.core.imaging.decode import decode
from samples import encode, texture
from support import fails

PICTURE = texture("dots")[:40]
GREY = PICTURE[:, :, 0]
TWELVE_BITS = np.rint(PICTURE / 255 * 4095).astype(np.uint16)
PLANES = np.moveaxis(PICTURE, 2, 0)


def tiff(*pages, **options):
    """Each page is its samples, or those with options of its own."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file, **options) as writer:
        for samples, how in (page if isinstance(page, tuple) else (page, {}) for page in pages):
            writer.write(samples, **{"metadata": None} | how)
    return file.getvalue()


def ome(samples, **metadata):
    return tiff((samples, {"photometric": "minisblack", "metadata": {"axes": "CYX", **metadata}}), ome=True)


def with_chunk(png, kind, body):
    chunk = struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
    return png[:33] + chunk + png[33:]


@pytest.mark.parametrize(
    ("kind", "options"), [("PNG", {}), ("TIFF", {}), ("BMP", {}), ("WEBP", {"lossless": True})]
)
def test_lossless_formats_give_the_same_pixels(kind, options):
    assert np.array_equal(decode(encode(PICTURE, kind, **options)), PICTURE)


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("CMYK", "TIFF")])
def test_other_colour_models_give_the_same_pixels(mode, kind):
    assert np.array_equal(decode(encode(Image.fromarray(PICTURE).convert(mode), kind)), PICTURE)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bit_grey_is_scaled_and_not_clipped(kind):
    assert np.array_equal(decode(encode(GREY.astype(np.uint16) * 257, kind)), np.dstack([GREY] * 3))


def test_transparency_is_white():
    assert decode(encode(Image.new("RGBA", (4, 4), (0, 0, 0, 0)))).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_exif_rotation_is_applied_once_from_a_file_and_from_a_pil_image(kind, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = tmp_path / "turned"
    path.write_bytes(encode(np.rot90(PICTURE).copy(), kind, exif=exif))
    assert np.array_equal(decode(read_image(path)), PICTURE)
    assert np.array_equal(decode(read_image(Image.open(path))), PICTURE)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "LA", "1", "CMYK", "YCbCr"])
def test_a_pil_image_of_any_mode_arrives_as_it_looks(mode):
    image = Image.fromarray(PICTURE).convert(mode)
    assert np.array_equal(decode(read_image(image)), image.convert("RGB"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"a shopping list", "is not a PNG"),
        (encode(PICTURE)[:2000], "damaged"),
        (encode(PICTURE, "JPEG")[:900], "damaged"),
        (encode(PICTURE, "TIFF", save_all=True, append_images=[Image.fromarray(GREY)]), "2 frames"),
        (encode(GREY.astype(np.float32), "TIFF"), "32-bit"),
        (encode(PICTURE, "GIF"), "in GIF format"),
        (tiff((PICTURE, {"compression": "jpeg"}))[:-300], "cut short"),
        (tiff(TWELVE_BITS), "doesn't say how many bits"),
        (imagecodecs.png_encode(TWELVE_BITS), "doesn't say how many bits"),
        (ome(PLANES, Channel={"Name": ["CD3", "CD8", "PanCK"]}), "fluorescence"),
        (ome(PLANES[:2]), "2 channels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_cause(content, cause):
    with fails("UNREADABLE_IMAGE", cause):
        decode(content)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused():
    with fails("LIMIT_EXCEEDED", "pixels"):
        decode(encode(Image.new("1", (10_000, 9_000))))


AWKWARD = {
    "large profile": encode(PICTURE, icc_profile=bytes(3 * 2**20)),
    "large comment": with_chunk(encode(PICTURE), b"zTXt", b"Comment\0\0" + zlib.compress(b"a" * 2**21)),
    "stated depth": with_chunk(imagecodecs.png_encode(TWELVE_BITS), b"sBIT", bytes([12] * 3)),
    "depth already scaled": with_chunk(
        imagecodecs.png_encode(PICTURE * np.uint16(257)), b"sBIT", bytes([12] * 3)
    ),
    "OME depth": ome(np.moveaxis(TWELVE_BITS, 2, 0), SignificantBits=12),
    "lossless JPEG": imagecodecs.jpeg8_encode(TWELVE_BITS, lossless=True, bitspersample=12),
    "thumbnail first": tiff((PICTURE[::4, ::4], {"subfiletype": 1}), PICTURE),
    "unmarked thumbnail": tiff(PICTURE, PICTURE[::4, ::4]),
    "picture below its thumbnail": tiff((PICTURE[::4, ::4], {"subfiletype": 1, "subifds": 1}), PICTURE),
    "channel pages": ome(PLANES),
    "channel pages in another order": ome(PLANES[[2, 0, 1]], Channel={"Name": ["Blue", "Red", "Green"]}),
    "ImageJ channels": tiff((PLANES, {"metadata": {"axes": "CYX"}}), imagej=True),
    "a spare sample": tiff((np.dstack([PICTURE, 0 * GREY]), {"photometric": "rgb", "extrasamples": [0]})),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_an_awkward_file_gives_the_picture(kind):
    assert np.array_equal(decode(AWKWARD[kind]), PICTURE)


@pytest.mark.parametrize("mode", ["1", "P", "LA", "YCbCr", "LAB"])
def test_a_tiff_of_any_colour_model_looks_as_it_does_to_libtiff(mode):
    content = encode(Image.fromarray(PICTURE).convert(mode), "TIFF")
    assert (
        np.abs(np.asarray(decode(content), int) - Image.open(io.BytesIO(content)).convert("RGB")).max() <= 1
    )


def test_the_collected_awkward_files_match_their_twins(data):
    for row in csv.DictReader((data / "awkward/files.csv").read_text().splitlines()):
        path = data / "awkward" / row["file"]
        if path.name in ("rgb12_in_16.png", "rows_columns_swapped.dcm"):
            with fails("UNREADABLE_IMAGE", "how many bits|header says 192 x 256"):
                decode(path.read_bytes())
            continue
        if row["region"]:
            with open_slide(path) as slide:
                image = slide.tile(Region(*map(int, row["region"].split())))
        else:
            assert open_slide(path) is None
            image = decode(path.read_bytes())
        twin = Image.open(data / "awkward" / row["twin"]).convert("RGB")
        assert np.abs(np.asarray(image, int) - twin).mean() <= (4 if "JPEG" in row["what"] else 1), path.name
