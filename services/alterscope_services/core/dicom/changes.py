"""Replacing results that a PACS already has, as IHE's Imaging Object Change Management (IOCM) does.

Nothing is overwritten. The new objects name the old, and a rejection note withdraws those.
"""

import io
from collections.abc import Sequence
from typing import NamedTuple, Self

import highdicom as hd
import pydicom
from pydicom import Dataset
from pydicom.sr.coding import Code

from alterscope.v1.orchestrator_pb2 import DicomObject
from alterscope_services.core.dicom.objects import code, join_study, seal
from alterscope_services.core.dicom.source import blank_study, derive_uid

# The titles of a rejection note, from PS3.16 CID 7010.
PATIENT_SAFETY = Code("113037", "DCM", "Rejected for Patient Safety Reasons")
QUALITY = Code("113001", "DCM", "Rejected for Quality Reasons")


class Reference(NamedTuple):
    study_uid: str
    series_uid: str
    class_uid: str
    instance_uid: str
    is_image: bool

    @classmethod
    def to(cls, dataset: Dataset) -> Self:
        uids = dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.SOPClassUID
        return cls(*uids, dataset.SOPInstanceUID, "Rows" in dataset)

    def item(self) -> Dataset:
        item = Dataset()
        item.ReferencedSOPClassUID = self.class_uid
        item.ReferencedSOPInstanceUID = self.instance_uid
        return item


def revise(content: bytes, replaced: Sequence[Reference], series_key: str = "") -> DicomObject:
    """An object that names those it replaces. A `series_key` parts its series from others' of that kind."""
    dataset = pydicom.dcmread(io.BytesIO(content))
    if series_key:
        dataset.SeriesInstanceUID = derive_uid(dataset.SeriesInstanceUID, series_key)
    if dataset.Modality == "SR":  # it names the reports alone, in the place that PS3.3 C.17.2 has for them
        if reports := [old for old in replaced if old.class_uid == dataset.SOPClassUID]:
            dataset.PredecessorDocumentsSequence = [_predecessor(old) for old in reports]
    elif replaced:
        dataset.ReferencedInstanceSequence = [old.item() for old in replaced]
        for item in dataset.ReferencedInstanceSequence:
            item.PurposeOfReferenceCodeSequence = [code("121360", "DCM", "Replaced report")]
    if replaced and "ImageComments" in dataset:
        dataset.ImageComments += "\r\nReplaces earlier results for this image."
    return seal(dataset, "", dataset.SOPInstanceUID)


def rejection_note(study: Dataset, withdrawn: Sequence[Reference], reason: Code) -> DicomObject:
    """A Key Object Selection document for the `study`, and the patient, in which the objects were filed."""
    evidence = [_as_evidence(old) for old in withdrawn]
    content = hd.ko.KeyObjectSelection(reason, evidence, description="AI results that later ones replace")
    placeholder = derive_uid()
    note = hd.ko.KeyObjectSelectionDocument(evidence, content, placeholder, 1, placeholder, 1)
    note.pop("ContributingEquipmentSequence", None)
    join_study(note, study, "rejection")
    note.SeriesDescription = "AI, research only: withdrawn results"
    return seal(note, "rejection.dcm")


def _predecessor(old: Reference) -> Dataset:
    series = Dataset()
    series.SeriesInstanceUID = old.series_uid
    series.ReferencedSOPSequence = [old.item()]
    study = Dataset()
    study.StudyInstanceUID = old.study_uid
    study.ReferencedSeriesSequence = [series]
    return study


def _as_evidence(old: Reference) -> Dataset:
    dataset = blank_study()
    dataset.StudyInstanceUID = old.study_uid
    dataset.SeriesInstanceUID = old.series_uid
    dataset.SOPClassUID = old.class_uid
    dataset.SOPInstanceUID = old.instance_uid
    if old.is_image:  # highdicom knows one by these
        dataset.Rows = dataset.Columns = 1
    return dataset
