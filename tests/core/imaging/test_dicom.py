import csv
import subprocess

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from alterscope.files import find_images
from alterscope_services.core.imaging.decode import decode
from samples import dicom_file, dicom_image, encode, texture
from slide_samples import item
from support import fails, program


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


def table(entries, first, bits):
    lut = Dataset()
    lut.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    lut.add_new("LUTData", "OW", np.asarray(entries, "<u2").tobytes())
    return [lut]


def compressed(stream, syntax=uid.JPEGBaseline8Bit, pixels=PICTURE, colour="RGB", bits=8, **tags):
    dataset = dicom_image(pixels, colour, bits, PixelData=encapsulate([stream]), **tags)
    dataset["PixelData"].VR, dataset.file_meta.TransferSyntaxUID = "OB", syntax
    return dicom_file(dataset)


RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)
WINDOW = {"WindowCenter": 1500, "WindowWidth": 1000}
CURVE = np.sqrt(np.linspace(0, 1, 1000))
SHOWN = {
    "two windows": ({"WindowCenter": [1500, 9], "WindowWidth": [1000, 9]}, "+Wi 1"),
    "sigmoid": (WINDOW | {"VOILUTFunction": "SIGMOID"}, "+Wi 1"),
    "rescaled": (WINDOW | {"RescaleSlope": 2, "RescaleIntercept": -1024}, "+Wi 1"),
    "table": ({"VOILUTSequence": table(CURVE * 4095, 700, 12)}, "+Wl 1"),
    "long table of 8 bits": ({"VOILUTSequence": table(CURVE * 255, 700, 8)}, "+Wl 1"),
    "modality table": (WINDOW | {"ModalityLUTSequence": table(CURVE * 4095, 700, 12)}, "+Wi 1"),
    "inverse": (WINDOW | {"PresentationLUTShape": "INVERSE"}, "+Wi 1"),
    "inverted once": ({"PhotometricInterpretation": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}, "-W"),
    "signed": ({"PixelRepresentation": 1}, "+Wm"),
    "high bits": ({"BitsStored": 8, "HighBit": 11}, "-W"),
}


@pytest.mark.parametrize("kind", SHOWN)
def test_grey_is_shown_as_dcmtk_shows_it(kind, tmp_path):
    tags, options = SHOWN[kind]
    (tmp_path / "a.dcm").write_bytes(content := dicom(RAMP, "MONOCHROME2", 12, **tags))
    subprocess.run([program("dcm2pnm"), *options.split(), "a.dcm", "a.pgm"], cwd=tmp_path, check=True)
    assert np.abs(np.asarray(decode(content), int)[..., 0] - Image.open(tmp_path / "a.pgm")).max() <= 1


def test_each_frame_has_its_own_window():
    groups = [item(FrameVOILUTSequence=[item(WindowCenter=c + 128, WindowWidth=256)]) for c in (0, 900)]
    frames = np.stack([GREY, GREY + np.uint16(900)])
    content = dicom(frames, "MONOCHROME2", 12, PerFrameFunctionalGroupsSequence=groups)
    assert all(np.array_equal(decode(content, frame).getchannel(0), GREY) for frame in (0, 1))


def test_twelve_bit_jpeg_from_dcmtk_is_decoded(tmp_path):
    (tmp_path / "a.dcm").write_bytes(content := dicom(RAMP, "MONOCHROME2", 12))
    subprocess.run([program("dcmcjpeg"), "+ee", "+bt", "a.dcm", "b.dcm"], cwd=tmp_path, check=True)
    assert np.abs(np.asarray(decode((tmp_path / "b.dcm").read_bytes()), int) - decode(content)).mean() < 1


@pytest.mark.parametrize("header", ["RGB", "YBR_FULL"])
@pytest.mark.parametrize("options", [{"keep_rgb": True}, {"subsampling": 0}])
def test_a_jpeg_decides_its_own_colour_space(header, options):
    content = compressed(encode(PICTURE, "JPEG", quality=98, **options), colour=header)
    assert np.abs(np.asarray(decode(content), int) - PICTURE).mean() < 3


@pytest.mark.parametrize("subsampling", [0, 2])
def test_ycbcr_is_known_without_a_marker(subsampling):
    jpeg = encode(PICTURE, "JPEG", quality=98, subsampling=subsampling)
    assert np.array_equal(decode(compressed(jpeg[:2] + jpeg[jpeg.index(b"\xff\xdb") :])), decode(jpeg))


def test_signed_values_survive_an_unsigned_codestream():
    values = GREY.astype(np.int16) - 128
    stream = imagecodecs.jpeg2k_encode(values.view(np.uint16) & 4095, bitspersample=12, reversible=True)
    content = compressed(stream, uid.JPEG2000, values, "MONOCHROME2", 12, WindowCenter=0, WindowWidth=256)
    assert np.array_equal(decode(content).getchannel(0), GREY)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (compressed(encode(PICTURE[:32], "JPEG")), "says 64 x 64 x 3 .* JPEG data is 64 x 32 x 3"),
        (compressed(encode(PICTURE, "JPEG")[:900]), "cut short"),
        (compressed(b"video", uid.MPEG4HP41), "MPEG-4 .* isn't supported"),
        (dicom(PICTURE, "RGB", PhotometricInterpretation="HSV"), "HSV"),
        (dicom(PICTURE, "RGB", PhotometricInterpretation="SECRET"), "none that the standard has"),
        (dicom(RAMP, "MONOCHROME2", 16), "doesn't say how many bits"),
    ],
    ids=["size", "cut", "video", "colours", "unknown colours", "depth"],
)
def test_what_cannot_be_read_right_is_refused_with_its_cause(content, cause):
    with fails("UNREADABLE_IMAGE", cause):
        decode(content)
