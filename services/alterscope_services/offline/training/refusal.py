"""Teaching a bundle to refuse images that lie near its domain, such as the stroma beside the glands it knows.

A Gaussian round the training images has to be wide enough for other labs, and so lets these in.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupShuffleSplit
from sklearn.neural_network import MLPClassifier

from alterscope.errors import AlterscopeError, Reason
from alterscope.files import find_images
from alterscope_services.classifier.domain import ood_score, refusal_log_odds
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import Preprocessing
from alterscope_services.core.bundles.writer import check_destination
from alterscope_services.core.estimates import proportion
from alterscope_services.core.imaging.arrays import from_planes
from alterscope_services.offline.datasets.augment import AUGMENTATIONS, augment, to_tensor
from alterscope_services.offline.datasets.dataset import (
    Drawer,
    Example,
    at_most,
    check_readable,
    read_dataset,
)
from alterscope_services.offline.datasets.discs import crop_dataset
from alterscope_services.offline.datasets.sources import list_entries
from alterscope_services.offline.packaging.card import CARDS, MAX_IMAGES, Origin
from alterscope_services.offline.packaging.domain import storable
from alterscope_services.offline.packaging.revising import Observer, revise

VIEWS = 1500  # of each side, at most
VIEWS_OF_AN_IMAGE = 4
PLAIN = 0.3  # the share of the views that aren't augmented
ZOOM = (0.55, 1.3)  # examples to refuse seldom come at every scale that the model will meet
HIDDEN = 128
DECAY = 1.0
KEPT = 0.97  # the least share of the validation images that it lets pass
FEWEST = 10  # images to refuse
HELD_OUT = 0.15  # of their groups, where they have no test split


def train_refusal(
    bundle: Bundle, data: Path, refuse: Path, augmentation: str, origin: Origin, output: Path, force: bool
) -> Bundle:
    check_destination(output, force)
    spec, domain = bundle.classifier, bundle.arrays("domain")
    kinds, refused, unseen = read_refused(refuse)
    accepted = read_dataset(data, bundle.classes, spec.task)
    accepted = crop_dataset(accepted) if spec.locator else accepted
    observe, how = Observer(bundle), spec.preprocessing
    textures = [
        observe(_views(examples, how, augmentation)).descriptors["texture"]
        for examples in (accepted.train, refused)
    ]
    validation = observe(example.pixels(how) for example in at_most(MAX_IMAGES, accepted.validation))
    domain = storable(domain | fit_refusal(textures[0], textures[1], validation.descriptors["texture"]))

    def passed(examples: Sequence[Example]) -> object:
        seen = observe(example.pixels(how) for example in at_most(MAX_IMAGES, examples))
        return proportion(ood_score(domain, seen.descriptors) <= 1)

    split, held_out = accepted.held_out
    rows = [
        (f"{source} {split}".strip(), "pass", passed([e for e in held_out if e.source == source]))
        for source in sorted({example.source for example in held_out})
    ]
    rows += [
        (kinds[label], "not", passed([e for e in unseen if e.label == label]))
        for label in sorted({example.label for example in unseen})
    ]
    section = CARDS.get_template("refusal.md").render(
        origin=origin, accepted=len(accepted.train), refused=len(refused), rows=rows
    )
    return revise(bundle, bundle.manifest, domain, section, output, force)


def fit_refusal(accepted: np.ndarray, refused: np.ndarray, validation: np.ndarray) -> dict[str, np.ndarray]:
    """From textures [N, D], the arrays that `refusal_log_odds` reads."""
    textures = np.concatenate([accepted, refused]).astype(np.float64)
    centre, spread = textures.mean(0), textures.std(0) + 0.1 * textures.std(0).mean() + 1e-9
    counts = [len(accepted), len(refused)]
    network = MLPClassifier([HIDDEN], alpha=DECAY, max_iter=300, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        balance = np.repeat(np.mean(counts) / np.array(counts), counts)
        network.fit((textures - centre) / spread, np.repeat([0, 1], counts), balance)
    hidden = network.coefs_[0] / spread[:, None]
    arrays = {
        "refusal.hidden": hidden,
        "refusal.hidden_bias": network.intercepts_[0] - centre @ hidden,
        "refusal.output": network.coefs_[1][:, 0],
        "refusal.output_bias": network.intercepts_[1],
    }
    arrays["refusal.output_bias"] -= np.quantile(refusal_log_odds(arrays, validation), KEPT).clip(min=0)
    return arrays


def read_refused(data: Path) -> tuple[list[str], list[Example], list[Example]]:
    """The kinds of image to refuse, those to learn from, and those to report on. Labels are optional."""
    entries = list_entries(data)
    kinds = sorted({entry.label for entry in entries}) or [data.name]
    examples = [Example(e.path, kinds.index(e.label), e.group or str(e.path), e.row) for e in entries]
    unseen = [example for example, entry in zip(examples, entries, strict=True) if entry.split == "test"]
    if not entries and data.is_dir():
        examples = [Example(path, 0, str(path)) for path in find_images(data)]
    examples = sorted(set(examples) - set(unseen), key=repr)
    if len(examples) < FEWEST or (not unseen and len({example.group for example in examples}) < 2):
        raise AlterscopeError(
            Reason.BAD_DATA,
            f"{data} has {len(examples)} images to refuse; it needs {FEWEST} or more, from several groups",
        )
    check_readable(examples + unseen)
    if unseen:
        return kinds, examples, unseen
    splitter = GroupShuffleSplit(1, test_size=HELD_OUT, random_state=0)
    rest, fold = next(splitter.split(examples, groups=[example.group for example in examples]))
    return kinds, [examples[i] for i in rest], [examples[i] for i in fold]


def _views(examples: Sequence[Example], how: Preprocessing, augmentation: str) -> Iterator[np.ndarray]:
    rng, varied = np.random.default_rng(0), AUGMENTATIONS[augmentation]
    if varied.is_tissue:
        varied = replace(varied, zoom=ZOOM, close_ups=0)
    torch.manual_seed(0)
    for example in Drawer(examples)(min(VIEWS, VIEWS_OF_AN_IMAGE * len(examples)), rng):
        image = example.pixels(how)
        if rng.random() > PLAIN:
            image = from_planes(augment(to_tensor(image), how.size, varied, rng)[None].numpy())[0]
        yield image
