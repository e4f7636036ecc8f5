import csv
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from alterscope import Region
from alterscope.slides import open_slide
from samples import SIZE, texture
from support import fails, run

SIDE = 2 * SIZE
TISSUE = {(1, 1): "dots", (1, 2): "dots", (2, 3): "stripes"}


def tinted(kind):
    """A texture of the tiny model whose colour is plainly no glass."""
    return next(t for seed in range(99) if np.ptp((t := texture(kind, seed)).mean((0, 1))) > 25)


def write_slide(path, **options):
    image = np.full((4 * SIDE, 5 * SIDE + 30, 3), 244, np.uint8)
    tiles = {place: tinted(kind) for place, kind in TISSUE.items()} | {
        (0, 4): np.full((SIZE, SIZE, 3), (0, 160, 0))
    }
    for (row, column), tile in tiles.items():
        image[row * SIDE : (row + 1) * SIDE, column * SIDE : (column + 1) * SIDE] = tile.repeat(2, 0).repeat(
            2, 1
        )
    with tifffile.TiffWriter(path) as file:
        for level, step in enumerate((1, 2)):
            file.write(image[::step, ::step], tile=(64, 64), subfiletype=level, metadata=None, **options)
    return path


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return write_slide(
        tmp_path_factory.mktemp("slides") / "a.tif", resolution=(20_000, 20_000), resolutionunit="CENTIMETER"
    )


def scan(client, slide, folder, *options, **how):
    return run("scan", slide, "--model", "tiny", "--server", client.address, "-o", folder, *options, **how)


@pytest.mark.parametrize("bigtiff", [False, True])
def test_a_slide_of_real_size_is_no_decompression_bomb(tmp_path, bigtiff):
    side, glass = 40 * 1024, zlib.compress(bytes([244]) * (3 * 1024**2))
    layout = {"shape": (side, side, 3), "dtype": "uint8", "tile": (1024, 1024), "compression": "zlib"}
    tifffile.imwrite(tmp_path / "a.tif", iter([glass] * 40**2), bigtiff=bigtiff, **layout)
    with open_slide(tmp_path / "a.tif") as slide:
        assert slide.tile(Region(side - 9, side - 9, 9, 9)).getcolors() == [(81, (244, 244, 244))]


def test_a_region_selects_a_tile_in_level_zero_pixels(client, slide):
    region = (3 * SIDE, 2 * SIDE, SIDE, SIDE)
    result = client.explain(slide, "tiny", region=region)
    assert (result.prediction.label, result.region, result.overlay.shape) == (
        "stripes",
        region,
        (SIDE, SIDE, 3),
    )
    with fails("INVALID_ARGUMENT", "give a region"):
        client.classify(slide, "tiny")
    with fails("INVALID_ARGUMENT", "non-empty part of the 670 x 512 slide"):
        client.classify(slide, "tiny", region=(600, 0, SIDE, SIDE))


def test_an_svs_file_states_its_scale(tmp_path):
    with open_slide(write_slide(tmp_path / "a.svs", description="Aperio Image Library\n|MPP = 0.25")) as svs:
        assert svs.microns_per_pixel == 0.25
        assert np.array_equal(svs.read(Region(SIDE, SIDE, SIDE, SIDE), (SIZE, SIZE)), tinted("dots"))


def test_dicom_slides_agree_in_every_syntax(client, data):
    region, tiles = Region(5, 12, 30, 25), []
    for name in ("sm_image", "sm_image_jpegls", "sm_image_jpegls_nobot", "sm_image_grayscale"):
        path = data / f"dicom/{name}.dcm"
        with open_slide(path) as slide:
            assert (slide.size, slide.microns_per_pixel) == ((50, 50), pytest.approx(0.499))
            tiles.append(np.asarray(slide.tile(region)))
        for source in (path, path.read_bytes()):
            assert client.classify(source, "tiny", region=region, allow_out_of_domain=True).region == region
    assert np.array_equal(tiles[0], tiles[1])
    assert np.array_equal(tiles[0], tiles[2])


def test_a_scan_skips_glass_marks_refused_tiles_and_explains_the_most_suspicious(client, slide, tmp_path):
    result = scan(client, slide, tmp_path, "--model-mpp", 1, "--top", 1)
    assert "calls 1 stripes, and 1 were not assessed" in result.stdout
    rows = list(csv.DictReader((tmp_path / "tiles.csv").read_text().splitlines()))
    assert {(int(r["y"]) // SIDE, int(r["x"]) // SIDE): r["label"] for r in rows} == TISSUE | {
        (0, 4): "not assessed"
    }
    assert rows[0]["p_stripes"] == ""
    assert f"{3 * SIDE},\n    {2 * SIDE}" in (tmp_path / "tile-1/record.json").read_text()
    heat = np.asarray(Image.open(tmp_path / "heatmap.png")).astype(int)
    assert heat[2 * 64 + 32, 3 * 64 + 32].sum() > heat[64 + 32, 64 + 32].sum() + 200
    assert "--force" in scan(client, slide, tmp_path, "--model-mpp", 1, status=1).stderr


def test_an_unknown_scale_must_be_given(client, tmp_path):
    unmeasured = write_slide(tmp_path / "a.tif", resolution=(72, 72))
    assert "pass --slide-mpp and --model-mpp" in scan(client, unmeasured, tmp_path, status=1).stderr
