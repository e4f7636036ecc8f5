"""What a result takes over from the DICOM image that it is about."""

import hashlib
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.multival import MultiValue
from pydicom.uid import SecondaryCaptureImageStorage
from pydicom.valuerep import validate_value

from alterscope_services.core.imaging.dicom import read_dataset

MANUFACTURER = "Alterscope"
UID_NAMESPACE = uuid.UUID("6f1c1e0e-5a0b-4d43-9a52-0c7d3f0a41b7")

# These place a result in its study, so they are kept even when they are malformed.
IDENTITY = ("PatientName", "PatientID", "AccessionNumber")
# These must be present, and are left empty when they are malformed.
REQUIRED = ("PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID", "ReferringPhysicianName")
OPTIONAL = ("IssuerOfPatientID", "StudyDescription", "PatientIdentityRemoved", "DeidentificationMethod")
SEQUENCES = (
    "IssuerOfPatientIDQualifiersSequence",
    "IssuerOfAccessionNumberSequence",
    "DeidentificationMethodCodeSequence",
)
UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
EYE_MODALITIES = ("OP", "OPM", "OPT", "OPTENF", "OPV")


def derive_uid(*parts: object) -> str:
    """The same parts give the same UID, under the root that the standard gives to UUIDs."""
    return f"2.25.{uuid.uuid5(UID_NAMESPACE, repr(parts)).int}"


def is_own(dataset: Dataset) -> bool:
    """Whether Alterscope made this object. A PACS may rewrite one of the two places that say so."""
    makers = [dataset, *dataset.get("ContributingEquipmentSequence", [])]
    return any(maker.get("Manufacturer") == MANUFACTURER for maker in makers)


@dataclass(frozen=True)
class Source:
    study: Dataset  # the patient and the study, complete and in Unicode
    series_uid: str
    instance_uid: str
    class_uid: str
    frame: int | None  # counted from 0, if the image has several
    laterality: str  # R, L or empty
    lossy: bool
    is_eye: bool
    position: tuple[int, int]  # its series' number and its own, or 0
    digest: str  # of all that, and of the pixels

    @classmethod
    def of(cls, dataset: Dataset, pixels: Iterable[bytes], frame: int | None = None) -> Self:
        """A UID that the source lacks is derived from its `pixels`."""
        dataset.decode()
        digest = hashlib.sha256()
        for part in pixels:
            digest.update(part)
        study, content = Dataset(), digest.hexdigest()
        study.SpecificCharacterSet = "ISO_IR 192"
        taken: dict[Any, Any] = {name: text_of(dataset, name) for name in IDENTITY}
        taken |= {name: _valid(dataset, name) for name in REQUIRED}
        taken |= {name: value for name in OPTIONAL if (value := _valid(dataset, name))}
        taken |= {name: dataset[name].value for name in SEQUENCES if dataset.get(name)}
        if taken.get("PatientIdentityRemoved") == "YES" and "DeidentificationMethodCodeSequence" not in taken:
            taken.setdefault("DeidentificationMethod", "Not stated by the source")
        study.update(taken)
        study.StudyInstanceUID, series, instance = (
            str(dataset.get(name) or derive_uid(name, content, study.PatientID)) for name in UIDS
        )
        side = str(dataset.get("ImageLaterality") or dataset.get("Laterality") or "").strip().upper()
        fields = (
            series,
            instance,
            str(_valid(dataset, "SOPClassUID") or SecondaryCaptureImageStorage),
            frame if int(dataset.get("NumberOfFrames") or 1) > 1 else None,
            side if side in ("R", "L") else "",
            dataset.get("LossyImageCompression") == "01",
            dataset.get("Modality") in EYE_MODALITIES or dataset.get("BodyPartExamined") == "EYE",
            (_number(dataset, "SeriesNumber"), _number(dataset, "InstanceNumber")),
        )
        return cls(
            study, *fields, hashlib.sha256(repr((study.to_json(), fields, content)).encode()).hexdigest()
        )

    @classmethod
    def of_file(cls, content: bytes) -> Self:
        """For an image whose pixels needn't, or can't, be decoded."""
        dataset = read_dataset(content)
        return cls.of(dataset, [dataset.get("PixelData") or content])

    def reference(self) -> Dataset:
        item = Dataset()
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = self.class_uid, self.instance_uid
        if self.frame is not None:
            item.ReferencedFrameNumber = self.frame + 1
        return item

    def as_image(self) -> Dataset:
        """The least that highdicom asks of a source. It trusts each attribute, and a real one may not do."""
        image = Dataset()
        image.update(self.study)
        image.update(blank_study())
        image.SeriesInstanceUID, image.SOPInstanceUID = self.series_uid, self.instance_uid
        image.SOPClassUID = SecondaryCaptureImageStorage
        return image


def blank_study() -> Dataset:
    """The attributes that highdicom copies from a source, left empty."""
    study = Dataset()
    for name in IDENTITY + REQUIRED:
        study.add_new(name, dictionary_VR(name), "")
    return study


def text_of(dataset: Dataset, name: str) -> str:
    """An attribute as it was written: pydicom splits it at each backslash."""
    value = dataset.get(name) or ""
    return "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)


def _number(dataset: Dataset, name: str) -> int:
    try:
        return abs(int(dataset.get(name) or 0))
    except TypeError, ValueError:
        return 0


def _valid(dataset: Dataset, name: str) -> str:
    value = text_of(dataset, name).strip()
    kind = dictionary_VR(name)
    if kind in ("DA", "TM"):  # as old equipment writes them
        value = value.replace(":", "") if kind == "TM" else value.replace(".", "").replace("-", "")
    if name == "PatientSex":
        return value[:1].upper() if value.upper() in ("M", "F", "O", "MALE", "FEMALE") else ""
    try:
        validate_value(kind, value, config.RAISE)
    except ValueError:
        return ""
    return value
