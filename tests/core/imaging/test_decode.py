import numpy as np
import pytest
from PIL import Image

from alterscope.images import read_image
from alterscope_services.core.imaging.decode import decode
from samples import encode, texture
from support import fails

PICTURE = texture("dots")[:40]
GREY = PICTURE[:, :, 0]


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
    ],
    ids=["empty", "text", "cut-png", "cut-jpeg", "pages", "float"],
)
def test_a_bad_file_gets_its_cause(content, cause):
    with fails("UNREADABLE_IMAGE", cause):
        decode(content)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused():
    with fails("LIMIT_EXCEEDED", "pixels"):
        decode(encode(Image.new("1", (10_000, 9_000))))
