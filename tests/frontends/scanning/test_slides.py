import csv
import dataclasses
import json
import threading

import numpy as np
import openslide
import pytest
from PIL import Image

from alterscope import Region
from alterscope.cli.batch import find_model
from alterscope.results import Prediction, Tile
from alterscope.slides import open_slide
from alterscope_services.frontends.scanning.grid import Grid
from alterscope_services.frontends.scanning.scan import Scan, scan_slide
from alterscope_services.frontends.scanning.tissue import find_tissue
from slide_samples import SIDE, TISSUE, dicom_slide, planted, write_pyramid, write_series
from support import fails, run

TILE_MM2 = (SIDE * 0.5 / 1000) ** 2


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return write_pyramid(tmp_path_factory.mktemp("slides") / "a.tif", planted())


@pytest.fixture(scope="module")
def model(client):
    return find_model(client, "tiny")


def scan(client, slide, folder, *options, **how):
    return run("scan", slide, "--model", "tiny", "--server", client.address, "-o", folder, *options, **how)


def quietly(stage, fraction):
    pass


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


class Redness:
    """A client whose model scores a tile by its red, for any task. It counts the tiles that it is given."""

    def __init__(self):
        self.tiles = 0

    def classify_tiles(self, tiles, model, allow_out_of_domain):
        assert tiles.shape[1:3] == model.input_shape
        self.tiles += len(tiles)
        return [Tile(self.predict(tile[..., 0].mean() / 255, model.task), False) for tile in tiles]

    def predict(self, red, task):
        scores = {"dots": 1 - red, "stripes": red}
        if task == "regression":
            return Prediction("", {}, values={"dots": 0, "stripes": -100 * red})
        labels = [name for name in scores if scores[name] > (0.5 if task == "multiclass" else 0.1)]
        return Prediction("", scores, labels)


def spotted(path):
    """Blue tissue with no whole number of tiles either way, and a red spot near the far corner."""
    image = np.full((7 * SIDE + 40, 9 * SIDE + 20, 3), (40, 60, 160), np.uint8)
    image[5 * SIDE : 6 * SIDE, 7 * SIDE : 8 * SIDE] = (200, 60, 160)
    return write_pyramid(path, image)


def test_a_region_selects_a_tile_in_level_zero_pixels(client, slide):
    region = (3 * SIDE, 2 * SIDE, SIDE, SIDE)
    result = client.explain(slide, "tiny", method="gradcam", region=region)
    assert (result.prediction.label, result.region, result.overlay.shape) == (
        "stripes",
        region,
        (SIDE, SIDE, 3),
    )
    with fails("INVALID_ARGUMENT", "give a region"):
        client.classify(slide, "tiny")
    with fails("INVALID_ARGUMENT", "non-empty part of the 670 x 512 slide"):
        client.classify(slide, "tiny", region=(600, 0, SIDE, SIDE))


def test_dicom_slides_agree_in_every_syntax(client, data):
    region, tiles = Region(5, 12, 30, 25), []
    for name in ("sm_image", "sm_image_jpegls", "sm_image_jpegls_nobot", "sm_image_grayscale"):
        path = data / f"dicom/{name}.dcm"
        with open_slide(path.read_bytes()) as slide:
            assert (slide.size, slide.microns_per_pixel) == ((50, 50), pytest.approx(0.499))
            tiles.append(np.asarray(slide.tile(region)))
        for source in (path, path.read_bytes()):
            assert client.classify(source, "tiny", region=region, allow_out_of_domain=True).region == region
    assert np.array_equal(tiles[0], tiles[1])
    assert np.array_equal(tiles[0], tiles[2])


def test_a_scan_skips_glass_marks_refused_tiles_and_explains_the_most_suspicious(
    client, model, slide, tmp_path
):
    result = scan(client, slide, tmp_path, "--model-mpp", 1, "--top", 1)
    assert result.stdout.startswith("25% of the tissue is outside the model's domain")
    assert "calls 1 stripes, and 1 were not assessed" in result.stdout
    rows = rows_of(tmp_path / "tiles.csv")
    wanted = TISSUE | {(0, 4): "not assessed"}
    assert {(int(r["y"]) // SIDE, int(r["x"]) // SIDE): r["label"] for r in rows} == wanted
    assert rows[0]["p_stripes"] == ""
    features = json.loads((tmp_path / "tiles.geojson").read_text())["features"]
    assert [f["properties"]["classification"]["name"] for f in features] == [row["label"] for row in rows]
    assert features[-1]["geometry"]["coordinates"][0][:3] == [[384, 256], [512, 256], [512, 384]]

    record = json.loads((tmp_path / "record.json").read_text())
    assert record["areas_mm2"] == pytest.approx({"dots": 2 * TILE_MM2, "stripes": TILE_MM2})
    (top,) = record["top"]
    explained = json.loads((tmp_path / top["explanation"] / "record.json").read_text())
    assert explained["slide_region"] == top["region"] == [3 * SIDE, 2 * SIDE, SIDE, SIDE]
    assert explained["prediction"]["probabilities"]["stripes"] == pytest.approx(top["score"], abs=1e-4)
    turned = json.loads((tmp_path / top["counterfactual"] / "record.json").read_text())
    assert (turned["original_prediction"]["label"], turned["parameters"]["target"]) == ("stripes", "dots")
    page = (tmp_path / "report.html").read_text()
    assert all(words in page for words in ("a.tif", "at 0.5 µm per pixel", "at 1 µm per pixel", "tiny"))
    assert "--force" in scan(client, slide, tmp_path, "--model-mpp", 1, status=1).stderr


def test_a_planted_spot_lies_in_place_in_every_map(model, tmp_path):
    record = scan_slide(
        Redness(), model, Scan(spotted(tmp_path / "a.tif"), tmp_path, None, 1, top=0), quietly
    )
    width, height = record["slide"]["size"]
    assert record["tissue_mm2"] == pytest.approx(width * height * 0.25e-6, abs=1e-6)
    with openslide.OpenSlide(tmp_path / "heatmap.tif") as pyramid:
        assert pyramid.level_count > 1
        microns = [float(pyramid.properties[f"openslide.mpp-{axis}"]) for axis in "xy"]
        assert np.multiply(pyramid.dimensions, microns) == pytest.approx([width / 2, height / 2], rel=1e-4)
        coarse = pyramid.read_region((0, 0), 1, pyramid.level_dimensions[1])
    for picture in (Image.open(tmp_path / "heatmap.png"), Image.open(tmp_path / "classes.png"), coarse):
        red = picture.resize((width, height)).getchannel("R").point(lambda value: 255 * (value > 120))
        assert red.getbbox() == pytest.approx(np.multiply([7, 5, 8, 6], SIDE), abs=2)


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_other_tasks_and_shapes_are_scanned(model, task, tmp_path):
    model = dataclasses.replace(model, task=task, input_shape=(32, 64))
    record = scan_slide(
        Redness(), model, Scan(spotted(tmp_path / "a.tif"), tmp_path, None, 1, top=0), quietly
    )
    assert record["tile_size"] == [128, 64]
    assert "classes.png" not in record["files"]
    first = rows_of(tmp_path / "tiles.csv")[0]
    if task == "regression":
        assert record["range"] == pytest.approx([-100 * 200 / 255, -100 * 40 / 255])
        assert (record["areas_mm2"], float(first["value_stripes"])) == ({}, record["range"][1])
    else:
        assert record["areas_mm2"] == dict.fromkeys(model.classes, record["tissue_mm2"])
        assert first["label"] == "dots; stripes"


def test_an_interrupted_scan_goes_on_from_where_it_was(model, tmp_path):
    job = Scan(spotted(tmp_path / "a.tif"), tmp_path / "out", model_microns=1, top=0)

    def interrupt(stage, fraction):
        if stage == "Classifying tiles" and fraction > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        scan_slide(Redness(), model, job, interrupt)
    with (job.output / ".progress.jsonl").open("a") as journal:
        journal.write('[[7, 9, [["dots"], [0.')
    for tiles in (80 - 48, 0):
        scan_slide(client := Redness(), model, job, quietly)
        assert client.tiles == tiles
    scan_slide(Redness(), model, dataclasses.replace(job, output=tmp_path / "whole"), quietly)
    assert (job.output / "tiles.csv").read_text() == (tmp_path / "whole/tiles.csv").read_text()


def test_several_batches_are_under_way_at_once(model, tmp_path):
    meeting = threading.Barrier(5, timeout=60)

    class Replicas(Redness):
        def classify_tiles(self, *arguments, **options):
            meeting.wait()
            return super().classify_tiles(*arguments, **options)

    job = Scan(spotted(tmp_path / "a.tif"), tmp_path, model_microns=1, top=0, callers=5)
    assert scan_slide(Replicas(), model, job, quietly)["tiles"]["assessed"] == 80


def test_a_folder_is_scanned_past_its_bad_slides(client, tmp_path):
    write_series(tmp_path / "case/dicom", dicom_slide(planted()))
    (tmp_path / "bad.svs").write_bytes(b"II*\0 and no more")
    write_pyramid(tmp_path / "unmeasured.tif", planted(), None, resolution=(72, 72))
    result = scan(client, tmp_path, tmp_path / "out", "--model-mpp", 1, "--top", 0, status=1)
    assert "pass --slide-mpp" in result.stderr
    rows = {row["slide"]: row for row in rows_of(tmp_path / "out/slides.csv")}
    assert list(rows) == ["bad.svs", "case/dicom", "unmeasured.tif"]
    assert "damaged" in rows["bad.svs"]["error"]
    assert float(rows["case/dicom"]["stripes_mm2"]) == pytest.approx(TILE_MM2)
    assert (tmp_path / "out/case/dicom.scan/report.html").is_file()


def test_what_cannot_be_scanned_is_refused_before_anything_is_written(model, slide, data, tmp_path):
    with fails("INVALID_ARGUMENT", "pass --model-mpp"):
        scan_slide(None, model, Scan(slide, tmp_path), quietly)
    with fails("UNREADABLE_IMAGE", "fluorescence"):
        scan_slide(None, model, Scan(data / "dicom/sm_image_grayscale.dcm", tmp_path), quietly)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("glass", [(243, 243, 243), (244, 236, 226)])
def test_fat_is_tissue_and_tinted_glass_is_not(data, glass):
    fat = [Image.open(path) for path in sorted((data / "colon-tissues/train/adipose").iterdir())[::6][:36]]
    overview = Image.new("RGB", (160, 160), glass)
    for index, tile in enumerate(fat):
        tinted = np.asarray(tile.resize((16, 16))) * np.divide(glass, 243)
        overview.paste(
            Image.fromarray(tinted.clip(0, 255).astype(np.uint8)),
            (16 * (index % 6 + 2), 16 * (index // 6 + 2)),
        )
    found = find_tissue(Grid((1500, 1500), (150, 150), (0.5, 0.5), 0.5), overview)
    assert len(found) >= 33
    assert np.min(found) == 2
    assert np.max(found) == 7
