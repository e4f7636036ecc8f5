"""Reading one bundle."""

import functools
import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from pydantic import ValidationError

from alterscope.errors import AlterscopeError, Reason
from alterscope.v1.common_pb2 import ModelVersion
from alterscope_services.core.bundles.heads import Head, choose_head
from alterscope_services.core.bundles.manifest import (
    CARD,
    FORMAT_VERSION,
    MANIFEST,
    ClassifierSpec,
    EncoderSpec,
    GeneratorSpec,
    Manifest,
    PriorSpec,
)


@dataclass(frozen=True)
class Bundle:
    name: str
    hash: str
    folder: Path
    manifest: Manifest = field(compare=False)

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Read the manifest, and check every file against its hash."""
        bundle = cls.from_manifest(folder)
        for file in bundle.manifest.files:
            bundle.read(file)
        return bundle

    @classmethod
    def from_manifest(cls, folder: Path) -> Self:
        """A damaged file then shows only when it is read."""
        name = folder.resolve().name if folder.name in ("", "..") else folder.name
        if not folder.is_dir():
            raise AlterscopeError(Reason.UNKNOWN_MODEL, f"there is no bundle folder {folder}")
        try:
            fields = json.loads((folder / MANIFEST).read_bytes())
            manifest = Manifest.model_validate(fields)
        except ValidationError as error:
            raise _damaged(name, _describe(error)) from None
        except (OSError, ValueError) as error:
            raise _damaged(name, f"{MANIFEST} can't be read ({_cause(error)})") from None
        # Hashing the parsed text keeps the hash when a checkout changes the line endings.
        digest = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
        return cls(name, digest, folder, manifest)

    def read(self, file: str) -> bytes:
        if file not in self.manifest.files:
            raise _damaged(self.name, f"{MANIFEST} doesn't list {file}")
        try:
            content = (self.folder / file).read_bytes()
        except OSError as error:
            raise _damaged(self.name, f"{file} can't be read ({_cause(error)})") from None
        if hashlib.sha256(content).hexdigest() != self.manifest.files[file]:
            raise _damaged(self.name, f"{file} doesn't match its hash in {MANIFEST}; copy the bundle again")
        return content

    def length(self, file: str) -> int:
        """In bytes."""
        try:
            return (self.folder / file).stat().st_size
        except OSError as error:
            raise _damaged(self.name, f"{file} can't be read ({_cause(error)})") from None

    def has(self, part: str) -> bool:
        """A model that was given no examples has no domain, background or appearance."""
        return f"{part}.safetensors" in self.manifest.files

    def arrays(self, part: str) -> dict[str, np.ndarray]:
        try:
            return safetensors.numpy.load(self.read(f"{part}.safetensors"))
        except safetensors.SafetensorError as error:
            raise _damaged(self.name, f"{part}.safetensors can't be read ({error})") from None

    @property
    def card(self) -> str:
        path = self.folder / CARD
        return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""

    @property
    def version(self) -> ModelVersion:
        return ModelVersion(name=self.name, hash=self.hash)

    @property
    def classes(self) -> list[str]:
        return self.manifest.classes

    @property
    def size(self) -> int:
        """The side of a bundle with a generator, whose images are square; otherwise the height."""
        return self.classifier.preprocessing.size if self.manifest.classifier else self.generator.size

    @property
    def shape(self) -> tuple[int, int]:
        """The height and the width of the images that its networks take or draw."""
        return self.classifier.preprocessing.shape if self.manifest.classifier else (self.size, self.size)

    @property
    def drawn_classes(self) -> list[str]:
        """The names of the generator's labels."""
        return self.generator.classes or self.classes

    @functools.cached_property
    def head(self) -> Head:
        return choose_head(self.classifier, self.classes)

    @property
    def classifier(self) -> ClassifierSpec:
        return self._require(self.manifest.classifier, "classifier")

    @property
    def generator(self) -> GeneratorSpec:
        return self._require(self.manifest.generator, "generator; `alterscope train generator` adds one")

    @property
    def encoder(self) -> EncoderSpec:
        return self._require(self.manifest.encoder, "encoder; `alterscope train generator` adds one")

    @property
    def prior(self) -> PriorSpec:
        return self._require(self.manifest.prior, "prior over layouts")

    def class_index(self, label: str) -> int:
        if label not in self.classes:
            raise AlterscopeError(
                Reason.UNKNOWN_CLASS,
                f"model {self.name!r} has no class {label!r}; choose from {', '.join(self.classes)}",
            )
        return self.classes.index(label)

    def _require[Part](self, part: Part | None, what: str) -> Part:
        if part is None:
            raise AlterscopeError(Reason.UNSUPPORTED_BY_MODEL, f"model {self.name!r} has no {what}")
        return part


def _damaged(name: str, cause: str) -> AlterscopeError:
    return AlterscopeError(Reason.DAMAGED_BUNDLE, f"bundle {name!r} is damaged: {cause}")


def _cause(error: Exception) -> str:
    return str(error.strerror if isinstance(error, OSError) else error)  # without the server's paths


def _describe(error: ValidationError) -> str:
    problem = error.errors()[0]
    if problem["loc"] == ("format_version",):
        return f"it isn't in format {FORMAT_VERSION} or an earlier one; upgrade Alterscope"
    return f"{MANIFEST}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
