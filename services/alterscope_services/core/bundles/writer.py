"""Writing a bundle, whole or not at all."""

import dataclasses
import hashlib
import shutil
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import (
    AUDIT,
    CARD,
    FORMAT_VERSION,
    MANIFEST,
    PROGRAM,
    ROC,
    Manifest,
)


def check_destination(folder: Path, force: bool) -> None:
    """Fail now, before any long work, if a bundle could not be written to `folder`."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not (folder / MANIFEST).is_file():
        raise AlterscopeError(
            Reason.ALREADY_EXISTS, f"{folder} exists and is no bundle; choose another place"
        )
    if not force:
        raise AlterscopeError(
            Reason.ALREADY_EXISTS, f"the bundle {folder} exists; pass --force, or force=True, to replace it"
        )
    own = [
        path
        for path in folder.iterdir()
        if path.name in (MANIFEST, CARD, ROC, AUDIT, PROGRAM) or path.suffix in (".safetensors", ".onnx")
    ]
    if others := sorted(path.name for path in folder.iterdir() if path not in own and path.name[0] != "."):
        raise AlterscopeError(
            Reason.ALREADY_EXISTS,
            f"replacing {folder} would delete {', '.join(others)}; move them away first",
        )


def inherit_card(earlier: Bundle, fresh: Bundle) -> str:
    """The earlier bundle's card, whose picture is copied into the fresh one."""
    if (earlier.folder / ROC).is_file():
        shutil.copy(earlier.folder / ROC, fresh.folder)
    return earlier.card


def write_bundle(
    folder: Path, manifest: Manifest, files: Mapping[str, bytes], card: Callable[[Bundle], str], force: bool
) -> Bundle:
    """Write the files and their manifest. `card` gets the stored bundle, so it measures what is shipped."""
    check_destination(folder, force)
    folder = folder.resolve()
    staging = folder.with_name(f".{folder.name}.{uuid.uuid4().hex}")
    fresh, replaced = staging / folder.name, folder.with_name(f"{staging.name}.replaced")
    fresh.mkdir(parents=True)
    try:
        for name, content in files.items():
            (fresh / name).write_bytes(content)
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in sorted(files.items())}
        manifest = manifest.model_copy(update={"format_version": FORMAT_VERSION, "files": hashes})
        text = manifest.model_dump_json(indent=2, exclude_none=True)
        (fresh / MANIFEST).write_text(text + "\n", encoding="utf-8")
        bundle = Bundle.open(fresh)
        (fresh / CARD).write_text(card(bundle), encoding="utf-8")
        check_destination(folder, force)
        if folder.exists():
            folder.rename(replaced)
        fresh.rename(folder)
    finally:
        shutil.rmtree(staging)
    shutil.rmtree(replaced, ignore_errors=True)
    return dataclasses.replace(bundle, folder=folder)
