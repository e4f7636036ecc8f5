"""A folder of real images, dealt at random. None is picked for how it looks, and each is used once."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from alterscope import AlterscopeError, Client, Reason
from alterscope.files import find_images

UNUSABLE = (Reason.UNREADABLE_IMAGE, Reason.OUT_OF_DOMAIN, Reason.NOT_LOCATED, Reason.LIMIT_EXCEEDED)


class Sources:
    def __init__(self, client: Client, model: str, folder: Path, rng: np.random.Generator) -> None:
        self._client = client
        self._model = model
        self._folder = folder
        paths = find_images(folder)
        self._unseen = [paths[index] for index in rng.permutation(len(paths))]
        self._spare: dict[str, list[Path]] = defaultdict(list)
        self.skipped = 0

    def take(self, *labels: str) -> tuple[Path, str]:
        """An image that the model calls one of the labels, and which."""
        while not any(self._spare[label] for label in labels):
            if not self._unseen:
                raise AlterscopeError(
                    Reason.BAD_DATA,
                    f"{self._folder} has too few usable images of {' or '.join(labels)} "
                    f"({self.skipped} were passed over); add some, or lower the counts",
                )
            path = self._unseen.pop()
            if label := call(self._client, self._model, path):
                self._spare[label].append(path)
            else:
                self.skipped += 1
        label = next(label for label in labels if self._spare[label])
        return self._spare[label].pop(), label

    def name(self, path: Path) -> str:
        return str(path.relative_to(self._folder)).encode(errors="replace").decode()


def call(client: Client, model: str, path: Path) -> str | None:
    """The class that the model gives an image, or None if it refuses it."""
    try:
        return client.classify(path, model, brief=True).label
    except AlterscopeError as error:
        if error.reason not in UNUSABLE:
            raise
        return None
