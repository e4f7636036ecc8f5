"""A grey DICOM frame as it is meant to be shown: the modality, VOI and presentation steps of PS3.4 N.2."""

import numpy as np
from pydicom import Dataset, pixels

from alterscope.pixels.refusals import unreadable
from alterscope.pixels.samples import CAMERA_BITS, depth_in_use

# Their values are measurements, in which the top of the stored range doesn't mean white.
MEASURING = ("CT", "MR", "NM", "PT")
VOI_FUNCTIONS = ("LINEAR", "LINEAR_EXACT", "SIGMOID")


def present(samples: np.ndarray, bits: int, dataset: Dataset, frame: int, is_tile: bool) -> np.ndarray:
    """uint8 grey, in which 0 is black."""
    modality = _functional_group(dataset, frame, "PixelValueTransformationSequence")
    voi = _functional_group(dataset, frame, "FrameVOILUTSequence")
    # Each step works on the few values that can occur, and the pixels are looked up once.
    tabled = samples.itemsize <= 2
    stored = np.arange(2 ** (8 * samples.itemsize)).astype(samples.dtype) if tabled else samples
    values = _modality(stored, modality)
    if voi.get("VOILUTSequence"):  # PS3.3 C.11.2.1.1
        shown = _shares(values, voi.VOILUTSequence[0])
    elif voi.get("WindowWidth") and voi.get("WindowCenter") is not None:
        shown = _window(values, voi)
    elif modality.get("ModalityLUTSequence"):
        shown = _shares(stored, modality.ModalityLUTSequence[0])
    else:
        ends = np.array([0, 2**bits - 1] if is_tile else _black_and_white(samples, bits, dataset))
        black, white = np.sort(_modality(ends, modality))
        shown = (values - black) / (float(white - black) or 1)
    shown = np.nan_to_num(shown).clip(0, 1)
    if dataset.get("PresentationLUTSequence"):  # PS3.3 C.11.6
        table = dataset.PresentationLUTSequence[0]
        shown = _shares(shown * ((table.LUTDescriptor[0] or 2**16) - 1), table)
    elif (
        dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
    ):
        shown = 1 - shown
    grey = np.rint(255 * shown).astype(np.uint8)
    return grey[samples] if tabled else grey


def _functional_group(dataset: Dataset, frame: int, name: str) -> Dataset:
    """PS3.3 C.7.6.16: the frame's own item, the one that all frames share, or else the top level."""
    own = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    groups = [*own, *(dataset.get("SharedFunctionalGroupsSequence") or [])]
    return next((group.get(name)[0] for group in groups if group.get(name)), dataset)


def _modality(stored: np.ndarray, item: Dataset) -> np.ndarray:
    if item.get("ModalityLUTSequence"):
        return _look_up(stored, item.ModalityLUTSequence[0])[0]
    return stored * float(item.get("RescaleSlope") or 1) + float(item.get("RescaleIntercept") or 0)


def _window(values: np.ndarray, item: Dataset) -> np.ndarray:
    """PS3.3 C.11.2.1.2, with the first window. pydicom spans the stored range: one bit gives 0..1."""
    window = Dataset()
    window.PhotometricInterpretation = "MONOCHROME2"
    window.BitsStored = 1
    window.PixelRepresentation = 0
    window.WindowCenter = item.WindowCenter
    window.WindowWidth = item.WindowWidth
    function = item.get("VOILUTFunction") or "LINEAR"
    if function not in VOI_FUNCTIONS:
        raise unreadable(f"the DICOM file's VOILUTFunction is none of {', '.join(VOI_FUNCTIONS)}")
    narrow = function == "LINEAR" and np.ravel(item.WindowWidth)[0] < 1  # as for values between 0 and 1
    window.VOILUTFunction = "LINEAR_EXACT" if narrow else function
    with np.errstate(over="ignore"):
        return pixels.apply_windowing(values, window)


def _black_and_white(samples: np.ndarray, bits: int, dataset: Dataset) -> tuple[float, float]:
    """With no window: the stored range or, where that means nothing, the darkest and brightest values."""
    if samples.dtype.kind == "u" and bits <= 16:
        brightest = int(samples.max())
        dark = brightest < 2 ** (bits - 16 + CAMERA_BITS)
        if not (dark and dataset.get("Modality") in MEASURING):
            return 0, 2 ** depth_in_use(brightest, bits, None) - 1
    inside = samples[np.isfinite(samples) & (samples != dataset.get("PixelPaddingValue", np.nan))]
    return (float(inside.min()), float(inside.max())) if inside.size else (0, 1)


def _shares(values: np.ndarray, item: Dataset) -> np.ndarray:
    entries, white = _look_up(values, item)
    return entries / white


def _look_up(values: np.ndarray, item: Dataset) -> tuple[np.ndarray, int]:
    """Each value's entry, and the entry that means white. pydicom's own wraps round past a table's end."""
    length, first, bits = item.LUTDescriptor
    length = length or 2**16
    table = item.LUTData
    if isinstance(table, bytes):
        order = ">" if item.original_encoding[1] is False else "<"
        table = np.frombuffer(table, f"{order}u2" if len(table) >= 2 * length else "u1", length)
    table = np.asarray(table, np.int64)
    used = int(table.max()).bit_length()
    if not bits - 2 < used <= bits:  # many files state 16 bits for a table of 12
        bits = max(used, 1)
    return table.take(np.rint(values).astype(np.int64) - first, mode="clip"), 2**bits - 1
