"""Giving an imported classifier the generator of another bundle."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.imaging.decode import decode
from alterscope_services.core.imaging.fit import fit
from alterscope_services.offline.importing.draft import Draft
from alterscope_services.orchestrator.embedded import embedded_model

VOTERS = 15  # of the examples, on their magnification
type Parts = tuple[dict[str, object], dict[str, bytes]]  # of a manifest, and their files


def attach_generator(
    source: Bundle, draft: Draft, mapping: Mapping[str, str], examples: Sequence[Path]
) -> Parts:
    """`mapping` pairs the draft's classes with the generator's, where their names don't.

    A generator of two magnifications keeps that of most `examples`.
    """
    side, shape = source.generator.size, draft.spec.preprocessing.shape
    if shape != (side, side):
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL,
            f"the generator draws {side} x {side} px, and the model takes {shape[0]} x {shape[1]}",
        )
    is_multiclass = draft.spec.task == "multiclass"
    if mapping and not is_multiclass:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"a {draft.spec.task} model takes no map of classes")
    # No label stands for a finding or a value; the search tries each.
    classes = draft.classes if is_multiclass else source.drawn_classes
    order = _order(classes, source.drawn_classes, mapping)
    kept = np.add(order, source.generator.labels if _are_close_ups(source, examples) else 0)

    generator, prior, directions = (source.arrays(part) for part in ("generator", "prior", "directions"))
    generator["mapping.embed.weight"] = generator["mapping.embed.weight"][:, kept]
    labels, time = np.split(prior["condition.0.weight"], [source.generator.conditions], axis=1)
    prior["condition.0.weight"] = np.concatenate([labels[:, kept], time], 1)
    prior |= {name: prior[name][kept] for name in ("palette_mean", "palette_spread")}
    directions = {str(new): directions[str(old)] for new, old in enumerate(order)}
    files = {
        f"{part}.safetensors": safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
        for part, arrays in {"generator": generator, "prior": prior, "directions": directions}.items()
    }
    files["encoder.safetensors"] = source.read("encoder.safetensors")
    drawn = {"labels": len(order), "classes": None if is_multiclass else classes, "close_ups": False}
    spec = source.generator.model_copy(update=drawn)
    return {"generator": spec, "encoder": source.encoder, "prior": source.prior}, files


def _are_close_ups(source: Bundle, examples: Sequence[Path]) -> bool:
    if not source.generator.close_ups:
        return False
    model, how = embedded_model(source), source.classifier.preprocessing
    votes = [model.is_close_up(fit(decode(path.read_bytes()), how).pixels) for path in examples[:VOTERS]]
    return sum(votes) > len(votes) / 2


def _order(classes: list[str], drawn: list[str], mapping: Mapping[str, str]) -> list[int]:
    """The generator's label for each class. Equal names pair up, and so do the last two that are left."""
    spellings = {name.casefold(): name for name in drawn}
    pairs = {name: spellings[name.casefold()] for name in classes if name.casefold() in spellings} | {
        **mapping
    }
    unpaired = [name for name in classes if name not in pairs]
    unused = [name for name in drawn if name not in pairs.values()]
    if len(unpaired) == len(unused) == 1:
        pairs[unpaired[0]] = unused[0]
    if set(pairs) != set(classes) or len(set(pairs.values()) & set(drawn)) != len(classes):
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"--map must pair each of {', '.join(classes)} with another of {', '.join(drawn)}, "
            "as in --map mine=theirs,... or mapping={'mine': 'theirs'}",
        )
    return [drawn.index(pairs[name]) for name in classes]
