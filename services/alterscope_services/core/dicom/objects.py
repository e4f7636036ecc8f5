"""What all the objects of one result share."""

import datetime
import io
import re
from dataclasses import dataclass
from importlib.metadata import version

from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian

from alterscope.v1.common_pb2 import ModelVersion
from alterscope.v1.orchestrator_pb2 import DicomObject
from alterscope_services.core.dicom.source import MANUFACTURER, Source, derive_uid

NOTICE = "AI result, research use only"
SOFTWARE_VERSION = version("alterscope")
SERIES_NUMBERS = {"pictures": 9001, "report": 9002, "segmentation": 9003}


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

    def uid(self, *role: object) -> str:
        return derive_uid(
            self.source.digest, self.model.name, self.model.hash, self.title, self.parameters, *role
        )

    def finish(self, dataset: Dataset, series: str, number: int = 1) -> DicomObject:
        """Put an object into the source's study, in a new series, and encode it."""
        dataset.update(self.source.study)
        dataset.SeriesInstanceUID, dataset.SeriesNumber = self.uid(series), SERIES_NUMBERS[series]
        dataset.SOPInstanceUID, dataset.InstanceNumber = self.uid(series, number), number
        dataset.SeriesDescription = short_text(f"AI, research only: {self.title} {series}")
        dataset.Manufacturer, dataset.SoftwareVersions = MANUFACTURER, SOFTWARE_VERSION
        dataset.ContributingEquipmentSequence, dataset.ContentQualification = [self._equipment()], "RESEARCH"
        now = datetime.datetime.now()
        dataset.ContentDate, dataset.ContentTime = now.strftime("%Y%m%d"), now.strftime("%H%M%S")
        if series == "pictures":
            dataset.Laterality = self.source.laterality
        dataset.ensure_file_meta()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
        buffer = io.BytesIO()
        dataset.save_as(buffer, enforce_file_format=True)
        return DicomObject(
            name=f"{series}-{number}.dcm", sop_instance_uid=dataset.SOPInstanceUID, content=buffer.getvalue()
        )

    def _equipment(self) -> Dataset:
        item = Dataset()
        item.PurposeOfReferenceCodeSequence = [code("109102", "DCM", "Processing Equipment")]
        item.Manufacturer, item.ManufacturerModelName = MANUFACTURER, short_text(self.model.name)
        item.SoftwareVersions, item.DeviceUID = self.model.hash or SOFTWARE_VERSION, self.device_uid
        item.ContributionDescription = NOTICE
        return item
