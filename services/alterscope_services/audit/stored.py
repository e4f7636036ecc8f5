"""The verdict that a bundle keeps of its own audit, so that a call can repeat it at no cost."""

import functools

from pydantic import BaseModel

from alterscope_services.core.bundles.bundle import Bundle

AUDIT = "audit.json"


class StoredAudit(BaseModel):
    format_version: int = 1
    images: int
    reliance: dict[str, float]
    caution: str  # one line, if the model leans on colour or sharpness


@functools.cache
def read_caution(bundle: Bundle) -> str:
    return (
        StoredAudit.model_validate_json(bundle.read(AUDIT)).caution if AUDIT in bundle.manifest.files else ""
    )
