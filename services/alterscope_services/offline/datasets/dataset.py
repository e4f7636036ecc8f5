"""Labelled images on disk, and their split into training, validation and test sets."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from alterscope.errors import AlterscopeError, Reason
from alterscope.results import Region
from alterscope_services.core.bundles.manifest import Preprocessing, Task
from alterscope_services.core.imaging.decode import decode
from alterscope_services.core.imaging.fit import fit
from alterscope_services.offline.datasets.sources import Entry, list_entries, read_content
from alterscope_services.offline.datasets.targets import list_targets

VALIDATION_FOLDS = 7  # one of these is the validation set
FULL_SOURCE = 30  # a source with fewer images of a class gets a smaller share, lest they be memorised


@dataclass(frozen=True, slots=True)
class Example:
    path: Path
    label: int
    group: str  # the patient or case; a group never spans two sets
    row: int | None = None  # within an HDF5 file
    source: str = ""  # the camera, scanner or site
    targets: tuple[float, ...] = ()  # each finding as 0 or 1, or each value; the label is then 0
    region: Region | None = None  # where a locator found the subject

    def read(self) -> bytes:
        return read_content(self.path, self.row)

    def pixels(self, preprocessing: Preprocessing) -> np.ndarray:
        return fit(decode(self.read()), preprocessing, self.region).pixels


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    train: list[Example]
    validation: list[Example]
    test: list[Example]
    task: Task = "multiclass"

    def __len__(self) -> int:
        return len(self.train) + len(self.validation) + len(self.test)

    @property
    def held_out(self) -> tuple[str, list[Example]]:
        """The set to report figures on, and its name."""
        return ("test", self.test) if self.test else ("validation", self.validation)

    @property
    def fingerprint(self) -> str:
        """Changes when the classes or the training images do, but not when the folder moves."""
        digest = hashlib.sha256(repr(self.classes).encode())
        for example in self.train:
            digest.update(repr((example.label, example.source, example.targets)).encode() + example.read())
        return digest.hexdigest()

    @property
    def sources(self) -> list[str]:
        return sorted({example.source for example in self.train})

    def folds(self, count: int) -> Iterator[Dataset]:
        """Stratified, grouped folds of all but the test images. Each fold is the test set of one."""
        for rest, fold in _split(self.train + self.validation, self._strata, count):
            yield self._retrained(rest, fold)

    def without(self, source: str) -> Dataset:
        """The other sources' images to train on, and this one's to test on. No test image is used."""
        examples = self.train + self.validation
        left_out = [example for example in examples if example.source == source]
        groups = {example.group for example in left_out}
        try:
            return self._retrained([example for example in examples if example.group not in groups], left_out)
        except AlterscopeError as error:
            raise AlterscopeError(
                Reason.BAD_DATA,
                f"without source {source!r}, {error}; add such images from another source, "
                "or pass --no-leave-out",
            ) from None

    @property
    def _strata(self) -> list[str]:
        """What `Example.label` stands for."""
        return self.classes if self.task == "multiclass" else [", ".join(self.classes)]

    def _retrained(self, rest: list[Example], test: list[Example]) -> Dataset:
        train, validation = next(_split(rest, self._strata, VALIDATION_FOLDS))
        return replace(self, train=train, validation=validation, test=test)


def read_dataset(data: Path, classes: Sequence[str] | None = None, task: Task = "multiclass") -> Dataset:
    """Unless the data names a validation set, one is cut from the training images, whole groups at a time."""
    if task == "multiclass":
        entries = list_entries(data)
        classes = _choose_classes(data, entries, classes)
    else:
        classes, entries = list_targets(data, task, classes)
    sets = {
        split: as_examples([entry for entry in entries if entry.split == split], classes)
        for split in ("train", "validation", "test")
    }
    for first, second in itertools.combinations(sets, 2):
        if shared := sorted({e.group for e in sets[first]} & {e.group for e in sets[second]}):
            raise AlterscopeError(
                Reason.BAD_DATA, f"groups {shared[:10]} have images in both {first} and {second}"
            )
    examples = [example for examples in sets.values() for example in examples]
    unsourced = [example.path for example in examples if not example.source]
    if 0 < len(unsourced) < len(examples):
        raise AlterscopeError(
            Reason.BAD_DATA, f"the table gives no source for {len(unsourced)} images, such as {unsourced[0]}"
        )
    check_readable(examples)
    dataset = Dataset(classes, **sets, task=task)
    return dataset if dataset.validation else dataset._retrained(dataset.train, dataset.test)


def read_examples(data: Path, classes: list[str], task: Task = "multiclass") -> list[Example]:
    """All the images of a model's classes, whatever their split. Their labels may differ in case."""
    if task == "multiclass":
        names, entries = {name.casefold(): name for name in classes}, list_entries(data)
        entries = [
            e if e.label in classes else e._replace(label=names.get(e.label.casefold(), "")) for e in entries
        ]
    else:
        entries = list_targets(data, task, classes)[1]
    examples = as_examples(entries, classes)
    if not examples:
        raise AlterscopeError(Reason.BAD_DATA, f"{data} has no images of {', '.join(classes)}")
    check_readable(examples)
    return examples


def read_close_ups(data: Path, classes: list[str]) -> list[Example]:
    """The training images of a second data set, which must show every class."""
    entries = [entry for entry in list_entries(data) if entry.split == "train"]
    examples = as_examples(entries, _choose_classes(data, entries, classes))
    check_readable(examples)
    return examples


def order_weights(weights: dict[str, float], classes: list[str], task: Task) -> tuple[float, ...]:
    if weights and task != "multiclass":
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"--class-weights can't go with a {task} model")
    if unknown := sorted(set(weights) - set(classes)):
        raise AlterscopeError(
            Reason.UNKNOWN_CLASS, f"--class-weights names {unknown[0]!r}; choose from {', '.join(classes)}"
        )
    return tuple(weights.get(name, 1) for name in classes)


def _choose_classes(data: Path, entries: list[Entry], asked: Sequence[str] | None) -> list[str]:
    found = sorted({entry.label for entry in entries if entry.split == "train"})
    classes = list(asked or found)
    if len(set(classes)) < max(2, len(classes)) or not set(classes) <= set(found):
        raise AlterscopeError(
            Reason.BAD_DATA,
            f"need two or more different classes, each with training images in {data}; "
            f"asked for {classes}, found {found}",
        )
    return classes


def as_examples(entries: Sequence[Entry], classes: list[str]) -> list[Example]:
    """The entries of the given classes, class by class; or those with targets, as they come."""
    labelled = [(label, e) for label, name in enumerate(classes) for e in entries if e.label == name]
    examples = [
        Example(entry.path, label, entry.group, entry.row, entry.source, entry.targets)
        for label, entry in [(0, entry) for entry in entries if entry.targets] or labelled
    ]
    if missing := [example.path for example in examples if not example.group]:
        raise AlterscopeError(
            Reason.BAD_DATA, f"the table gives no group for {len(missing)} images, such as {missing[0]}"
        )
    return examples


def shares(examples: Sequence[Example], weights: Sequence[float] | None = None) -> np.ndarray:
    """Each example's share, such that each class has its `weights`, split evenly among its sources."""
    cells = Counter((example.label, example.source) for example in examples)
    claims = {cell: min(count, FULL_SOURCE) for cell, count in cells.items()}
    totals: Counter[int] = Counter()
    for (label, _), claim in claims.items():
        totals[label] += claim
    each = {cell: claims[cell] / totals[cell[0]] / count for cell, count in cells.items()}
    parts = np.array([(weights[e.label] if weights else 1) * each[e.label, e.source] for e in examples])
    return parts / parts.sum()


class Drawer:
    """Draws examples by their `shares`, however many images each class and source has."""

    def __init__(self, examples: Sequence[Example], weights: Sequence[float] | None = None) -> None:
        self._examples, self._chances = examples, shares(examples, weights)

    def __call__(self, count: int, rng: np.random.Generator) -> list[Example]:
        return [self._examples[i] for i in rng.choice(len(self._examples), count, p=self._chances).tolist()]


def at_most(count: int, examples: Sequence[Example]) -> list[Example]:
    """A fixed subset that takes from each class in turn, and from all of its groups."""
    order = np.random.default_rng(0).permutation(len(examples)).tolist()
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
    sourced = [f"{e.label} {e.source}" for e in examples]
    strata = sourced if min(Counter(sourced).values()) >= folds else labels
    for rest, fold in StratifiedGroupKFold(folds, shuffle=True, random_state=0).split(labels, strata, groups):
        yield [examples[i] for i in rest], [examples[i] for i in fold]
