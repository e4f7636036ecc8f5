"""What a model relies on in a cohort."""

from typing import Any, NamedTuple

from alterscope.results import plots
from alterscope.results.base import Result
from alterscope.v1 import orchestrator_pb2 as pb

FACTORS = ("colour", "sharpness", "structure")


class Finding(NamedTuple):
    kind: str  # colour, sharpness, pattern, structure, fragile, confounded or limit
    text: str


class Measurement(NamedTuple):
    """A figure with its 95% interval."""

    section: str
    of: str  # a class, a concept or a group; empty for the whole cohort
    measure: str
    value: float
    low: float
    high: float
    images: int


class Audit(Result):
    """`findings` are the verdict, the weightiest first, and `table` is a CSV with a row for each image.

    `reliance` is each factor's share. Its values are None where the cohort didn't allow measuring them.
    """

    def __init__(self, message: pb.CohortAudit) -> None:
        super().__init__(message.provenance, message.report, message.parameters)
        self.findings = [Finding(finding.kind, finding.text) for finding in message.findings]
        self.figures = [
            Measurement(f.section, f.of, f.measure, f.value, f.low, f.high, f.count) for f in message.figures
        ]
        shares = {f.measure: round(f.value, 3) for f in self.figures if f.section == "reliance" and not f.of}
        self.reliance = {factor: shares.get(factor) for factor in FACTORS}
        self.table = message.table
        self.images = message.images
        self.skipped = message.skipped

    def _findings(self) -> dict[str, Any]:
        return {
            "images": self.images,
            "skipped": self.skipped,
            "reliance": self.reliance,
            "findings": [finding._asdict() for finding in self.findings],
            "figures": [figure._asdict() for figure in self.figures],
        }

    def _files(self) -> dict[str, bytes]:
        return {"images.csv": self.table.encode("utf-8-sig")}  # the mark tells a spreadsheet the encoding

    def _panels(self) -> list[plots.Panel]:
        shares = {factor: share for factor, share in self.reliance.items() if share is not None}
        turned = {f.measure: f.value for f in self.figures if f.section == "robustness"}
        return [
            plots.Bars(shares, "share of what it relies on"),
            plots.Bars(turned, "share of decisions turned"),
        ]
