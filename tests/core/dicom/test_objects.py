import io

import highdicom
import numpy as np
import pydicom
import pytest
from PIL import Image
from skimage.data import retina

import slide_samples
from alterscope.v1.common_pb2 import ModelVersion
from alterscope_services.core.bundles.heads import MultiLabel, Regression
from alterscope_services.core.dicom.changes import PATIENT_SAFETY, Reference, rejection_note, revise
from alterscope_services.core.dicom.objects import Analysis
from alterscope_services.core.dicom.report import report as structured_report
from alterscope_services.core.dicom.segmentation import segmentation
from alterscope_services.core.dicom.source import Source
from samples import dicom_file, dicom_image, encode, texture
from support import fails, run

EYE = np.pad(retina()[::2, ::2], [(0, 0), (260, 40), (0, 0)])  # the disc is far from the middle
MODEL = ModelVersion(name="model", hash="0" * 64)
COMPLETE = {
    "SpecificCharacterSet": "ISO_IR 100",
    "PatientName": "Ñandú^Zoë",
    "IssuerOfPatientID": "CLINIC",
    "PatientSex": "F",
    "AccessionNumber": "A1",
    "StudyDate": "20240229",
    "ImageLaterality": "L",
    "Modality": "OP",
    "SOPClassUID": pydicom.uid.OphthalmicPhotography8BitImageStorage,
}


def objects(result):
    return {item.name: pydicom.dcmread(io.BytesIO(item.content)) for item in result.dicom}


def assert_valid(items, folder):
    for item in items:
        (folder / item.sop_instance_uid).write_bytes(item.content)
        slide_samples.assert_valid(folder / item.sop_instance_uid)


@pytest.fixture(scope="module")
def source():
    return dicom_image(EYE, **COMPLETE)


@pytest.fixture(scope="module")
def scim(client, source):
    return client.explain(dicom_file(source), "glaucoma", dicom=True)


def test_each_object_is_valid_and_in_the_sources_study(scim, source, tmp_path):
    assert_valid(scim.dicom, tmp_path)
    found = objects(scim)
    assert list(found) == ["pictures-1.dcm", "pictures-2.dcm", "report-1.dcm", "segmentation-1.dcm"]
    assert len({source.SeriesInstanceUID, *(dataset.SeriesInstanceUID for dataset in found.values())}) == 4
    for dataset in found.values():
        for name in ("PatientName", "PatientID", "IssuerOfPatientID", "StudyInstanceUID", "AccessionNumber"):
            assert dataset.get(name) == source.get(name)
        references = {
            (e.keyword, e.value)
            for e in dataset.iterall()
            if e.keyword.startswith("ReferencedSOP") and e.VR == "UI"
        }
        assert {value for _, value in references} == {source.SOPClassUID, source.SOPInstanceUID}
        (model,) = dataset.ContributingEquipmentSequence
        assert (model.SoftwareVersions, model.DeviceUID.is_valid) == (scim.model_hash, True)
        assert dataset.Modality == "SR" or dataset.ImageLaterality == "L"
    assert "Eye: left" in found["pictures-1.dcm"].ImageComments


def test_the_report_is_unverified_and_holds_the_prediction_and_the_hash(scim):
    report = highdicom.sr.srread(io.BytesIO(scim.dicom[2].content))
    assert (report.VerificationFlag, report.ContentTemplateSequence[0].TemplateIdentifier) == (
        "UNVERIFIED",
        "1500",
    )
    (group,) = report.content.get_image_measurement_groups()
    assert [m.value for m in group.get_measurements()] == pytest.approx(
        list(scim.prediction.probabilities.values()), abs=1e-6
    )
    assert [e.value.meaning for e in group.get_qualitative_evaluations()] == [scim.prediction.label, "Left"]
    assert scim.model_hash in [
        element.value for element in report.iterall() if element.keyword == "TextValue"
    ]


def test_the_segmentation_lies_on_the_disc_in_the_sources_grid(scim):
    segmentation = objects(scim)["segmentation-1.dcm"]
    mask, (x, y, width, height) = segmentation.pixel_array.astype(bool), scim.region
    assert mask.shape == EYE.shape[:2]
    assert x < 260 + 112 < x + width and y < 324 < y + height
    inside = mask[y : y + height, x : x + width]
    assert inside.sum() == mask.sum()
    assert (np.asarray(Image.fromarray(inside).resize((224, 224))) == scim.mask).mean() > 0.98
    assert "not a lesion" in segmentation.SegmentSequence[0].SegmentedPropertyTypeCodeSequence[0].CodeMeaning


def test_uids_follow_the_content_the_model_and_the_parameters(client):
    image = dicom_image(texture("dots"))

    def uids(**options):
        return {
            item.sop_instance_uid
            for item in client.explain(dicom_file(image), "tiny", dicom=True, **options).dicom
        }

    first = uids()
    image.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    assert uids() == first
    assert uids(seed=1).isdisjoint(first)
    image.PixelData = texture("dots", 1).tobytes()
    assert uids().isdisjoint(first)


def test_a_changed_mask_has_another_uid():
    analysis = Analysis(Source.of_file(dicom_file(dicom_image(texture("dots")))), MODEL, "SCIM", "{}")
    masks = np.eye(64, dtype=bool), np.eye(64, dtype=bool), np.tri(64, dtype=bool)
    first, same, other = (segmentation(analysis, mask, "dots").sop_instance_uid for mask in masks)
    assert first == same != other


def test_a_studys_images_share_three_dated_series(client):
    study = {"StudyInstanceUID": "1.2.3", "StudyDate": "20240229", "PatientID": "A\\B", "Modality": "OP"}
    found = []
    for number, (kind, side) in enumerate([("dots", "R"), ("stripes", "L")], 1):
        image = dicom_image(texture(kind), ImageLaterality=side, InstanceNumber=number, **study)
        result = client.explain(dicom_file(image), "tiny", dicom=True)
        assert all(b"A\\B" in item.content for item in result.dicom)
        found += objects(result).values()
    assert len({(o.SeriesInstanceUID, o.SeriesDate, o.SeriesTime, o.SeriesDescription) for o in found}) == 3
    assert len({(o.SeriesInstanceUID, o.InstanceNumber) for o in found}) == len(found) == 8
    assert all(o.SeriesDate and o.ContentDate and "Laterality" not in o for o in found)
    eyes = [o.DerivationDescription.split("Eye: ")[1] for o in found if o.Modality == "OT"]
    assert eyes == ["right", "right", "left", "left"]


@pytest.mark.parametrize(
    ("head", "outputs", "numbers", "decisions"),
    [
        (MultiLabel, [2, 0.5], [0.880797, 0.622459], ["a", "b"]),
        (MultiLabel, [-2, -4], [0.119203, 0.017986], ["None of the model's classes"]),
        (Regression, [63.25, -1.5e-7], [63.25, -1.5e-7], []),
    ],
)
def test_a_report_holds_each_finding_or_value(head, outputs, numbers, decisions, tmp_path):
    analysis = Analysis(Source.of_file(dicom_file(dicom_image(texture("dots")))), MODEL, "Grad-CAM", "{}")
    item = structured_report(analysis, head(["a", "b"]).predict(outputs), "A summary.")
    assert_valid([item], tmp_path)
    (group,) = highdicom.sr.srread(io.BytesIO(item.content)).content.get_image_measurement_groups()
    assert [m.value for m in group.get_measurements()] == numbers
    assert all(("probability" in m.name.meaning) == (head is MultiLabel) for m in group.get_measurements())
    assert [e.value.meaning for e in group.get_qualitative_evaluations()] == decisions


def test_replacements_and_rejection_notes_are_valid(scim, source, tmp_path):
    old = [Reference.to(dataset) for dataset in objects(scim).values()]
    note = rejection_note(Source.of_file(dicom_file(source)).study, old, PATIENT_SAFETY)
    assert_valid([note, *(revise(item.content, old) for item in scim.dicom)], tmp_path)


def test_a_counterfactual_is_marked_synthetic(client, tile, tmp_path):
    result = client.counterfactual(
        dicom_file(dicom_image(tile)), "colon", dicom=True, alternatives=0, frames=2
    )
    assert_valid(result.dicom, tmp_path)
    picture = objects(result)["pictures-1.dcm"]
    assert (picture.SyntheticData, picture.ImageType[0]) == ("YES", "DERIVED")
    assert (picture.pixel_array[:200] == (255, 210, 63)).all(2).sum() > 2000  # the burnt-in words


@pytest.mark.parametrize(
    "tags",
    [
        {"PatientID": None},
        {
            "PatientSex": "male",
            "StudyDate": "1997.04.24",
            "StudyTime": "14:04:38",
            "PatientBirthDate": "unknown",
        },
        {
            "SpecificCharacterSet": ["", "ISO 2022 IR 87"],
            "PatientName": "Yamada^Tarou=山田^太郎",
            "Laterality": "R",
        },
        {"LossyImageCompression": "01", "PatientIdentityRemoved": "YES", "StudyID": "x" * 30},
    ],
    ids=["bare", "malformed", "japanese", "anonymised"],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_objects_are_valid_whatever_the_source_lacks(client, tags, tmp_path):
    source = dicom_image(np.stack([texture("stripes"), texture("dots")])[:, :61], **tags)
    source.SOPClassUID = pydicom.uid.MultiFrameTrueColorSecondaryCaptureImageStorage
    del source.StudyInstanceUID, source.SeriesInstanceUID
    result = client.explain(dicom_file(source), "tiny", frame=1, dicom=True)
    assert_valid(result.dicom, tmp_path)
    assert {str(dataset.PatientName) for dataset in objects(result).values()} == {tags.get("PatientName", "")}
    assert objects(result)["pictures-1.dcm"].SourceImageSequence[0].ReferencedFrameNumber == 2


def test_real_sources_give_valid_objects(client, data, tmp_path):
    for name in (
        "ExplVR_BigEnd",
        "examples_palette",
        "CT_small",
        "JLSL_RGB_ILV0",
        "US1_J2KI",
        "examples_ybr_color",
    ):
        result = client.explain(
            data / f"dicom/{name}.dcm", "tiny", frame=0, dicom=True, allow_out_of_domain=True
        )
        assert_valid(result.dicom, tmp_path)


def test_the_command_saves_objects_and_a_plain_picture_has_no_study(client, tmp_path):
    (tmp_path / "a.dcm").write_bytes(dicom_file(dicom_image(texture("dots"))))
    run(
        "classify",
        tmp_path / "a.dcm",
        "--model",
        "tiny",
        "--server",
        client.address,
        "--dicom",
        "-o",
        tmp_path,
    )
    assert [pydicom.dcmread(path).Modality for path in sorted(tmp_path.glob("*.classify/*.dcm"))] == [
        "OT",
        "SR",
    ]
    with fails("INVALID_ARGUMENT", "isn't DICOM"):
        client.classify(encode(texture("dots")), "tiny", dicom=True)
