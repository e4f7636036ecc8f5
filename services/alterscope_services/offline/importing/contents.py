"""Everything that goes into the bundle of an imported classifier, and its card."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import Manifest
from alterscope_services.core.estimates import Estimate
from alterscope_services.offline.importing.attachment import attach_generator
from alterscope_services.offline.importing.draft import Draft
from alterscope_services.offline.packaging.classifier import (
    BACKGROUND_MEMBERS,
    bare_manifest,
    package_classifier,
)

MAX_EXAMPLES = 300


@dataclass(frozen=True)
class Contents:
    manifest: Manifest
    files: dict[str, bytes]


def choose_examples(paths: Sequence[Path], option: str) -> list[Path]:
    """Those to learn from, in a fixed but shuffled order. `option` names them in an error."""
    from alterscope_services.offline.datasets.dataset import Example, at_most, check_readable

    if len(paths) < BACKGROUND_MEMBERS:
        raise AlterscopeError(
            Reason.BAD_DATA, f"{option} needs {BACKGROUND_MEMBERS} or more images, and has {len(paths)}"
        )
    examples = at_most(MAX_EXAMPLES, [Example(path, 0, "") for path in paths])
    check_readable(examples)
    return [example.path for example in examples]


def gather(
    draft: Draft, examples: Sequence[Path], generator: Bundle | None, mapping: Mapping[str, str]
) -> Contents:
    """With no `examples`, the bundle has no domain, background or audit."""
    parts, attached = attach_generator(generator, draft, mapping, examples) if generator else ({}, {})
    manifest, learnt = _learn(draft, examples) if examples else (bare_manifest(draft.spec, draft.classes), {})
    return Contents(Manifest.model_validate(dict(manifest) | parts), attached | draft.files | learnt)


def write_card(
    bundle: Bundle,
    command: str,
    about: str,
    examples: int,
    notes: Sequence[str],
    generator: Bundle | None,
    flips: Mapping[str, Estimate],
) -> str:
    from alterscope_services.offline.packaging.card import CARDS

    return CARDS.get_template("imported.md").render(
        bundle=bundle,
        command=command,
        about=about,
        examples=examples,
        notes=notes,
        generator=generator,
        flips=flips,
    )


def _learn(draft: Draft, paths: Sequence[Path]) -> tuple[Manifest, dict[str, bytes]]:
    from alterscope_services.offline.datasets.dataset import Example

    examples = [Example(path, 0, str(path)) for path in paths]
    held_out = len(examples) // 4 if len(examples) >= 2 * BACKGROUND_MEMBERS else 1
    train = examples[held_out:] if len(examples) > BACKGROUND_MEMBERS else examples
    return package_classifier(
        draft.forward, draft.spec, draft.classes, train, examples[:held_out], "photograph"
    )
