"""Training on whole fundus photographs, cropped as a request's would be."""

from collections.abc import Sequence
from dataclasses import replace

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.imaging.decode import decode
from alterscope_services.core.imaging.optic_disc import find_disc, find_disc_in_cut, has_aperture
from alterscope_services.offline.datasets.dataset import Dataset, Example


def crop_dataset(data: Dataset) -> Dataset:
    train, validation, test = map(crop_to_discs, (data.train, data.validation, data.test))
    if not validation or {e.label for e in train} != {e.label for e in data.train}:
        raise AlterscopeError(
            Reason.NOT_LOCATED, "too few images show an optic disc; are they fundus photographs?"
        )
    return replace(data, train=train, validation=validation, test=test)


def crop_to_discs(examples: Sequence[Example]) -> list[Example]:
    """Crops stay as they are. A whole photograph in which no disc is found is left out."""
    cropped = []
    for example in examples:
        image = decode(example.read())
        whole = has_aperture(image)
        if disc := find_disc(image) if whole else find_disc_in_cut(image):
            cropped.append(replace(example, region=disc.crop(image)))
        elif not whole:
            cropped.append(example)
    return cropped
