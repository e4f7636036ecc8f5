import highdicom
import numpy as np
import pydicom
import pytest

from alterscope.cli.batch import find_model
from alterscope_services.frontends.scanning.scan import Scan, scan_slide
from slide_samples import SIDE, TISSUE, assert_valid, dicom_slide, planted, write_pyramid, write_series
from support import fails


def scan(client, slide, output, **options):
    job = Scan(slide, output, model_microns=1, dicom=True, **{"top": 0} | options)
    return scan_slide(client, find_model(client, "tiny"), job, lambda stage, fraction: None)


def test_the_objects_are_valid_and_lie_on_the_slide(client, tmp_path):
    level, *others = dicom_slide(planted())
    record = scan(client, write_series(tmp_path / "slide", [level, *others]), tmp_path, top=1)
    files = sorted(tmp_path.glob("*.dcm"))
    assert [path.stem for path in files] == ["pictures-1", "pictures-2", "report-1", "segmentation-1"]
    for path in files:
        assert_valid(path)
        assert pydicom.dcmread(path).StudyInstanceUID == level.StudyInstanceUID

    found = highdicom.seg.segread(tmp_path / "segmentation-1.dcm")
    for name in ("FrameOfReferenceUID", "ImageOrientationSlide", "ContainerIdentifier"):
        assert found.get(name) == level.get(name)
    origin = found.TotalPixelMatrixOriginSequence[0]
    assert (origin.XOffsetInSlideCoordinateSystem, origin.YOffsetInSlideCoordinateSystem) == (20, 40)
    masks = found.get_total_pixel_matrix()
    wanted = TISSUE | {(0, 4): "not assessed"}
    assert [segment.SegmentLabel for segment in found.SegmentSequence] == ["dots", "stripes", "not assessed"]
    for index, segment in enumerate(found.SegmentSequence):
        places = {place for place, label in wanted.items() if label == segment.SegmentLabel}
        assert set(map(tuple, np.argwhere(masks[..., index]) // SIDE)) == places
        assert masks[..., index].sum() == len(places) * SIDE**2

    (group,) = highdicom.sr.srread(tmp_path / "report-1.dcm").content.get_image_measurement_groups()
    areas = {m.name.meaning: (m.value, m.unit.value) for m in group.get_measurements()}
    assert areas["Area that the model calls dots"] == (record["areas_mm2"]["dots"], "mm2")


def test_a_real_slides_segmentation_is_smaller_and_has_the_slides_extent(client, data, tmp_path):
    record = scan(client, data / "slides/skin-dicom/2.dcm", tmp_path)
    for path in tmp_path.glob("*.dcm"):
        assert_valid(path)
    found = highdicom.seg.segread(tmp_path / "segmentation-1.dcm")
    spacing = found.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing
    masks = found.get_total_pixel_matrix()
    assert np.multiply(masks.shape[:2], spacing) == pytest.approx([2967 * 0.000499, 2220 * 0.000499])
    assert masks.sum() * np.prod(spacing) == pytest.approx(record["tissue_mm2"], rel=0.005)


def test_only_a_dicom_slide_has_a_study(client, tmp_path):
    with fails("INVALID_ARGUMENT", "isn't DICOM"):
        scan(client, write_pyramid(tmp_path / "a.tif", planted()), tmp_path)
