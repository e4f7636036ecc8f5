"""A user's weights in the timm or torchvision network that they fit."""

import difflib
import itertools
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
import torchvision
from torch import nn

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.classifier.network import create_network
from alterscope_services.core.bundles.manifest import ClassifierSpec
from alterscope_services.offline.importing.state_dicts import USE_WRAP, fit_state, read_state

LISTED_PROBLEMS = 4


class Loaded(NamedTuple):
    model: nn.Module
    spec: ClassifierSpec  # with the library and the channels that fit
    notes: list[str]


def read_classifier(
    path: Path, spec: ClassifierSpec, classes: int, arguments: Mapping[str, Any] = {}
) -> Loaded:
    """`arguments` go to the constructor. With no classes, the network is timm's without its head."""
    in_torchvision = torchvision.models.list_models(torchvision.models) if classes else []
    known = {"timm": timm.is_model(spec.arch), "torchvision": spec.arch in in_torchvision}
    if not any(known.values()):
        libraries = "neither timm's nor torchvision's" if classes else "not timm's"
        near = difflib.get_close_matches(spec.arch.lower(), {*timm.list_models(), *in_torchvision})
        hint = f"the nearest names are {', '.join(near)}. For any other network, " if near else ""
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"--arch {spec.arch!r} is {libraries}; {hint}{USE_WRAP}"
        )
    (state, notes), misfits, failures = read_state(path), [], []
    counts = (2, 1) if classes == 2 else (classes,)
    for library, channels, outputs in itertools.product(filter(known.__getitem__, known), (3, 1), counts):
        how = spec.preprocessing.model_copy(update={"channels": channels})
        candidate = spec.model_copy(update={"library": library, "preprocessing": how})
        try:
            with torch.device("meta"), warnings.catch_warnings(action="ignore"):
                wanted = create_network(candidate, outputs, **arguments).state_dict()
        except Exception as error:  # the constructor's, for an argument or a size that it doesn't take
            failures.append(error)
            continue
        given, problems, more_notes = fit_state(state, wanted)
        if not problems:
            with warnings.catch_warnings(action="ignore"):
                model = create_network(candidate, outputs, **arguments)
            model.load_state_dict(given)
            return Loaded(model.eval().requires_grad_(False), candidate, notes + more_notes)
        misfits.append(problems)
    if not misfits:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"{spec.arch} can't be built: {str(failures[0])[:200]}"
        )
    problems = min(misfits, key=len)
    more = f"; and {len(problems) - LISTED_PROBLEMS} more" if len(problems) > LISTED_PROBLEMS else ""
    raise AlterscopeError(
        Reason.BAD_DATA,
        f"{path} doesn't fit a {spec.arch} with {classes} classes: {'; '.join(problems[:LISTED_PROBLEMS])}"
        f"{more}. Check --arch and --classes, give the constructor's arguments with --arg, or {USE_WRAP}",
    )
