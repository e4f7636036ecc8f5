"""Comparing an imported classifier's probabilities or values with those that its owner gets."""

import math
import re
from pathlib import Path

import numpy as np

from alterscope.errors import AlterscopeError, Reason
from alterscope.tables import named_file, read_table
from alterscope_services.core.bundles.manifest import Task
from alterscope_services.core.imaging.arrays import to_planes
from alterscope_services.offline.datasets.dataset import Example, check_readable
from alterscope_services.offline.importing.draft import Draft
from alterscope_services.offline.importing.programs import difference

TOLERANCE = 0.01


def read_expected(path: Path, classes: list[str], task: Task = "multiclass") -> dict[Path, dict[str, float]]:
    """Each file's outputs, from a `file` column and a column for one or more of the classes."""
    rows = read_table(path, "file")
    present = [name for name in classes if rows and name.casefold() in rows[0]]
    if not present:
        raise AlterscopeError(
            Reason.BAD_DATA, f"{path} needs rows, and a column for any of {', '.join(classes)}"
        )
    expected = {
        named_file(path, row["file"]): {name: _number(path, row, name, task) for name in present}
        for row in rows
    }
    check_readable([Example(file, 0, "") for file in expected])
    return expected


def check_outputs(draft: Draft, expected: dict[Path, dict[str, float]]) -> str:
    """A sentence on the largest difference; one above the tolerance is an error."""
    largest = 0.0
    for file, theirs in expected.items():
        planes = to_planes(Example(file, 0, "").pixels(draft.spec.preprocessing)[None])
        ours = dict(zip(draft.classes, draft.answers(draft.forward(planes)[0])[0], strict=True))
        for name, wanted in theirs.items():
            largest = max(largest, difference(np.array(wanted), ours[name]))
            if largest > TOLERANCE:
                raise AlterscopeError(
                    Reason.BAD_DATA,
                    f"the check failed: {name} of {file} is {ours[name]:.4f} here, and {wanted:.4f} in the "
                    "table; compare the classes' order, --task, --size, --crop, --interpolation, "
                    "--mean and --std",
                )
    return f"On {len(expected)} images its outputs differ from its owner's by at most {largest:.5f}."


def _number(path: Path, row: dict[str, str], name: str, task: Task) -> float:
    cell, is_value = row[name.casefold()], task == "regression"
    try:
        number = float(cell.replace(",", ".").removesuffix("%")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        number = math.nan
    # No probability reaches a thousand, so its comma can only be a decimal one. A value's may be either.
    if is_value and re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell):
        raise AlterscopeError(
            Reason.BAD_DATA,
            f"{path}: the comma in {cell!r} may mark decimals or thousands; use a point or none",
        )
    if not (math.isfinite(number) if is_value else 0 <= number <= 1):
        kind = "number" if is_value else "probability"
        raise AlterscopeError(Reason.BAD_DATA, f"{path}: {name} of {row['file']!r} is {cell!r}, not a {kind}")
    return number
