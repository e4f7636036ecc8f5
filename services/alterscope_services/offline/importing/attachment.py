"""Giving an imported classifier the generator of another bundle."""

from collections.abc import Mapping

import numpy as np
import safetensors.numpy

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.offline.importing.draft import Draft

Parts = tuple[dict[str, object], dict[str, bytes]]  # of a manifest, and their files


def attach_generator(source: Bundle, draft: Draft, mapping: Mapping[str, str]) -> Parts:
    """`mapping` pairs the draft's classes with the generator's, where their names don't."""
    side, shape = source.generator.size, draft.spec.preprocessing.shape
    if shape != (side, side):
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL,
            f"the generator draws {side} x {side} px, and the model takes {shape[0]} x {shape[1]}",
        )
    parts: dict[str, object] = {"encoder": source.encoder, "prior": source.prior}
    files = {f"{name}.safetensors": source.read(f"{name}.safetensors") for name in ("generator", *parts)}
    if draft.spec.task != "multiclass":  # no label stands for a finding or a value; the search tries each
        if mapping:
            raise AlterscopeError(
                Reason.INVALID_ARGUMENT, f"a {draft.spec.task} model takes no map of classes"
            )
        files["directions.safetensors"] = source.read("directions.safetensors")
        return parts | {
            "generator": source.generator.model_copy(update={"classes": source.drawn_classes})
        }, files

    order = _order(draft.classes, source.drawn_classes, mapping)
    generator, prior, directions = (source.arrays(part) for part in ("generator", "prior", "directions"))
    generator["mapping.embed.weight"] = generator["mapping.embed.weight"][:, order]
    labels, time = np.split(prior["condition.0.weight"], [source.generator.labels], axis=1)
    prior["condition.0.weight"] = np.concatenate([labels[:, order], time], 1)
    prior |= {name: prior[name][order] for name in ("palette_mean", "palette_spread")}
    directions = {str(new): directions[str(old)] for new, old in enumerate(order)}
    files |= {
        f"{part}.safetensors": safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
        for part, arrays in {"generator": generator, "prior": prior, "directions": directions}.items()
    }
    return parts | {
        "generator": source.generator.model_copy(update={"labels": len(order), "classes": None})
    }, files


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
