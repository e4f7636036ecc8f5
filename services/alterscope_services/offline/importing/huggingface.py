"""A Hugging Face model, from a folder or by its name. No code that comes with it is run."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from torch import nn

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.offline.importing.probes import FEATURES, LinearProbe
from alterscope_services.offline.importing.state_dicts import USE_WRAP


def read_processor(source: str) -> Any:
    with _reading(f"the image processor of {source}", "give its preprocessing with --size, --mean and --std"):
        return transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)


def read_image_classifier(source: str) -> nn.Module:
    advice = "if it is a backbone, pass its head with --head"
    model, missing = _read(transformers.AutoModelForImageClassification, source, advice)
    if missing:  # the library has filled them with random numbers
        raise AlterscopeError(
            Reason.BAD_DATA, f"{source} has no weights for {', '.join(missing[:4])}; {advice}"
        )
    return model


def read_probe(source: str, head: nn.Linear, features: str | None) -> tuple[nn.Module, str]:
    """Also returns the name of the features that the head was given."""
    backbone, missing = _read(transformers.AutoModel, source, USE_WRAP)
    pooler = [name for name, _ in backbone.named_parameters() if name.startswith("pooler.")]
    if not features and head.in_features == 2 * getattr(backbone.config, "hidden_size", 0):
        features = "cls+mean"
    if not features and pooler and not missing:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"{source} has a pooling layer of its own, so its features could be either; pass --features cls "
            "for `last_hidden_state[:, 0]`, or --features pooled for `pooler_output`",
        )
    features = features or ("cls" if pooler else "pooled")
    if needed := [name for name in missing if name not in pooler or features == "pooled"]:
        raise AlterscopeError(Reason.BAD_DATA, f"{source} has no weights for {', '.join(needed[:4])}")
    return LinearProbe(backbone, head, FEATURES[features]), features


def _read(kind: Any, source: str, advice: str) -> tuple[Any, list[str]]:
    """The model, and the weights that its files lack."""
    with _reading(source, advice):
        model, loading = kind.from_pretrained(source, trust_remote_code=False, output_loading_info=True)
    return model.to(torch.float32), sorted(loading["missing_keys"])


@contextlib.contextmanager
def _reading(what: str, advice: str) -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # the hub's, the files' or the configuration's
        cause = " ".join(str(error).split())[:200]
        raise AlterscopeError(
            Reason.BAD_DATA, f"{what} can't be read as a Hugging Face model ({cause}); {advice}"
        ) from None
