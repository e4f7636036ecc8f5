"""Finding a model's subject in a larger image."""

from alterscope.errors import AlterscopeError, Reason
from alterscope.results import Region
from alterscope_services.classifier.admission import is_outside
from alterscope_services.core.imaging.canvas import Canvas
from alterscope_services.core.imaging.fit import fit
from alterscope_services.core.imaging.optic_disc import find_disc, find_disc_in_cut, has_aperture
from alterscope_services.orchestrator.backends import Model


def locate_disc(canvas: Canvas, model: Model) -> Region | None:
    """The crop round the optic disc, or None for an image that is to be taken whole."""
    if has_aperture(canvas.source):
        if disc := find_disc(canvas.small):
            return disc.enlarged(canvas.shrinking).crop(canvas.source)
        raise AlterscopeError(
            Reason.NOT_LOCATED, "no optic disc was found; if the image shows one, give its region"
        )
    # This is a crop already, a rectangle cut from a photograph, or no fundus.
    if not (disc := find_disc_in_cut(canvas.small)):
        return None
    crop = disc.enlarged(canvas.shrinking).crop(canvas.source)
    view = fit(canvas.source, model.bundle.classifier.preprocessing, crop)
    return None if is_outside(model.score(view.pixels[None])[0]) else crop
