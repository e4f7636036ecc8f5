"""A map's region as a Segmentation, in the source's own pixel grid."""

import highdicom as hd
import numpy as np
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
    source, name = analysis.source, short_text(analysis.model.name)
    image = source.as_image()
    image.Rows, image.Columns = mask.shape
    image.ensure_file_meta()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    segment = hd.seg.SegmentDescription(
        1,
        short_text(f"Model's evidence for {target}"),
        SPATIAL_CONCEPT,
        EVIDENCE,
        "AUTOMATIC",
        hd.AlgorithmIdentificationSequence(name, ARTIFICIAL_INTELLIGENCE, analysis.model.hash),
    )
    dataset = hd.seg.Segmentation(
        [image],
        mask,
        "BINARY",
        [segment],
        series_instance_uid=analysis.uid(),
        series_number=1,
        sop_instance_uid=analysis.uid(),
        instance_number=1,
        manufacturer=MANUFACTURER,
        manufacturer_model_name=name,
        software_versions=SOFTWARE_VERSION,
        device_serial_number=analysis.model.hash[:16],
        content_description=f"{NOTICE}. {analysis.side}".strip(),
        content_label="AI_EVIDENCE",
        omit_empty_frames=False,
    )
    for item in (*dataset.DimensionOrganizationSequence, *dataset.DimensionIndexSequence):
        item.DimensionOrganizationUID = analysis.uid("dimensions")  # highdicom's is random
    dataset.PatientOrientation = ""
    dataset.LossyImageCompression = "01" if source.lossy else "00"
    dataset.ReferencedSeriesSequence[0].ReferencedInstanceSequence[0].ReferencedSOPClassUID = source.class_uid
    derivation = dataset.PerFrameFunctionalGroupsSequence[0].DerivationImageSequence[0]
    for reference in (*derivation.SourceImageSequence, *dataset.get("SourceImageSequence", [])):
        reference.update(source.reference())
    return analysis.finish(dataset, "segmentation")
