"""What stands behind `alterscope.wrap`: a bundle in a temporary folder, and the services in this process.

They are called directly, so no port is opened.
"""

import functools
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from pydantic import PositiveInt, TypeAdapter, ValidationError

from alterscope.client import Client
from alterscope.errors import AlterscopeError, Reason
from alterscope.files import find_images
from alterscope.images import Source, read_image
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.catalog import Catalog, open_model
from alterscope_services.core.bundles.manifest import ClassifierSpec, Task
from alterscope_services.core.bundles.writer import write_bundle
from alterscope_services.core.engines.engine import Engines
from alterscope_services.core.imaging.decode import decode
from alterscope_services.core.serving.memory import MemoryBudget
from alterscope_services.core.settings import read_settings
from alterscope_services.offline.importing.contents import choose_examples, gather, write_card
from alterscope_services.offline.importing.modules import Described, draft_module
from alterscope_services.orchestrator.embedded import embedded_backends
from alterscope_services.orchestrator.servicer import OrchestratorService

COMPARED_EXAMPLES = 2
_SHAPE = TypeAdapter(tuple[PositiveInt, PositiveInt])


class _DirectConnection:
    """A `Connection` to the services of one bundle in this process."""

    def __init__(self, bundle: Bundle) -> None:
        settings = read_settings()
        if settings.engine != "torch":  # nobody has exported this bundle for another engine
            settings = settings.model_copy(update={"engine": "onnx", "exports": None})
        catalog = Catalog.of(bundle)
        self.engines = Engines(settings)
        backends = embedded_backends(catalog, self.engines)
        self.engines.answer_eagerly()
        memory = MemoryBudget(settings.image_megabytes * 2**20)
        self._service: OrchestratorService | None = OrchestratorService(catalog, backends, memory)

    def call(self, method: str, request: object, *_: object) -> Any:
        if not self._service:
            raise AlterscopeError(Reason.UNAVAILABLE, "the model is closed")
        return getattr(self._service, method)(request() if callable(request) else request)

    def stream(self, method: str, request: object, *_: object) -> Iterator[Any]:
        yield from self.call(method, request)

    def close(self) -> None:
        self._service = None
        self.engines.close()


class WrappedClient(Client):
    """A client of one bundle, which it can copy to a lasting folder."""

    def __init__(self, bundle: Bundle, scratch: Path, card: Callable[[Bundle], str]) -> None:
        self.address, self.timeout, self.name = "this process", None, bundle.name
        self._bundle, self._card = bundle, card
        connection = _DirectConnection(bundle)
        self.engines, self._connection = connection.engines, cast(Any, connection)
        self.on_close = weakref.finalize(self, _clean_up, connection, scratch, os.getpid())

    def save(self, folder: Path, force: bool) -> None:
        if not self._bundle.folder.exists():
            raise AlterscopeError(Reason.UNAVAILABLE, "the model is closed; save it before that")
        files = {name: self._bundle.read(name) for name in self._bundle.manifest.files}
        write_bundle(folder, self._bundle.manifest, files, self._card, force)


def wrap(
    module: Any,
    transform: Any,
    *,
    classes: Sequence[str] | None,
    task: Task | None,
    examples: str | os.PathLike[str] | Iterable[Source] | None,
    generator: str | os.PathLike[str] | None,
    mapping: Mapping[str, str] | None,
    size: int | tuple[int, int] | None,
    output: str | int | None,
    microns_per_pixel: float | None,
) -> WrappedClient:
    """`alterscope.wrap` documents the arguments."""
    if mapping and not generator:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, "mapping goes with generator")
    source = open_model(os.fspath(generator)) if generator else None
    described = Described(None if classes is None else _in_order(classes), task, output, _shape(size))
    scratch = Path(tempfile.mkdtemp(prefix="alterscope-"))
    try:
        paths = (
            [] if examples is None else choose_examples(_as_files(examples, scratch / ".images"), "examples")
        )
        draft = draft_module(
            module, transform, described, [decode(p.read_bytes()) for p in paths[:COMPARED_EXAMPLES]]
        )
        draft = replace(draft, spec=_with_scale(draft.spec, microns_per_pixel))
        contents = gather(draft, paths, source, mapping or {})
        shutil.rmtree(scratch / ".images", ignore_errors=True)
        bundle = write_bundle(
            scratch / draft.spec.arch, contents.manifest, contents.files, lambda _: "", False
        )
        card = functools.partial(
            write_card,
            command="alterscope.wrap",
            about="",
            examples=len(paths),
            notes=draft.notes,
            generator=source,
            flips={},
        )
        return WrappedClient(bundle, scratch, card)
    except BaseException:
        shutil.rmtree(scratch)
        raise


def _in_order(classes: Any) -> list[str]:
    """The names by output. A dictionary may go either way: torchvision's `class_to_idx`, or `id2label`."""
    if isinstance(classes, Mapping):
        positions = list(map(str, range(len(classes))))
        by_value = {str(position): name for name, position in classes.items()}
        by_key = {str(position): name for position, name in classes.items()}
        # Where the names are numbers too, as grades are, the positions are the ones that aren't text.
        keys_are_text = all(isinstance(key, str) for key in classes)
        for names in (by_value, by_key) if keys_are_text else (by_key, by_value):
            if names.keys() == set(positions):
                return [names[position] for position in positions]
    elif isinstance(classes, Iterable) and not isinstance(classes, str | set | frozenset):
        return list(classes)
    raise AlterscopeError(
        Reason.INVALID_ARGUMENT,
        f"classes must be a list of names in the order of the outputs, not {classes!r:.100}",
    )


def _as_files(examples: str | os.PathLike[str] | Iterable[Source], scratch: Path) -> list[Path]:
    if isinstance(examples, str | os.PathLike):
        if not (folder := Path(examples).expanduser()).is_dir():
            raise AlterscopeError(Reason.BAD_DATA, f"examples is {str(examples)!r}, which is no folder")
        return find_images(folder)
    scratch.mkdir()
    paths = []
    for position, image in enumerate(examples):
        if isinstance(image, str | os.PathLike):
            paths.append(Path(image))
        else:
            paths.append(scratch / f"example-{position}")
            paths[-1].write_bytes(read_image(image))
    return paths


def _shape(size: Any) -> tuple[int, int] | None:
    try:
        return (
            None
            if size is None
            else _SHAPE.validate_python(size if isinstance(size, Iterable) else (size, size))
        )
    except ValidationError:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"size is {size!r}; give a side, or (height, width), in pixels"
        ) from None


def _with_scale(spec: ClassifierSpec, microns_per_pixel: float | None) -> ClassifierSpec:
    try:
        return ClassifierSpec.model_validate(dict(spec) | {"microns_per_pixel": microns_per_pixel})
    except ValidationError:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"microns_per_pixel is {microns_per_pixel!r}; give a positive number"
        ) from None


def _clean_up(connection: _DirectConnection, scratch: Path, owner: int) -> None:
    if os.getpid() == owner:  # a fork's exit must leave the folder to its owner
        connection.close()
        shutil.rmtree(scratch, ignore_errors=True)
