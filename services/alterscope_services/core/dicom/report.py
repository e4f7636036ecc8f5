"""The structured report: a TID 1500 measurement report that nobody has verified."""

import highdicom as hd
from highdicom import sr
from pydicom.sr.coding import Code

from alterscope.v1.orchestrator_pb2 import DicomObject, Prediction
from alterscope_services.core.dicom.objects import NOTICE, Analysis, short_text
from alterscope_services.core.dicom.source import MANUFACTURER, derive_uid

SCHEME = "99ALTERSCOPE"  # a model's classes are its own, and must not pass for clinical findings
PREDICTION = Code("PREDICTION", SCHEME, "AI model prediction, not a diagnosis")
SIDES = {"R": Code("24028007", "SCT", "Right"), "L": Code("7771000", "SCT", "Left")}
LATERALITY = Code("272741003", "SCT", "Laterality")
COMMENT = Code("121106", "DCM", "Comment")
DEVICE = sr.CodedConcept("121007", "DCM", "Device")
IMAGING_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")
NO_UNITS = Code("1", "UCUM", "no units")
MODELS_UNITS = Code("[arb'U]", "UCUM", "arbitrary unit")  # a bundle doesn't state them
NO_CLASS = Code("NONE", SCHEME, "None of the model's classes")


def report(analysis: Analysis, prediction: Prediction, summary: str) -> DicomObject:
    findings = [sr.QualitativeEvaluation(PREDICTION, code) for code in _decisions(prediction)]
    return measurement_report(analysis, summary, _measurements(prediction), findings)


def measurement_report(
    analysis: Analysis,
    summary: str,
    measurements: list[sr.Measurement],
    findings: list[sr.QualitativeEvaluation],
) -> DicomObject:
    source, model = analysis.source, analysis.model
    if source.laterality:
        findings = [*findings, sr.QualitativeEvaluation(LATERALITY, SIDES[source.laterality])]
    frames = None if source.frame is None else [source.frame + 1]
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(analysis.uid("tracking"), f"{MANUFACTURER} {analysis.title}"),
        algorithm_id=sr.AlgorithmIdentification(model.name, model.hash, [analysis.parameters]),
        measurements=measurements,
        qualitative_evaluations=findings or None,
        source_images=[sr.SourceImageForMeasurementGroup(source.class_uid, source.instance_uid, frames)],
    )
    group[0].ContentSequence.append(sr.TextContentItem(COMMENT, f"{NOTICE}. {summary}", "CONTAINS"))
    device = sr.DeviceObserverIdentifyingAttributes(
        analysis.device_uid, manufacturer_name=MANUFACTURER, model_name=model.name
    )
    observation = sr.ObservationContext(observer_device_context=sr.ObserverContext(DEVICE, device))
    document = hd.sr.ComprehensiveSR(
        [source.as_image()],
        sr.MeasurementReport(observation, IMAGING_PROCEDURE, [group]),
        series_instance_uid=analysis.uid(),
        series_number=1,
        sop_instance_uid=analysis.uid(),
        instance_number=1,
        is_complete=True,
    )
    (series,) = document.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    series.ReferencedSOPSequence[0].ReferencedSOPClassUID = source.class_uid
    scheme = hd.coding_schemes.CodingSchemeIdentificationItem(SCHEME, name="Classes of Alterscope's models")
    document.CodingSchemeIdentificationSequence = [scheme]
    return analysis.finish(document, "report")


def _decisions(prediction: Prediction) -> list[Code]:
    """The classes that are present. A multi-label model may find none, and a regression decides nothing."""
    if prediction.values:
        return []
    return [class_code("C", label, label) for label in prediction.labels] or [NO_CLASS]


def _measurements(prediction: Prediction) -> list[sr.Measurement]:
    probabilities = [
        sr.Measurement(
            class_code("P", item.label, f"Model probability of {item.label}"),
            round(item.probability, 6),
            NO_UNITS,
        )
        for item in prediction.probabilities
    ]
    values = [
        sr.Measurement(
            class_code("V", item.name, f"Model estimate of {item.name}"),
            float(f"{item.value:.6g}"),
            MODELS_UNITS,
        )
        for item in prediction.values
    ]
    return probabilities + values


def class_code(kind: str, label: str, meaning: str) -> Code:
    return Code(kind + derive_uid(label)[-12:], SCHEME, short_text(meaning))
