"""Labelled images on disk, and their split into training, validation and test sets."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from alterscope.errors import AlterscopeError, Reason
from alterscope.files import find_images
from alterscope_services.bundles.manifest import Preprocessing
from alterscope_services.imaging.decode import decode
from alterscope_services.imaging.fit import fit
from alterscope_services.training.table import named_file, read_table

VALIDATION_FOLDS = 7  # one of these is the validation set


@dataclass(frozen=True)
class Example:
    path: Path
    label: int
    group: str  # the patient or case; a group never spans two sets

    def pixels(self, preprocessing: Preprocessing) -> np.ndarray:
        return fit(decode(self.path.read_bytes()), preprocessing).pixels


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
            digest.update(str(example.label).encode() + example.path.read_bytes())
        return digest.hexdigest()


def read_dataset(folder: Path, classes: Sequence[str] | None = None) -> Dataset:
    """Read class folders, found either in `folder` or in its `train` and `test` subfolders.

    An optional `labels.csv` in `folder`, with the columns `file` and `group`, names each image's
    patient or case. The validation set is cut from the training images, whole groups at a time.
    """
    root = folder / "train" if (folder / "train").is_dir() else folder
    found = sorted(path.name for path in root.glob("[!._]*") if path.is_dir())
    classes = list(classes or found)
    if len(set(classes)) < max(2, len(classes)) or not set(classes) <= set(found):
        raise AlterscopeError(
            Reason.BAD_DATA,
            f"need two or more different classes, each with a folder in {root}; "
            f"asked for {classes}, found {found}",
        )
    groups = _read_groups(folder)
    examples = list_examples(root, classes, groups)
    test = list_examples(folder / "test", classes, groups) if root != folder else []
    check_readable(examples + test)
    if shared := {e.group for e in examples} & {e.group for e in test}:
        raise AlterscopeError(Reason.BAD_DATA, f"groups {sorted(shared)} have images in both train and test")
    return Dataset(classes, *_cut_validation(examples, classes), test)


def draw_balanced(examples: Sequence[Example], count: int, rng: np.random.Generator) -> list[Example]:
    """Draw examples so that every class is equally likely."""
    labels = np.array([example.label for example in examples])
    weights = 1 / np.bincount(labels)[labels]
    return [examples[i] for i in rng.choice(len(examples), count, p=weights / weights.sum())]


def at_most(count: int, examples: Sequence[Example]) -> list[Example]:
    """A fixed subset that takes from each class in turn, and from all of its groups."""
    order = np.random.default_rng(0).permutation(len(examples))
    turns: Counter[int] = Counter()
    ranked = []
    for index in order:
        turns[examples[index].label] += 1
        ranked.append((turns[examples[index].label], index))
    return [examples[index] for _, index in sorted(ranked)[:count]]


def _read_groups(folder: Path) -> dict[Path, str] | None:
    path = folder / "labels.csv"
    if not path.is_file():
        return None
    return {
        named_file(path, row["file"]): row["group"]
        for row in read_table(path, "file", "group")
        if row["group"]
    }


def list_examples(root: Path, classes: list[str], groups: dict[Path, str] | None) -> list[Example]:
    files = [(path, label) for label, name in enumerate(classes) for path in find_images(root / name)]
    if groups is None:
        return [Example(path, label, str(path)) for path, label in files]
    if missing := [str(path) for path, _ in files if path not in groups]:
        raise AlterscopeError(
            Reason.BAD_DATA, f"labels.csv gives no group for {len(missing)} images, such as {missing[0]}"
        )
    return [Example(path, label, groups[path]) for path, label in files]


def check_readable(examples: list[Example]) -> None:
    problems = []
    for example in examples:
        try:
            decode(example.path.read_bytes())
        except (AlterscopeError, OSError) as error:
            problems.append(f"{example.path} ({error})")
    if problems:
        raise AlterscopeError(
            Reason.BAD_DATA, f"fix or remove these unreadable images: {'; '.join(problems)}"
        )


def _cut_validation(examples: list[Example], classes: list[str]) -> tuple[list[Example], list[Example]]:
    for label, name in enumerate(classes):
        count = len({e.group for e in examples if e.label == label})
        if count < VALIDATION_FOLDS:
            raise AlterscopeError(
                Reason.BAD_DATA,
                f"class {name!r} has {count} images or groups; training needs {VALIDATION_FOLDS} or more",
            )
    folds = StratifiedGroupKFold(VALIDATION_FOLDS, shuffle=True, random_state=0)
    labels = [e.label for e in examples]
    train, validation = next(folds.split(labels, labels, [e.group for e in examples]))
    return [examples[i] for i in train], [examples[i] for i in validation]
