"""Finding a model's subject in a larger image."""

from alterscope.errors import AlterscopeError, Reason
from alterscope.results import Region
from alterscope_services.core.imaging.canvas import Canvas
from alterscope_services.core.imaging.fit import fit
from alterscope_services.core.imaging.optic_disc import find_disc, has_aperture
from alterscope_services.orchestrator.backends import Model

# Both are out-of-distribution scores, of which 1 is the edge of the domain and about 0.45 is usual.
PLAINLY_A_CROP = 0.6
CLEARLY_BETTER = 0.1


def locate_disc(canvas: Canvas, model: Model) -> Region | None:
    """The crop round the optic disc, or None for an image that is to be taken whole."""

    def search() -> Region | None:
        disc = find_disc(canvas.small)
        return disc.enlarged(canvas.shrinking).crop(canvas.source) if disc else None

    def ood_score(region: Region | None) -> float:
        view = fit(canvas.source, model.bundle.classifier.preprocessing, region)
        return model.score(view.pixels[None])[0].strangeness

    if has_aperture(canvas.source):
        if crop := search():
            return crop
        raise AlterscopeError(
            Reason.NOT_LOCATED, "no optic disc was found; if the image shows one, give its region"
        )
    # This is a crop already, a rectangle cut from a photograph, or no fundus: the domain tells which.
    if (whole := ood_score(None)) <= PLAINLY_A_CROP or not (crop := search()):
        return None
    return crop if ood_score(crop) < min(1, whole - CLEARLY_BETTER) else None
