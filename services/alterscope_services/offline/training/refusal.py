"""Teaching a bundle to refuse images that lie near its domain, such as the stroma beside the glands it knows.

A Gaussian round the training images has to be wide enough for other labs, and so lets these in.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupShuffleSplit
from sklearn.neural_network import MLPClassifier

from alterscope.errors import AlterscopeError, Reason
from alterscope.files import find_images
from alterscope_services.classifier.domain import refusal_features, refusal_log_odds
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import Preprocessing
from alterscope_services.core.bundles.writer import check_destination
from alterscope_services.core.estimates import Estimate, proportion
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
from alterscope_services.offline.packaging.card import CARDS, Origin
from alterscope_services.offline.packaging.domain import storable
from alterscope_services.offline.packaging.revising import Observed, Observer, revise

VIEWS = 1500  # of each side, at most
VIEWS_OF_AN_IMAGE = 4
PLAIN = 0.3  # the share of the views that aren't augmented
ZOOM = (0.55, 1.3)  # examples to refuse seldom come at every scale that the model will meet
HIDDEN = 64
DECAY = 1.0
EPOCHS = 100
STRICT, LENIENT = 0.7, 0.95  # how sure it must be to refuse; an odd tile from another lab should pass
KEPT = 0.97  # the least share of the validation images that it lets pass
MEASURED = 400  # images of each kind, at most
FEWEST = 10  # images to refuse
HELD_OUT = 0.15  # of their groups, where they have no test split


@dataclass(frozen=True)
class Lesson:
    data: Path  # images to take
    refuse: Path
    lenient: Sequence[str]  # classes that do less harm when given to an image that should be refused
    augmentation: str


def train_refusal(bundle: Bundle, lesson: Lesson, origin: Origin, output: Path, force: bool) -> Bundle:
    check_destination(output, force)
    spec, domain = bundle.classifier, bundle.arrays("domain")
    needed = _needed(bundle, lesson.lenient)
    kinds, refused, unseen = read_refused(lesson.refuse)
    accepted = read_dataset(lesson.data, bundle.classes, spec.task)
    accepted = crop_dataset(accepted) if spec.locator else accepted
    observe, how = Observer(bundle), spec.preprocessing

    def plain(examples: Sequence[Example]) -> Observed:
        return observe(example.pixels(how) for example in at_most(MEASURED, examples))

    taken, others = (observe(_views(side, how, lesson.augmentation)) for side in (accepted.train, refused))
    domain = storable(domain | fit_refusal(taken, others, plain(accepted.validation), needed))

    def passed(examples: Sequence[Example]) -> Estimate:
        return proportion(plain(examples).inside(domain))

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
    files = {"domain.safetensors": safetensors.numpy.save(domain)}
    return revise(bundle, bundle.manifest, files, section, output, force)


def fit_refusal(
    accepted: Observed, refused: Observed, validation: Observed, needed: np.ndarray
) -> dict[str, np.ndarray]:
    """The arrays that `refusal_log_odds` reads. `needed` is the probability that refuses, for each output."""
    unit = np.array([0.1 * np.abs(accepted.descriptors["texture"]).mean()])
    sides = [
        refusal_features(side.descriptors["texture"], side.outputs, unit) for side in (accepted, refused)
    ]
    features, counts = np.concatenate(sides).astype(np.float64), [len(side) for side in sides]
    centre, spread = features.mean(0), features.std(0) + 0.01  # a dead channel must not dominate
    network = MLPClassifier([HIDDEN], alpha=DECAY, max_iter=EPOCHS, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        balance = np.repeat(np.mean(counts) / np.array(counts), counts)
        network.fit((features - centre) / spread, np.repeat([0, 1], counts), balance)
    hidden = network.coefs_[0] / spread[:, None]
    arrays = {
        "refusal.unit": unit,
        "refusal.hidden": hidden,
        "refusal.hidden_bias": network.intercepts_[0] - centre @ hidden,
        "refusal.output": network.coefs_[1][:, 0],
        "refusal.thresholds": logit(needed) - network.intercepts_[1],
    }
    odds = refusal_log_odds(arrays, validation.descriptors["texture"], validation.outputs)
    arrays["refusal.thresholds"] += np.quantile(odds, KEPT).clip(min=0)
    return arrays


def _needed(bundle: Bundle, lenient: Sequence[str]) -> np.ndarray:
    if lenient and not (bundle.head.exclusive and bundle.head.outputs == len(bundle.classes)):
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL, "--lenient needs a multiclass model with an output for each class"
        )
    needed = np.full(bundle.head.outputs, STRICT)
    needed[[bundle.class_index(name) for name in lenient]] = LENIENT
    return needed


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
