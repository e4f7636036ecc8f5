"""What the client's calls return. Images are uint8 RGB arrays [height, width, 3]."""

from alterscope.results.analyses import Classification, Explanation
from alterscope.results.audits import Audit
from alterscope.results.base import RECORD, RECORD_VERSION, Result, read_record, spell_parameters
from alterscope.results.parts import DicomFile, Frame, MethodInfo, Model, Prediction, Region, Tile
from alterscope.results.redrawings import Counterfactual, Factor, Reconstruction
from alterscope.results.samples import Atlas, AtlasPoint, Sample, StyleMixing

__all__ = [
    "RECORD",
    "RECORD_VERSION",
    "Atlas",
    "AtlasPoint",
    "Audit",
    "Classification",
    "Counterfactual",
    "DicomFile",
    "Explanation",
    "Factor",
    "Frame",
    "MethodInfo",
    "Model",
    "Prediction",
    "Reconstruction",
    "Region",
    "Result",
    "Sample",
    "StyleMixing",
    "Tile",
    "read_record",
    "spell_parameters",
]
