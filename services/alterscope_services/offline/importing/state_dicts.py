"""The tensors of a user's checkpoint, read without running any code from the file."""

import pickle
import re
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.offline.importing.torch_files import read_torch_file

USE_WRAP = "load the model in Python and pass it to `alterscope.wrap`, which takes any module"

# Where trainers put the weights. As in timm, averaged ones come first.
_AVERAGED = ("state_dict_ema", "model_ema", "ema_state_dict", "model_ema_state_dict", "ema")
_NESTS = (*_AVERAGED, "state_dict", "model_state_dict", "model", "net")
_AVERAGED_PREFIX = re.compile(r"(^|[._])ema[._]")
# What a trainer keeps beside the network, and which no prediction depends on.
_TRAINING_ONLY = re.compile(r"criteri|loss|metric|(class|pos)_weight|n_averaged", re.IGNORECASE)
_AUXILIARY = ("AuxLogits.", "aux1.", "aux2.")  # Inception's and GoogLeNet's heads, which only training runs

type State = dict[str, Tensor]


class _Ignored:
    """Stands in for a NumPy value."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _IgnoredMapping:
    """Stands in for any other object, such as a run's settings. PyTorch fills only its own dictionaries."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def read_state(path: Path) -> tuple[State, list[str]]:
    """The state dict, and a note on which it is if the file holds several."""
    content, notes = _load(path), []
    nests = [key for key in _NESTS if _is_state(content.get(key))] if isinstance(content, dict) else []
    if nests and nests[0] in _AVERAGED:
        notes.append(f"The averaged weights, `{nests[0]}`, were taken from the checkpoint.")
    state = content[nests[0]] if nests else content
    if not _is_state(state):
        raise AlterscopeError(
            Reason.BAD_DATA, f"{path} holds no state dict; save `model.state_dict()`, or {USE_WRAP}"
        )
    return {key: value for key, value in state.items() if isinstance(value, Tensor)}, notes


def fit_state(state: State, wanted: State) -> tuple[State, list[str], list[str]]:
    """The state under the network's own keys, how it fails to fit, and notes.

    Wrappers such as Lightning, DataParallel and torch.compile put a prefix before each key.
    """
    first = next(iter(wanted))
    prefixes = [key.removesuffix(first) for key in state if key == first or key.endswith(f".{first}")]
    prefix = min(prefixes, key=len, default="")
    plain = [other for other in prefixes if not _AVERAGED_PREFIX.search(other)]
    averaged = [other for other in prefixes if other not in plain]
    notes = []
    if averaged and plain:
        prefix, unaveraged = min(averaged, key=len), min(plain, key=len)
        state = {key: value for key, value in state.items() if key.removeprefix(unaveraged) not in wanted}
        notes.append(f"The averaged weights, `{prefix}*`, were taken from the checkpoint.")
    given = {key.removeprefix(prefix): value for key, value in state.items()}
    given = {
        key: value
        for key, value in given.items()
        if key in wanted or not (key.startswith(_AUXILIARY) or _TRAINING_ONLY.search(key))
    }
    optional = {key for key in wanted if key.startswith(_AUXILIARY) or key.endswith("num_batches_tracked")}
    given |= {key: torch.zeros_like(wanted[key], device="cpu") for key in optional - set(given)}
    problems = [
        *(
            f"{key} is {list(given[key].shape)}, not {list(tensor.shape)}"
            for key, tensor in wanted.items()
            if key in given and given[key].shape != tensor.shape
        ),
        *(f"{key} is missing" for key in wanted if key not in given),
        *(f"{key} is unused" for key in given if key not in wanted),
    ]
    return given, problems, notes


def _is_state(content: Any) -> bool:
    return isinstance(content, dict) and any(isinstance(value, Tensor) for value in content.values())


def _load(path: Path) -> Any:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        stand_ins: list[Any] = [(_Ignored if n.startswith("numpy") else _IgnoredMapping, n) for n in names]
        # PyTorch keeps one name for each class, so each name gets a class of its own.
        with torch.serialization.safe_globals([(type(n, (kind,), {}), n) for kind, n in stand_ins]):
            return read_torch_file(path)
    except FileNotFoundError:
        raise
    except pickle.UnpicklingError:
        raise AlterscopeError(
            Reason.BAD_DATA,
            f"{path} holds more than tensors, so reading it could run code; "
            f"save `model.state_dict()`, or {USE_WRAP}",
        ) from None
    except Exception as error:  # both readers raise many types on a damaged file
        raise AlterscopeError(Reason.BAD_DATA, f"{path} can't be read: {str(error)[:120]}") from None
