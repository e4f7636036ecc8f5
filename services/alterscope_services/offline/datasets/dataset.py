"""Labelled images on disk, and their split into training, validation and test sets."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.bundles.manifest import Preprocessing
from alterscope_services.core.imaging.decode import decode
from alterscope_services.core.imaging.fit import fit
from alterscope_services.offline.datasets.sources import Entry, list_entries, read_content

VALIDATION_FOLDS = 7  # one of these is the validation set


@dataclass(frozen=True, slots=True)
class Example:
    path: Path
    label: int
    group: str  # the patient or case; a group never spans two sets
    row: int | None = None  # within an HDF5 file

    def read(self) -> bytes:
        return read_content(self.path, self.row)

    def pixels(self, preprocessing: Preprocessing) -> np.ndarray:
        return fit(decode(self.read()), preprocessing).pixels


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    train: list[Example]
    validation: list[Example]
    test: list[Example]

    @property
    def held_out(self) -> tuple[str, list[Example]]:
        """The set to report figures on, and its name."""
        return ("test", self.test) if self.test else ("validation", self.validation)

    @property
    def fingerprint(self) -> str:
        """Changes when the classes or the training images do, but not when the folder moves."""
        digest = hashlib.sha256(repr(self.classes).encode())
        for example in self.train:
            digest.update(str(example.label).encode() + example.read())
        return digest.hexdigest()

    def folds(self, count: int) -> Iterator["Dataset"]:
        """Stratified, grouped folds of all but the test images. Each fold is the test set of one."""
        for rest, fold in _split(self.train + self.validation, self.classes, count):
            yield Dataset(self.classes, *next(_split(rest, self.classes, VALIDATION_FOLDS)), fold)


def read_dataset(data: Path, classes: Sequence[str] | None = None) -> Dataset:
    """Unless the data names a validation set, one is cut from the training images, whole groups at a time."""
    entries = list_entries(data)
    found = sorted({entry.label for entry in entries if entry.split == "train"})
    classes = list(classes or found)
    if len(set(classes)) < max(2, len(classes)) or not set(classes) <= set(found):
        raise AlterscopeError(
            Reason.BAD_DATA,
            f"need two or more different classes, each with training images in {data}; "
            f"asked for {classes}, found {found}",
        )
    sets = {
        split: as_examples([entry for entry in entries if entry.split == split], classes)
        for split in ("train", "validation", "test")
    }
    for first, second in itertools.combinations(sets, 2):
        if shared := sorted({e.group for e in sets[first]} & {e.group for e in sets[second]}):
            raise AlterscopeError(
                Reason.BAD_DATA, f"groups {shared[:10]} have images in both {first} and {second}"
            )
    check_readable([example for examples in sets.values() for example in examples])
    if not sets["validation"]:
        sets["train"], sets["validation"] = next(_split(sets["train"], classes, VALIDATION_FOLDS))
    return Dataset(classes, **sets)


def as_examples(entries: Sequence[Entry], classes: list[str]) -> list[Example]:
    """The entries of the given classes, class by class."""
    examples = [
        Example(entry.path, label, entry.group, entry.row)
        for label, name in enumerate(classes)
        for entry in entries
        if entry.label == name
    ]
    if missing := [example.path for example in examples if not example.group]:
        raise AlterscopeError(
            Reason.BAD_DATA, f"the table gives no group for {len(missing)} images, such as {missing[0]}"
        )
    return examples


class Drawer:
    """Draws examples so that each class has its share of the `weights`, however many images it has."""

    def __init__(self, examples: Sequence[Example], weights: Sequence[float] | None = None) -> None:
        self._examples, labels = examples, np.array([example.label for example in examples])
        chances = (np.array(weights)[labels] if weights else 1) / np.bincount(labels)[labels]
        self._chances = chances / chances.sum()

    def __call__(self, count: int, rng: np.random.Generator) -> list[Example]:
        return [self._examples[i] for i in rng.choice(len(self._examples), count, p=self._chances)]


def at_most(count: int, examples: Sequence[Example]) -> list[Example]:
    """A fixed subset that takes from each class in turn, and from all of its groups."""
    order = np.random.default_rng(0).permutation(len(examples))
    turns: Counter[int] = Counter()
    ranked = []
    for index in order:
        turns[examples[index].label] += 1
        ranked.append((turns[examples[index].label], index))
    return [examples[index] for _, index in sorted(ranked)[:count]]


def check_readable(examples: list[Example]) -> None:
    problems = []
    for example in examples:
        try:
            decode(example.read())
        except (AlterscopeError, OSError) as error:
            problems.append(f"{example.path} ({getattr(error, 'strerror', error)})")
    if problems:
        raise AlterscopeError(
            Reason.BAD_DATA, f"fix or remove these unreadable images: {'; '.join(problems)}"
        )


def _split(
    examples: list[Example], classes: list[str], folds: int
) -> Iterator[tuple[list[Example], list[Example]]]:
    for label, name in enumerate(classes):
        count = len({e.group for e in examples if e.label == label})
        if count < folds:
            raise AlterscopeError(
                Reason.BAD_DATA,
                f"class {name!r} has {count} images or groups to split; it needs {folds} or more",
            )
    labels, groups = [e.label for e in examples], [e.group for e in examples]
    for rest, fold in StratifiedGroupKFold(folds, shuffle=True, random_state=0).split(labels, labels, groups):
        yield [examples[i] for i in rest], [examples[i] for i in fold]
