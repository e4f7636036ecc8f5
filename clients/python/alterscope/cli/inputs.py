"""Which images a command's arguments name, and where their results go."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from alterscope.client import METHODS
from alterscope.errors import AlterscopeError, Reason
from alterscope.files import IMAGE_SUFFIXES, find_images
from alterscope.results import read_record
from alterscope.slides import find_slides, is_slide

ANALYSES = ("classify", "counterfactual", *METHODS)  # a result's folder ends in one
MAX_NAME_BYTES = 255  # on the usual file systems
SHORTENED_BYTES = 200  # leaves room for a hash and two suffixes


class Inputs(dict[Path, Path]):
    """Each image, and its path below the folder that holds them all."""

    is_collection = False  # a folder, or several files


def list_inputs(arguments: Sequence[Path], output: Path | None) -> Inputs:
    folders = [given for given in arguments if _is_folder_of_images(given)]
    paths = [
        path for given in arguments for path in (_images_in(given, output) if given in folders else [given])
    ]
    root = os.path.commonpath(
        [normal(given) if given in folders else normal(given).parent for given in arguments]
    )
    unique = {normal(path): path for path in paths}
    inputs = Inputs({path: absolute.relative_to(root) for absolute, path in unique.items()})
    inputs.is_collection = bool(folders) or len(inputs) > 1
    return inputs


def result_folder(output: Path, relative: Path, analysis: str) -> Path:
    name = os.fsencode(relative.name)
    if len(name) + len(f".{analysis}") > MAX_NAME_BYTES:
        start = name[:SHORTENED_BYTES].decode(errors="ignore")
        suffix = relative.suffix if relative.suffix.lower() in IMAGE_SUFFIXES else ""
        relative = relative.with_name(f"{start}-{hashlib.sha256(name).hexdigest()[:16]}{suffix}")
    return output / f"{relative}.{analysis}"


def normal(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _is_folder_of_images(path: Path) -> bool:
    """A DICOM slide's folder is one image."""
    return os.path.isdir(path) and not (is_slide(path) and len(find_slides(path)) == 1)  # noqa: PTH112  never raises


def _images_in(folder: Path, output: Path | None) -> list[Path]:
    """The images under a folder, but for those of results that were saved below it."""
    images = find_images(folder)
    results = {parent for parent in {path.parent for path in images} - {folder} if _is_result(parent, output)}
    if not (images := [path for path in images if results.isdisjoint(path.parents)]):
        raise AlterscopeError(Reason.UNREADABLE_IMAGE, f"there is no image in {folder}")
    return images


def _is_result(folder: Path, output: Path | None) -> bool:
    """One that a kill cut short has no record, and is known by its name: an image's, then an analysis."""
    if read_record(folder):
        return True
    if folder.suffix.removeprefix(".") not in ANALYSES:
        return False
    image = folder.with_suffix("")
    is_in_output = output is not None and output.resolve() in folder.resolve().parents
    is_uid = re.fullmatch(r"\d+(\.\d+)+", image.name)
    return bool(is_in_output or is_uid or image.suffix.lower() in IMAGE_SUFFIXES or image.is_file())
