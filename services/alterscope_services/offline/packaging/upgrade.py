"""Adding a bundle's appearance and its audit afterwards."""

from functools import partial
from pathlib import Path

import numpy as np

from alterscope.errors import AlterscopeError, Reason
from alterscope.files import find_images
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope_services.audit.cohort import FEWEST_ON_A_SIDE
from alterscope_services.audit.stored import survey
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.writer import check_destination, inherit_card, write_bundle
from alterscope_services.orchestrator.embedded import embedded_model
from alterscope_services.orchestrator.subject import Subject

MOST_IMAGES = 200


def upgrade_bundle(bundle: Bundle, folder: Path) -> Bundle:
    """In place. Its networks and its card stay as they are."""
    check_destination(bundle.folder, force=True)
    model, paths = embedded_model(bundle), find_images(folder)
    views = []
    for index in np.random.default_rng(0).permutation(len(paths))[:MOST_IMAGES]:
        try:
            views.append(Subject.open(pb.Subject(image=paths[index].read_bytes()), model).view.pixels)
        except AlterscopeError as error:
            if error.reason != Reason.NOT_LOCATED:  # a photograph with no subject is no example of one
                raise AlterscopeError(error.reason, f"{paths[index]}: {error}") from None
    if len(views) < 2 * FEWEST_ON_A_SIDE:
        raise AlterscopeError(
            Reason.BAD_DATA, f"{folder} has {len(views)} images; it needs {2 * FEWEST_ON_A_SIDE} or more"
        )
    images = np.stack(views)
    files = {name: bundle.read(name) for name in bundle.manifest.files}
    files |= survey(bundle.head, model.logits, images, model.logits(images))
    return write_bundle(bundle.folder, bundle.manifest, files, partial(inherit_card, bundle), force=True)
