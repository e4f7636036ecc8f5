"""What the gateway has sent for one instance, so that it can withdraw that when the instance changes.

A withdrawal must name the patient. So a history is encrypted with a key that derives from the instance's UID,
which the spool doesn't keep: it opens only when the instance comes again.
"""

import base64
import hashlib
from typing import Self

from cryptography.fernet import Fernet, InvalidToken
from pydantic import BaseModel

from alterscope_services.core.dicom.changes import Reference

SUFFIX = ".history"


class Sent(BaseModel):
    """The latest results of one rule."""

    source: str  # the digest of the image that they are about
    received: int  # when that arrived
    study: str  # their patient and study, as DICOM JSON
    filed_under: list[str]  # the ids of that patient and study
    is_notice: bool  # they say only "Not analysed"
    made: list[str]  # their UIDs before they named those they replace
    objects: list[Reference]
    replaced: list[Reference]
    destinations: list[str]
    is_withdrawn: bool = False


class History(BaseModel):
    class_uid: str = ""
    latest: str = ""  # the hash of the data set that arrived last
    sent: dict[str, Sent] = {}  # by `Rule.task`

    @staticmethod
    def file_name(instance_uid: str) -> str:
        return _derive(b"name", instance_uid).hex() + SUFFIX

    @classmethod
    def decrypt(cls, instance_uid: str, content: bytes) -> Self:
        try:
            return cls.model_validate_json(_cipher(instance_uid).decrypt(content))
        except InvalidToken:
            raise ValueError("the history is damaged") from None

    def encrypt(self, instance_uid: str) -> bytes:
        return _cipher(instance_uid).encrypt(self.model_dump_json().encode())


def _derive(purpose: bytes, instance_uid: str) -> bytes:
    return hashlib.blake2s(instance_uid.encode(), person=purpose).digest()


def _cipher(instance_uid: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(_derive(b"key", instance_uid)))
