"""A map's region as a Segmentation, in the source's own pixel grid."""

from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import ExplicitVRLittleEndian

from alterscope.v1.orchestrator_pb2 import DicomObject
from alterscope_services.core.dicom.objects import NOTICE, SOFTWARE_VERSION, Analysis, short_text
from alterscope_services.core.dicom.report import SCHEME
from alterscope_services.core.dicom.source import MANUFACTURER

EVIDENCE = Code("EVIDENCE", SCHEME, "AI model evidence, not a lesion")
SPATIAL_CONCEPT = Code("309825002", "SCT", "Spatial and Relational Concept")
ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")


def segmentation(analysis: Analysis, mask: np.ndarray, target: str) -> DicomObject:
    """`mask` is bool [rows, columns] of the source."""
    source = analysis.source
    image = source.as_image()
    image.Rows, image.Columns = mask.shape
    image.ensure_file_meta()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    segment = describe_segment(analysis, 1, f"Model's evidence for {target}", EVIDENCE)
    dataset = make_segmentation(
        analysis, image, mask, [segment], content_label="AI_EVIDENCE", omit_empty_frames=False
    )
    dataset.ReferencedSeriesSequence[0].ReferencedInstanceSequence[0].ReferencedSOPClassUID = source.class_uid
    derivation = dataset.PerFrameFunctionalGroupsSequence[0].DerivationImageSequence[0]
    for reference in (*derivation.SourceImageSequence, *dataset.get("SourceImageSequence", [])):
        reference.update(source.reference())
    return analysis.finish(dataset, "segmentation")


def describe_segment(analysis: Analysis, number: int, label: str, kind: Code) -> hd.seg.SegmentDescription:
    model = analysis.model
    algorithm = hd.AlgorithmIdentificationSequence(
        short_text(model.name), ARTIFICIAL_INTELLIGENCE, model.hash
    )
    return hd.seg.SegmentDescription(number, short_text(label), SPATIAL_CONCEPT, kind, "AUTOMATIC", algorithm)


def make_segmentation(
    analysis: Analysis,
    image: Dataset,
    masks: np.ndarray,
    segments: list[hd.seg.SegmentDescription],
    **layout: Any,
) -> Dataset:
    dataset = hd.seg.Segmentation(
        [image],
        masks,
        "BINARY",
        segments,
        series_instance_uid=analysis.uid(),
        series_number=1,
        sop_instance_uid=analysis.uid(),
        instance_number=1,
        manufacturer=MANUFACTURER,
        manufacturer_model_name=short_text(analysis.model.name),
        software_versions=SOFTWARE_VERSION,
        device_serial_number=analysis.model.hash[:16],
        content_description=f"{NOTICE}. {analysis.side}".strip(),
        **layout,
    )
    for item in (*dataset.DimensionOrganizationSequence, *dataset.DimensionIndexSequence):
        item.DimensionOrganizationUID = analysis.uid("dimensions")  # highdicom's is random
    dataset.PatientOrientation = ""
    dataset.LossyImageCompression = "01" if analysis.source.lossy else "00"
    return dataset
