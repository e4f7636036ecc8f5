"""Explaining a PyTorch module that is in memory."""

import functools
import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Self

from alterscope.client import Client
from alterscope.errors import AlterscopeError, Reason, not_installed
from alterscope.images import Source
from alterscope.results import Model


def wrap(
    module: Any,
    transform: Any,
    *,
    classes: Sequence[str] | None = None,
    task: str | None = None,
    examples: str | os.PathLike[str] | Iterable[Source] | None = None,
    generator: str | os.PathLike[str] | None = None,
    mapping: Mapping[str, str] | None = None,
    size: int | tuple[int, int] | None = None,
    output: str | int | None = None,
    microns_per_pixel: float | None = None,
) -> WrappedModel:
    """Any `nn.Module`, with the transform or processor that takes a PIL image to its input.

    The module is recorded as it is now, in eval mode, and left as it was. Before this returns, the
    recording's outputs are compared with the module's own.

    `classes` name the outputs. `task` is "multiclass", "multilabel" or "regression"; it is needed for three
    or more outputs, unless the module itself tells. `examples` are a folder or a list of four or more
    images, from which the domain check, SHAP's background and the audit's statistics are learnt.
    `generator` is a bundle whose generator draws the counterfactuals, and `mapping` pairs your classes with
    its own where their names don't. `size` is the images' side, or (height, width), if the transform fixes
    none. `output` is the key or position of the logits, if the module returns several candidates.
    """
    found = entry_points(group="alterscope.wrap")
    if not found:
        raise AlterscopeError(Reason.NOT_INSTALLED, "wrap needs Alterscope installed with its [cpu] extra")
    try:
        start = next(iter(found)).load()
    except ModuleNotFoundError as error:
        raise not_installed(error) from None
    client = start(
        module,
        transform,
        classes=classes,
        task=task,
        examples=examples,
        generator=generator,
        mapping=mapping,
        size=size,
        output=output,
        microns_per_pixel=microns_per_pixel,
    )
    return WrappedModel(client)


class WrappedModel:
    """Has every call of a `Client`, such as `classify`, `explain` and `audit`, without `model=`."""

    def __init__(self, client: Any) -> None:
        self._client = client

    @functools.cached_property
    def info(self) -> Model:
        """Its classes, task, input shape and methods."""
        (model,) = self._client.models()
        return model

    def save(self, folder: str | os.PathLike[str], force: bool = False) -> Path:
        """Write a bundle, which any server can serve without the module's code."""
        path = Path(folder).expanduser()
        self._client.save(path, force)
        return path

    def close(self) -> None:
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Client, name):
            raise AttributeError(f"a wrapped model has no {name!r}")
        call = getattr(self._client, name)
        if not (model := inspect.signature(call).parameters.get("model")):
            return call
        bound = functools.partial(call, model=self.info if model.annotation is Model else self._client.name)
        bound.__doc__ = call.__doc__
        return bound

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for name in dir(Client) if not name.startswith("_"))]
