"""What a microscope's TIFF says of its channels and its scale."""

import re
from typing import Any
from xml.etree import ElementTree

from alterscope.pixels.refusals import fluorescence

# By name, and by OME's Color, a signed RGBA integer.
PRIMARIES = {"r": 0, "red": 0, "g": 1, "green": 1, "b": 2, "blue": 2}
PRIMARY_COLORS = {"-16776961": 0, "16711935": 1, "65535": 2}
UNTELLING_NAME = re.compile(r"(c|ch|channel)?[\W\d_]*|.*(bright ?field|rgb|h&e).*", re.IGNORECASE)
FLUORESCENT_NAME = re.compile(r"dapi|hoechst|fitc|tritc|gfp|alexa|opal|texas|\bcy\d", re.IGNORECASE)
NDPI_FLUORESCENCE = 65434  # the tag that names the filter set
MICRONS = {"nm": 1e-3, "µm": 1, "μm": 1, "um": 1, "micron": 1, "mm": 1e3, "cm": 1e4, "m": 1e6}
RESOLUTION_UNITS = {2: 25_400, 3: 10_000, 4: 1_000, 5: 1}  # microns in an inch, a centimetre and so on
SCREEN_AND_PRINT_DPI = (600, 1200, 2400)  # those fine enough to pass for a microscope's


def rgb_order(tiff: Any) -> list[int]:
    """Which of three grey channels are red, green and blue."""
    refuse_fluorescence(tiff)
    channels = _channels(tiff)
    names = [channel.get("Name", "").strip() for channel in channels]
    by_name = [PRIMARIES.get(name.lower()) for name in names]
    if set(by_name) == {0, 1, 2}:
        return [by_name.index(primary) for primary in range(3)]
    if not all(UNTELLING_NAME.fullmatch(name) for name in names):
        raise fluorescence("its channels aren't named red, green and blue")
    by_colour = [PRIMARY_COLORS.get(channel.get("Color", "")) for channel in channels]
    return [by_colour.index(primary) for primary in range(3)] if set(by_colour) == {0, 1, 2} else [0, 1, 2]


def refuse_fluorescence(tiff: Any) -> None:
    first = tiff.pages.first
    if tiff.is_ndpi and not UNTELLING_NAME.fullmatch(first.tags.valueof(NDPI_FLUORESCENCE, "")):
        raise fluorescence("the scanner recorded a filter set")
    if tiff.is_scn and re.search(r"<illuminationSource>\s*fluorescence", first.description):
        raise fluorescence("the scanner recorded that illumination")
    if tiff.is_qpi and first.samplesperpixel == 1:
        raise fluorescence("it has a page for each dye")
    for channel in _channels(tiff):
        lighting = channel.get("IlluminationType", "") + channel.get("ContrastMethod", "")
        bright = "Transmitted" in lighting or "Brightfield" in lighting
        dyed = channel.get("Fluor") or channel.get("ExcitationWavelength")
        if (
            "fluorescence" in lighting.lower()
            or (dyed and not bright)
            or FLUORESCENT_NAME.search(channel.get("Name", ""))
        ):
            raise fluorescence("a channel names a dye or that illumination")


def significant_bits(tiff: Any) -> int:
    return int(_pixels(tiff).get("SignificantBits", 0))


def stated_spacing(tiff: Any, page: Any) -> tuple[float, float] | None:
    """Microns across and down a pixel."""
    pixels = _pixels(tiff)
    if "PhysicalSizeX" in pixels.attrib:
        across, down = (
            float(pixels.get(name, 0)) * MICRONS.get(pixels.get(f"{name}Unit", "µm"), 0)
            for name in ("PhysicalSizeX", "PhysicalSizeY")
        )
        return across, down or across
    if tiff.is_svs and (stated := re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", page.description)):
        microns = float(stated[1].replace(",", "."))
        return microns, microns
    unit = RESOLUTION_UNITS.get(page.resolutionunit, 0)
    if tiff.is_imagej:
        unit = MICRONS.get(tiff.imagej_metadata.get("unit"), unit)  # type: ignore[assignment]
    if "XResolution" not in page.tags or not unit or not all(page.resolution):
        return None
    across, down = (unit / dots for dots in page.resolution)
    return None if round(RESOLUTION_UNITS[2] / across) in SCREEN_AND_PRINT_DPI else (across, down)


def _channels(tiff: Any) -> list[ElementTree.Element]:
    return _pixels(tiff).findall("{*}Channel")


def _pixels(tiff: Any) -> ElementTree.Element:
    """The OME description of the file's largest image; empty if there is none."""
    images = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels") if tiff.is_ome else []
    return max(
        images,
        key=lambda pixels: int(pixels.get("SizeX", 0)) * int(pixels.get("SizeY", 0)),
        default=ElementTree.Element("Pixels"),
    )
