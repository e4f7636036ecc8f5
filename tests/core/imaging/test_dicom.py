import csv

import numpy as np
import pytest

from alterscope.files import find_images
from alterscope_services.core.imaging.decode import decode
from samples import dicom_file, dicom_image, texture
from support import fails


def dicom(*arguments, **tags):
    return dicom_file(dicom_image(*arguments, **tags))


PICTURE = texture("dots")
GREY = PICTURE[:, :, 0]


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        (dicom(PICTURE, "RGB"), PICTURE),
        (dicom(PICTURE, "RGB")[132:], PICTURE),
        (dicom(PICTURE.astype(np.uint16) * 257, "RGB", 16), PICTURE),
        (dicom(GREY, "MONOCHROME2"), GREY[:, :, None]),
        (dicom(255 - GREY, "MONOCHROME1"), GREY[:, :, None]),
        (
            dicom(GREY.astype(np.uint16) + 1000, "MONOCHROME2", 12, WindowCenter=1128, WindowWidth=256),
            GREY[:, :, None],
        ),
    ],
    ids=["rgb", "no-preamble", "16-bit", "grey", "inverted", "window"],
)
def test_the_same_picture_in_every_form(content, wanted):
    assert (np.asarray(decode(content)) == wanted).all()


def test_a_frame_must_be_chosen_and_is_recorded(client):
    content = dicom(np.stack([texture("dots"), texture("stripes")]), "RGB")
    with fails("UNREADABLE_IMAGE", "2 frames"):
        client.classify(content, "tiny")
    with fails("INVALID_ARGUMENT", "from 0 to 1"):
        client.classify(content, "tiny", frame=2)
    results = [client.classify(content, "tiny", frame=frame) for frame in (0, 1)]
    assert [(result.frame, result.label) for result in results] == [(0, "dots"), (1, "stripes")]


@pytest.mark.parametrize("length", [140, 400, 3000])
def test_a_cut_file_is_an_error_that_quotes_no_tag(length):
    with fails("UNREADABLE_IMAGE", "cut short|damaged") as caught:
        decode(dicom(PICTURE, "RGB")[:length])
    assert "SECRET" not in str(caught.value)


def test_a_pacs_export_is_found_whatever_its_name(tmp_path):
    for name in ("1.2.840.1234", "DICOMDIR"):
        (tmp_path / name).write_bytes(dicom(PICTURE, "RGB"))
    assert find_images(tmp_path) == [tmp_path / "1.2.840.1234"]


def test_every_transfer_syntax_and_colour_model(data):
    names = [
        row["file"]
        for row in csv.DictReader((data / "dicom/files.csv").read_text().splitlines())
        if row["photometric"]
    ]
    images = {
        name: np.asarray(decode((data / "dicom" / name).read_bytes(), frame=0)).astype(int) for name in names
    }
    bars = [n for n in names if n.startswith(("SC_rgb", "SC_ybr")) and images[n].shape == (100, 100, 3)]
    assert len(bars) >= 15
    same = [(name, "SC_rgb.dcm") for name in bars] + [
        ("color-pl.dcm", "color-px.dcm"),
        ("US1_J2KI.dcm", "US1_J2KR.dcm"),
        ("JLSL_RGB_ILV0.dcm", "JLSL_RGB_ILV1.dcm"),
        ("JLSL_RGB_ILV0.dcm", "JLSL_RGB_ILV2.dcm"),
        ("sm_image.dcm", "sm_image_jpegls.dcm"),
    ]
    assert {a for a, b in same if np.abs(images[a] - images[b]).mean() > 12} == set()
    with fails("UNREADABLE_IMAGE", "holds no image"):
        decode((data / "dicom/test-SR.dcm").read_bytes())
