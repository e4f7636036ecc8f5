"""What all the objects of one result share."""

import datetime
import hashlib
import io
import re
from dataclasses import dataclass
from importlib.metadata import version

from pydicom import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from pydicom.uid import ExplicitVRLittleEndian

from alterscope.v1.common_pb2 import ModelVersion
from alterscope.v1.orchestrator_pb2 import DicomObject
from alterscope_services.core.dicom.source import MANUFACTURER, Source, derive_uid

NOTICE = "AI result, research use only"
SOFTWARE_VERSION = version("alterscope")
SERIES_NUMBERS = {"pictures": 9001, "report": 9002, "segmentation": 9003, "rejection": 9004}
DATED = ("Series", "Content", "InstanceCreation")  # each has a Date and a Time
SIDES = {"R": "right", "L": "left", "": "not stated"}


def code(value: str, scheme: str, meaning: str) -> Dataset:
    item = Dataset()
    item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = value, scheme, meaning
    return item


def short_text(text: str) -> str:
    """Text that fits one value of 64 bytes, in which a backslash would start a second."""
    return re.sub(r"[\\\x00-\x1f]", " ", text).encode()[:64].decode(errors="ignore").strip()


@dataclass(frozen=True)
class Analysis:
    """One model's work on one image."""

    source: Source
    model: ModelVersion  # with no hash, the model never ran
    title: str
    parameters: str

    @property
    def device_uid(self) -> str:
        return derive_uid("device", self.model.hash or self.model.name)

    @property
    def side(self) -> str:
        """Such as "Eye: left". It is empty where the image has no side to state."""
        if self.source.is_eye:
            return f"Eye: {SIDES[self.source.laterality]}"
        return f"Side: {SIDES[self.source.laterality]}" if self.source.laterality else ""

    def uid(self, *role: object) -> str:
        return derive_uid(
            self.source.digest, self.model.name, self.model.hash, self.title, self.parameters, *role
        )

    def finish(self, dataset: Dataset, series: str, number: int = 1) -> DicomObject:
        """Put an object into the source's study, and encode it. The study's images share each series."""
        join_study(dataset, self.source.study, series, self.model.name, self.model.hash, self.title)
        dataset.SeriesDescription = short_text(f"AI, research only: {self.title} {series}")
        dataset.InstanceNumber = self._instance_number(number)
        dataset.ContributingEquipmentSequence = [self._equipment()]
        if dataset.Modality != "SR":
            dataset.ImageLaterality = self.source.laterality  # not the series' Laterality: it holds both eyes
        return seal(dataset, f"{series}-{number}.dcm", self.uid())

    def _instance_number(self, number: int) -> int:
        """SSSIIIINN, from the image's series and instance and `number`: results sort as images do."""
        series, instance = self.source.position
        return series % 1000 * 1_000_000 + instance % 10_000 * 100 + number

    def _equipment(self) -> Dataset:
        item = Dataset()
        item.PurposeOfReferenceCodeSequence = [code("109102", "DCM", "Processing Equipment")]
        item.Manufacturer, item.ManufacturerModelName = MANUFACTURER, short_text(self.model.name)
        item.SoftwareVersions, item.DeviceUID = self.model.hash or SOFTWARE_VERSION, self.device_uid
        item.ContributionDescription = NOTICE
        return item


def join_study(dataset: Dataset, study: Dataset, series: str, *maker: str) -> None:
    """Give an object its patient, study and series. Objects of one kind and `maker` share the series."""
    dataset.update(study)
    dataset.SeriesInstanceUID = derive_uid(
        study.PatientID, study.StudyInstanceUID, series, SOFTWARE_VERSION, *maker
    )
    dataset.SeriesNumber = SERIES_NUMBERS[series]
    dataset.Manufacturer = MANUFACTURER
    dataset.SoftwareVersions = SOFTWARE_VERSION
    dataset.ContentQualification = "RESEARCH"


def seal(dataset: Dataset, name: str, origin: str = "") -> DicomObject:
    """Date and encode an object. Its UID derives from `origin` and from all its content but those dates."""
    for keyword in ("SOPInstanceUID", *(event + unit for event in DATED for unit in ("Date", "Time"))):
        dataset.pop(keyword, None)
    body = DicomBytesIO()
    body.is_implicit_VR = False
    body.is_little_endian = True
    write_dataset(body, dataset)
    dataset.SOPInstanceUID = derive_uid(origin, hashlib.sha256(body.getvalue()).hexdigest())
    _date(dataset)
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return DicomObject(name=name, sop_instance_uid=dataset.SOPInstanceUID, content=buffer.getvalue())


def _date(dataset: Dataset) -> None:
    now = datetime.datetime.now()
    for event in DATED:
        setattr(dataset, f"{event}Date", now.strftime("%Y%m%d"))
        setattr(dataset, f"{event}Time", now.strftime("%H%M%S"))
    if dataset.StudyDate:  # a series' objects are made apart, and must agree
        dataset.SeriesDate = dataset.StudyDate
        dataset.SeriesTime = dataset.StudyTime
