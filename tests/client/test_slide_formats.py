import copy
import struct
import zlib

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image
from pydicom import uid

from alterscope import Region
from alterscope.slides import find_slides, is_slide, open_slide
from samples import encode
from slide_samples import TILE, code, dicom_slide, item, reduced, write_pyramid, write_series
from support import fails

Y, X = np.mgrid[:384, :512]
IMAGE = np.dstack([128 + 100 * np.sin(X / 17), 128 + 100 * np.sin(Y / 13), (X + Y) / 4]).astype(np.uint8)
FRAME_BYTES = 3 * TILE**2


def check(path, tolerance=0, microns=0.5):
    """Both levels show the picture in its place, at its scale."""
    with open_slide(path) as slide:
        assert (slide.size, slide.microns_per_pixel, slide.shrinking(2)) == ((512, 384), microns, 2)
        part, region = IMAGE[50:350, 70:510], Region(70, 50, 440, 300)
        assert np.abs(np.asarray(slide.tile(region), int) - part).mean() <= tolerance
        assert np.abs(np.asarray(slide.read(region, (220, 150)), int) - reduced(part, 2)).mean() <= tolerance


@pytest.mark.parametrize("compression", ["zlib", "jpeg", "jpeg2000", "webp"])
@pytest.mark.parametrize("kind", ["generic", "svs", "ome"])
def test_a_pyramid_in_any_codec_takes_its_scale_from_the_file(kind, compression, tmp_path):
    path = tmp_path / "slide.tif"
    if kind == "ome":
        with tifffile.TiffWriter(path, ome=True, bigtiff=True, byteorder=">") as file:
            scale = {
                f"PhysicalSize{axis}{unit}": v for axis in "XY" for unit, v in [("", 500), ("Unit", "nm")]
            }
            file.write(IMAGE, tile=(TILE, TILE), compression=compression, subifds=1, metadata=scale)
            file.write(reduced(IMAGE, 2), tile=(TILE, TILE), compression=compression, subfiletype=1)
    elif kind == "svs":
        write_pyramid(path, IMAGE, None, compression=compression, description="Aperio Image\n|MPP = 0.5")
    else:
        write_pyramid(path, IMAGE, compression=compression)
    check(path, 2 if compression == "jpeg" else 0)


def write_scn(path, illumination):
    levels = "".join(f'<dimension sizeX="{512 >> r}" sizeY="{384 >> r}" r="{r}" ifd="{r}"/>' for r in (0, 1))
    description = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        '<collection sizeX="256000" sizeY="192001"><image><pixels sizeX="512" sizeY="384">'
        f'{levels}</pixels><view sizeX="256000" sizeY="192000" offsetX="0" offsetY="0"/><scanSettings>'
        "<objectiveSettings><objective>20</objective></objectiveSettings><illuminationSettings>"
        f"<illuminationSource>{illumination}</illuminationSource></illuminationSettings></scanSettings>"
        "</image></collection></scn>"
    )
    return write_pyramid(path, IMAGE, compression="zlib", description=description)


def test_a_leica_slide_is_read_unless_it_is_fluorescent(tmp_path):
    with open_slide(write_scn(tmp_path / "a.scn", "brightfield")) as slide:
        assert slide.microns_per_pixel == 0.5
        assert np.array_equal(slide.tile(Region(70, 50, 200, 100)), IMAGE[50:150, 70:270])
    with fails("UNREADABLE_IMAGE", "fluorescence"):
        open_slide(write_scn(tmp_path / "b.scn", "fluorescence"))


def test_a_mirax_slide_is_read_from_its_folder_and_never_from_its_preview(tmp_path):
    (path := tmp_path / "a.mrxs").write_bytes(encode(IMAGE[::8, ::8], "JPEG"))
    with fails("UNREADABLE_IMAGE", "only a preview"):
        open_slide(path)
    (folder := tmp_path / "a").mkdir()
    data, records = b"", []
    for row, column in np.ndindex(3, 4):
        tile = encode(IMAGE[128 * row :, 128 * column :][:128, :128])
        records += [4 * row + column, len(data), len(tile), 0]
        data += tile
    (folder / "Data0000.dat").write_bytes(data)
    pointers = [14, 0, 18, 0, 26, 12, 0]  # the roots, level 0's empty first page, and its second
    (folder / "Index.dat").write_bytes(b"01.02X" + struct.pack(f"<{7 + len(records)}i", *pointers, *records))
    (folder / "Slidedat.ini").write_text(
        "[GENERAL]\nSLIDE_ID=X\nIMAGENUMBER_X=4\nIMAGENUMBER_Y=3\nOBJECTIVE_MAGNIFICATION=20\n"
        "[HIERARCHICAL]\nHIER_COUNT=1\nNONHIER_COUNT=1\nINDEXFILE=Index.dat\nHIER_0_NAME=Slide zoom level\n"
        "HIER_0_COUNT=1\nHIER_0_VAL_0_SECTION=L0\nNONHIER_0_NAME=Other\nNONHIER_0_COUNT=1\n"
        "[DATAFILE]\nFILE_COUNT=1\nFILE_0=Data0000.dat\n"
        "[L0]\nOVERLAP_X=0\nOVERLAP_Y=0\nMICROMETER_PER_PIXEL_X=0.5\nMICROMETER_PER_PIXEL_Y=0.5\n"
        "IMAGE_FORMAT=PNG\nIMAGE_FILL_COLOR_BGR=16777215\nDIGITIZER_WIDTH=128\nDIGITIZER_HEIGHT=128\n"
        "IMAGE_CONCAT_FACTOR=0\n"
    )
    with open_slide(path) as slide:
        assert (slide.size, slide.microns_per_pixel) == ((512, 384), 0.5)
        assert np.array_equal(slide.tile(Region(70, 50, 200, 100)), IMAGE[50:150, 70:270])
    assert find_slides(tmp_path) == [path]


@pytest.mark.parametrize("bigtiff", [False, True])
def test_a_slide_of_real_size_is_no_decompression_bomb(tmp_path, bigtiff):
    side, glass = 40 * 1024, zlib.compress(bytes([244]) * (3 * 1024**2))
    layout = {"shape": (side, side, 3), "dtype": "uint8", "tile": (1024, 1024), "compression": "zlib"}
    tifffile.imwrite(tmp_path / "a.tif", iter([glass] * 40**2), bigtiff=bigtiff, **layout)
    with open_slide(tmp_path / "a.tif") as slide:
        assert slide.tile(Region(side - 9, side - 9, 9, 9)).getcolors() == [(81, (244, 244, 244))]


def test_an_ome_slide_may_have_a_label_but_no_second_scene(tmp_path):
    def write(name):
        with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
            for image, metadata in ((IMAGE[:200, :200], {"Name": name}), (IMAGE, {"PhysicalSizeX": 0.5})):
                file.write(image, tile=(TILE, TILE), subifds=1, metadata=metadata)
                file.write(reduced(image, 2), tile=(TILE, TILE), subfiletype=1)
        return tmp_path / "a.ome.tif"

    check(write("label image"))
    with fails("UNREADABLE_IMAGE", "2 focal planes, times or scenes"):
        open_slide(write("scene 2"))


def test_a_cut_pyramid_says_so(tmp_path):
    path = write_pyramid(tmp_path / "a.tif", IMAGE, compression="jpeg")
    path.write_bytes(path.read_bytes()[:-900])
    with fails("UNREADABLE_IMAGE", "cut short"):
        open_slide(path)


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEGBaseline8Bit,
        uid.JPEGLSLossless,
        uid.JPEG2000Lossless,
    ],
)
def test_a_folder_or_any_of_its_files_opens_the_whole_dicom_slide(syntax, tmp_path):
    write_series(tmp_path, dicom_slide(IMAGE, syntax=syntax))
    for path in (tmp_path, *tmp_path.iterdir()):
        check(path, 2 if syntax == uid.JPEGBaseline8Bit else 0)


def test_a_level_may_be_split_over_files_and_must_have_them_all(tmp_path):
    full, *others = dicom_slide(IMAGE)
    parts = [copy.deepcopy(full) for _ in range(2)]
    for number, part in enumerate(parts):
        part.PixelData = full.PixelData[number * 24 * FRAME_BYTES :][: 24 * FRAME_BYTES]
        part.SOPInstanceUID, part.ConcatenationUID, part.NumberOfFrames = uid.generate_uid(), "1.2.3", 24
        part.InConcatenationNumber, part.ConcatenationFrameOffsetNumber = number + 1, number * 24
    check(write_series(tmp_path / "whole", [*others, *parts[::-1]]))
    with fails("UNREADABLE_IMAGE", "files .* are missing"):
        open_slide(write_series(tmp_path / "part", [parts[0], *others]))


def test_sparse_frames_lie_where_they_say_and_gaps_are_white(tmp_path):
    full = dicom_slide(IMAGE, DimensionOrganizationType="TILED_SPARSE")[0]
    full.PixelData, full.NumberOfFrames = full.PixelData[:FRAME_BYTES], 1
    position = item(ColumnPositionInTotalImagePixelMatrix=101, RowPositionInTotalImagePixelMatrix=31)
    full.PerFrameFunctionalGroupsSequence = [item(PlanePositionSlideSequence=[position])]
    wanted = np.full_like(IMAGE, 255)
    wanted[30 : 30 + TILE, 100 : 100 + TILE] = IMAGE[:TILE, :TILE]
    with open_slide(write_series(tmp_path, [full])) as slide:
        assert np.array_equal(slide.tile(Region(0, 0, 512, 384)), wanted)


def test_neither_a_reduced_level_nor_a_label_passes_for_the_slide(tmp_path):
    _, small, label = dicom_slide(IMAGE)
    with fails("UNREADABLE_IMAGE", "full-resolution level is missing"):
        open_slide(write_series(tmp_path / "small", [small, label]) / "0.dcm")
    with fails("UNREADABLE_IMAGE", "only the slide's label"):
        open_slide((tmp_path / "small/1.dcm").read_bytes())


def test_two_dicom_slides_in_one_folder_stay_apart(tmp_path):
    write_series(tmp_path, dicom_slide(IMAGE) + dicom_slide(np.zeros((900, 900, 3), np.uint8)))
    check(tmp_path / "2.dcm")
    assert find_slides(tmp_path) == [tmp_path / "0.dcm", tmp_path / "3.dcm"]
    with fails("UNREADABLE_IMAGE", "holds 2 slides"):
        open_slide(tmp_path)


def test_fluorescence_is_refused_by_name(data, tmp_path):
    lamp = item(IlluminationTypeCodeSequence=code("111743", "DCM", "Epifluorescence illumination"))
    write_series(tmp_path / "dicom", dicom_slide(IMAGE, OpticalPathSequence=[lamp]))
    names = {"axes": "CYX", "PhysicalSizeX": 1, "Channel": {"Name": ["DAPI", "FITC", "Cy5"]}}
    planes = np.moveaxis(IMAGE, 2, 0)
    tifffile.imwrite(tmp_path / "a.ome.tif", planes, tile=(64, 64), photometric="minisblack", metadata=names)
    for path in (tmp_path / "dicom", tmp_path / "a.ome.tif", data / "slides/fluorescence.ndpi"):
        with fails("UNREADABLE_IMAGE", "fluorescence"):
            open_slide(path)


def test_real_slides_agree_with_openslide_and_libtiff(data):
    wanted = (
        openslide.OpenSlide(data / "slides/skin.svs").read_region((900, 1700), 0, (500, 400)).convert("RGB")
    )
    for name, tolerance in (("skin.svs", 0), ("skin-dicom", 4), ("skin-dicom/1.dcm", 4)):
        with open_slide(data / "slides" / name) as slide:
            assert (slide.size, slide.microns_per_pixel) == ((2220, 2967), 0.499)
            assert (
                np.abs(np.asarray(slide.tile(Region(900, 1700, 500, 400)), int) - wanted).mean() <= tolerance
            )
    with open_slide(data / "slides/detail.ome.tif") as slide:
        assert slide.microns_per_pixel == pytest.approx(0.2271, abs=1e-4)
        assert slide.tile(None).size == Image.open(data / "slides/detail.ome.tif").size
    assert not is_slide(data / "slides")
