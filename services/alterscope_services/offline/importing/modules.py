"""A module in memory and its transform, as a draft that gives their own outputs."""

import contextlib
import copy
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.classifier.network import Normalise
from alterscope_services.classifier.program import Program
from alterscope_services.classifier.recording import module_names, record, tensors_in
from alterscope_services.core.bundles.manifest import ClassifierSpec, Preprocessing, Task
from alterscope_services.core.imaging.arrays import to_planes
from alterscope_services.core.imaging.fit import fit
from alterscope_services.offline.importing.draft import Draft
from alterscope_services.offline.importing.programs import difference, draft_program
from alterscope_services.offline.importing.tasks import Ending, are_distributions
from alterscope_services.offline.importing.transforms import Shape, preparer, read_transform, sample_images

TOLERANCE = 0.001
# Our pixels are whole levels of 255, and those of a transform that resizes floats are not.
ROUNDED_TOLERANCE = 0.01

_PROBLEM_TYPES: dict[object, Task] = {  # as a Hugging Face configuration names the tasks
    "single_label_classification": "multiclass",
    "multi_label_classification": "multilabel",
    "regression": "regression",
}


@dataclass(frozen=True)
class Described:
    """What a module's owner says of it."""

    classes: Sequence[str] | None = None
    task: Task | None = None
    output: str | int | None = None  # the key, field or position of the logits in what it returns
    shape: Shape | None = None  # of its images


class _Caller:
    """Calls a module on its own device, and finds the logits in what it returns."""

    def __init__(self, module: nn.Module, described: Described) -> None:
        self._module, self._described = module, described
        self._key = None if described.output is None else str(described.output)
        self.device = next(module.parameters(), torch.empty(0)).device

    def __call__(self, images: Tensor) -> Tensor:
        found = dict(tensors_in(self._module(images)))
        if self._key is None:
            self._key = _choose_output(found, self._described.classes)
        if self._key not in found:
            raise AlterscopeError(
                Reason.INVALID_ARGUMENT, f"output is {self._key!r}; the module returns {_list(found)}"
            )
        return found[self._key].reshape(len(images), -1)

    def one(self, image: Tensor) -> np.ndarray:
        return self(image[None].to(self.device, copy=True)).cpu().numpy()


def draft_module(
    module: nn.Module, transform: Any, described: Described, examples: Sequence[Image.Image] = ()
) -> Draft:
    """`transform` may also be the preprocessing itself. The outputs are compared on the `examples` too."""
    module = _unwrapped(module)
    described = _with_defaults(described, module, examples)
    call = _Caller(module, described)
    with _for_inference(module, call.device):
        how, images, tensors, first = _try_modes(call, transform, described.shape, examples)
        theirs = np.concatenate([first, *map(call.one, tensors[1:])])
        program = record(call, module_names(module), torch.stack(tensors).to(call.device))
    spec = ClassifierSpec(arch=re.sub(r"\W", "_", type(module).__name__), preprocessing=how)
    draft, ending = draft_program(program, theirs, spec, described.classes, described.task)

    ours = np.concatenate([draft.forward(to_planes(fit(image, how).pixels[None]))[0] for image in images])
    gap = difference(_their_answers(theirs, ending, draft), draft.answers(ours))
    # A sure model's probabilities agree even where its logits don't, and the maps explain the logits.
    if max(gap, difference(theirs, ours)) > TOLERANCE:
        _explain_gap(gap, program, tensors, theirs, how)
    note = f"On {len(images)} images its outputs differ from its owner's by at most {gap:.5f}."
    return replace(draft, notes=[note])


def _try_modes(
    call: _Caller, transform: Any, shape: Shape | None, examples: Sequence[Image.Image]
) -> tuple[Preprocessing, list[Image.Image], list[Tensor], np.ndarray]:
    """The preprocessing, images to compare on, their tensors, and the first one's outputs.

    A transform for radiographs may count on being given grey images, so those are tried second.
    """
    failures = []
    for mode in ("RGB", "L"):
        stage = "the transform fails on a PIL image"
        try:
            is_given = isinstance(transform, Preprocessing)
            how = transform if is_given else read_transform(transform, mode, shape)
            prepare = _own_preparer(how) if is_given else preparer(transform, mode)
            images = [*sample_images(how)[:2], *examples]
            tensors = [prepare(image) for image in images]
            stage = f"the module fails on the transform's result, {[1, *tensors[0].shape]}"
            return how, images, tensors, call.one(tensors[0])
        except AlterscopeError:
            raise
        except Exception as error:  # whatever the user's own code raises
            failures.append((stage, error))
    stage, cause = failures[0]
    raise AlterscopeError(Reason.INVALID_ARGUMENT, f"{stage}: {str(cause)[:300]}") from cause


def _own_preparer(how: Preprocessing) -> Any:
    return lambda image: Normalise(how)(torch.from_numpy(to_planes(fit(image, how).pixels[None])))[0]


def _explain_gap(
    gap: float, program: Program, tensors: list[Tensor], theirs: np.ndarray, how: Preprocessing
) -> None:
    """Name the step at which the results part, unless that is only the rounding of pixels."""
    if (apart := difference(theirs, program(torch.stack(tensors)).numpy())) > TOLERANCE:
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL,
            f"the module's recording differs from it by {apart:.3g} on the same tensors; it must compute "
            "in PyTorch alone, with no NumPy, and keep nothing from one call to the next",
        )
    if gap > ROUNDED_TOLERANCE:
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL,
            f"the transform's resizing differs from ours ({how.interpolation}, on 8-bit pixels) enough to "
            f"move the outputs by {gap:.3g}; put Resize before ToTensor",
        )


def _their_answers(outputs: np.ndarray, ending: Ending | None, draft: Draft) -> np.ndarray:
    if ending == "sigmoid":
        return np.hstack([1 - outputs, outputs]) if draft.spec.one_logit else outputs
    return outputs if ending and are_distributions(outputs) else draft.answers(outputs)


def _choose_output(found: dict[str, Tensor], classes: Sequence[str] | None) -> str:
    """From the result for one image. Beside the logits there may be features, maps or probabilities."""
    rows = {key: t for key, t in found.items() if t.is_floating_point() and t.squeeze().dim() <= 1}
    counts = {len(classes), 1 if len(classes) == 2 else 0} if classes else set()
    preferences = (
        lambda key: key.rpartition(".")[2] in ("logits", "logit"),
        lambda key: rows[key].numel() in counts,
        lambda key: not are_distributions(rows[key].reshape(1, -1).cpu().numpy()),
    )
    keys = list(rows)
    for is_preferred in preferences:
        keys = list(filter(is_preferred, keys)) or keys
    if len(keys) != 1 or keys == ["pooler_output"]:
        advice = "pass output= to name the logits" if len(keys) > 1 else "it needs a head that gives scores"
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"the module returns {_list(found)}; {advice}")
    return keys[0]


def _list(found: dict[str, Tensor]) -> str:
    return ", ".join(f"{key} {list(tensor.shape)}".strip() for key, tensor in found.items()) or "no tensor"


def _with_defaults(described: Described, module: nn.Module, examples: Sequence[Image.Image]) -> Described:
    """Fill in what a Hugging Face configuration or the examples tell."""
    config = getattr(module, "config", None)
    labels = getattr(config, "id2label", None)
    if described.classes is None and isinstance(labels, dict):
        names = [str(labels[key]) for key in sorted(labels, key=int)]
        repeats = Counter(names)  # ImageNet has two cranes
        described = replace(
            described, classes=[f"{n} {i}" if repeats[n] > 1 else n for i, n in enumerate(names)]
        )
    return replace(
        described,
        task=described.task or _PROBLEM_TYPES.get(getattr(config, "problem_type", None)),
        shape=described.shape or (examples[0].size[::-1] if examples else None),
    )


def _unwrapped(module: nn.Module) -> nn.Module:
    """Without what only spreads or compiles it. A module of another precision is copied into single."""
    if not isinstance(module, nn.Module):
        advice = (
            "load the weights into their network first, or give their file to"
            if isinstance(module, Mapping | str | os.PathLike)
            else "it comes before the transform. Export any other model as ONNX, for"
        )
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"module must be a torch.nn.Module, not {type(module).__name__}; {advice} "
            "`alterscope import classifier`",
        )
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    if compiled := module._modules.get("_orig_mod"):
        return _unwrapped(compiled)
    if any(p.is_floating_point() and p.dtype != torch.float32 for p in module.parameters()):
        return copy.deepcopy(module).float()
    return module


@contextlib.contextmanager
def _for_inference(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Eval mode and full precision for a while. Each submodule then gets its own mode back."""
    modes = {child: child.training for child in module.modules()}
    exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    try:
        module.eval()
        with (
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            exact if device.type == "cuda" else contextlib.nullcontext(),
        ):
            yield
    finally:
        module.train(modes[module])  # which may do more, as when an adapter is unmerged
        for child, was_training in modes.items():
            child.training = was_training
