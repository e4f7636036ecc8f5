"""What a model's evidence is: the patches that carry each class, grouped by their look and their effect."""

from dataclasses import dataclass

import numpy as np
import scipy

from alterscope.v1.common_pb2 import Progress
from alterscope_services.audit.cohort import Cohort
from alterscope_services.audit.evidence import Evidence, find_evidence
from alterscope_services.core.estimates import Estimate, mean
from alterscope_services.core.imaging.detail import GREY
from alterscope_services.core.steps import Steps

MOST_CONCEPTS = 3  # of each class
FEWEST_PATCHES = 3  # in a concept; the members of a smaller group join the nearest concept
EFFECT_WEIGHT = (
    10  # so that a mark's patches, whose effect is several times the others', part from them first
)
DECISIVE = 0.35  # a patch is a sixteenth of the picture; an honest model's best go a third of the way or less
APART = 3  # groups whose mean descriptors are nearer than this are one concept


@dataclass(frozen=True)
class Concept:
    name: str  # of the class that it carries
    members: list[Evidence]  # the strongest first

    @property
    def removing(self) -> Estimate:
        return mean([member.removing for member in self.members], ".0%")

    @property
    def pasting(self) -> Estimate:
        return mean([member.pasting for member in self.members], ".0%")

    @property
    def strength(self) -> float:
        """A mark decides both ways. A sharp patch can turn a blurred image, but removing one can't."""
        return min(self.removing.value, self.pasting.value)

    @property
    def is_decisive(self) -> bool:
        return self.strength >= DECISIVE

    @property
    def is_bold(self) -> bool:
        return bool(np.median([member.boldness for member in self.members]) > 0)


def find_concepts(cohort: Cohort, images: int) -> Steps[list[Concept]]:
    """From about that many images in all; the strongest first."""
    sides = {
        contrast.names[side]: (contrast, side)
        for contrast in cohort.contrasts
        for side in ((0, 1) if len(cohort.contrasts) == 1 else (1,))
    }
    each = max(FEWEST_PATCHES + 1, images // max(1, len(sides)))
    concepts: list[Concept] = []
    for number, (name, (contrast, side)) in enumerate(sides.items()):
        found = []
        for turn in range(min(each, len(contrast.sides[side]))):
            yield Progress(stage="Pasting patches", fraction=(number + turn / each) / len(sides))
            found.append(find_evidence(cohort, contrast, side, turn))
        found.sort(key=lambda evidence: -min(evidence.removing, evidence.pasting))
        groups = _cluster(np.array([_describe(cohort.images[e.index], e) for e in found]))
        concepts += [
            Concept(name, [found[i] for i in np.flatnonzero(groups == k)]) for k in np.unique(groups)
        ]
    concepts.sort(key=lambda concept: -concept.strength)
    # Where a mark has a fixed place, its absence is as decisive as it is. The mark is the bolder of the two.
    return sorted(concepts, key=lambda concept: not (concept.is_decisive and concept.is_bold))


def _describe(image: np.ndarray, evidence: Evidence) -> np.ndarray:
    """The patch's tones, colours and roughness, in deviations from the whole image's; and its effect."""
    grey = image @ GREY
    planes = np.stack(
        [grey, image[..., 0] - grey, image[..., 2] - grey, scipy.ndimage.gaussian_gradient_magnitude(grey, 1)]
    )
    standard = (planes - planes.mean((1, 2), keepdims=True)) / (planes.std((1, 2), keepdims=True) + 2)
    look = np.quantile(standard[:, *evidence.box], [0.03, 0.5, 0.97], (1, 2)).ravel()
    return np.array(
        [*np.arcsinh(look), EFFECT_WEIGHT * np.clip(min(evidence.removing, evidence.pasting), 0, 0.5)]
    )


def _cluster(descriptors: np.ndarray) -> np.ndarray:
    """Ward's tree, cut into the most groups that are large enough and lie apart."""
    tree = scipy.cluster.hierarchy.ward(descriptors)
    for count in range(MOST_CONCEPTS, 1, -1):
        groups = scipy.cluster.hierarchy.fcluster(tree, count, "maxclust")
        centres = [
            descriptors[groups == k].mean(0)
            for k in np.unique(groups)
            if (groups == k).sum() >= FEWEST_PATCHES
        ]
        if len(centres) > 1 and scipy.spatial.distance.pdist(centres).min() >= APART:
            return scipy.spatial.distance.cdist(descriptors, centres).argmin(1)
    return np.zeros(len(descriptors), int)
