"""A user's timm or torchvision weights, read without running any code from the file."""

import pickle
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
import torchvision
from torch import Tensor, nn

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.classifier.network import create_model
from alterscope_services.core.bundles.manifest import ClassifierSpec

_NESTS = ("state_dict", "model_state_dict", "model")  # where Lightning and hand-written loops put the weights


def read_classifier(path: Path, spec: ClassifierSpec, classes: int) -> tuple[nn.Module, ClassifierSpec]:
    """Load the weights into timm's network of that name or else torchvision's, whichever they fit."""
    known = {
        "timm": timm.is_model(spec.arch),
        "torchvision": spec.arch in torchvision.models.list_models(torchvision.models),
    }
    if not any(known.values()):
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"--arch {spec.arch!r} is neither timm's nor torchvision's"
        )
    state, misfits = _read_state(path), []
    for library in filter(known.__getitem__, known):
        for one_logit in (False, True) if classes == 2 else (False,):
            candidate = spec.model_copy(update={"library": library, "one_logit": one_logit})
            with torch.device("meta"):
                wanted = create_model(candidate, classes).state_dict()
            given = _without_prefix(state, next(iter(wanted)))
            if problems := _compare(given, wanted):
                misfits.append(problems)
                continue
            model = create_model(candidate, classes)
            model.load_state_dict(given)
            return model, candidate
    problems = min(misfits, key=len)
    more = f"; and {len(problems) - 4} more" if len(problems) > 4 else ""
    raise AlterscopeError(
        Reason.BAD_DATA,
        f"{path} doesn't fit a {spec.arch} with {classes} classes: {'; '.join(problems[:4])}{more}",
    )


def _read_state(path: Path) -> dict[str, Tensor]:
    state: Any
    try:
        if path.suffix == ".safetensors":
            state = safetensors.torch.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise
    except pickle.UnpicklingError:
        raise AlterscopeError(
            Reason.BAD_DATA,
            f"{path} holds more than tensors, so reading it could run code; save `model.state_dict()`",
        ) from None
    except Exception as error:  # both readers raise many types on a damaged file
        raise AlterscopeError(Reason.BAD_DATA, f"{path} can't be read: {str(error)[:120]}") from None
    if isinstance(state, dict):
        state = next((state[key] for key in _NESTS if key in state), state)
    if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
        raise AlterscopeError(Reason.BAD_DATA, f"{path} holds no state dict")
    return state


def _without_prefix(state: dict[str, Tensor], first: str) -> dict[str, Tensor]:
    """Strip what wrappers such as Lightning, DataParallel and torch.compile put before each key."""
    prefixes = [key.removesuffix(first) for key in state if key == first or key.endswith(f".{first}")]
    stripped = {key.removeprefix(min(prefixes, key=len, default="")): value for key, value in state.items()}
    # Inception's auxiliary head runs only in training.
    return {key: value for key, value in stripped.items() if not key.startswith("AuxLogits.")}


def _compare(given: dict[str, Tensor], wanted: dict[str, Tensor]) -> list[str]:
    missing = [key for key in wanted if key not in given and not key.endswith("num_batches_tracked")]
    return [
        *(
            f"{key} is {list(given[key].shape)}, not {list(tensor.shape)}"
            for key, tensor in wanted.items()
            if key in given and given[key].shape != tensor.shape
        ),
        *(f"{key} is missing" for key in missing),
        *(f"{key} is unused" for key in given if key not in wanted),
    ]
