"""Comparing an imported classifier's probabilities with those that its owner gets."""

from pathlib import Path

from alterscope.errors import AlterscopeError, Reason
from alterscope.tables import named_file, read_table
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.offline.datasets.dataset import Example, check_readable
from alterscope_services.orchestrator.embedded import embedded_model

TOLERANCE = 0.01


def read_expected(path: Path, classes: list[str]) -> dict[Path, dict[str, float]]:
    """Each file's probabilities, from a `file` column and a column for one or more of the classes."""
    rows = read_table(path, "file")
    present = [name for name in classes if rows and name.casefold() in rows[0]]
    if not present:
        raise AlterscopeError(
            Reason.BAD_DATA, f"{path} needs rows, and a column for any of {', '.join(classes)}"
        )
    expected = {
        named_file(path, row["file"]): {name: _probability(path, row, name) for name in present}
        for row in rows
    }
    check_readable([Example(file, 0, "") for file in expected])
    return expected


def check_probabilities(bundle: Bundle, expected: dict[Path, dict[str, float]]) -> float:
    """The largest difference; one above the tolerance is an error."""
    model, largest = embedded_model(bundle), 0.0
    for file, theirs in expected.items():
        ours = bundle.head.probabilities(
            model.logits(Example(file, 0, "").pixels(bundle.classifier.preprocessing)[None])
        )[0]
        for name, probability in theirs.items():
            own = ours[bundle.class_index(name)]
            largest = max(largest, abs(own - probability))
            if largest > TOLERANCE:
                raise AlterscopeError(
                    Reason.BAD_DATA,
                    f"the check failed: {file} is {name} with probability {own:.4f} here, and "
                    f"{probability:.4f} in the table; compare the classes' order, --size, --crop, "
                    "--interpolation, --mean and --std",
                )
    return largest


def _probability(path: Path, row: dict[str, str], name: str) -> float:
    cell = row[name.casefold()]
    try:
        # No probability reaches a thousand, so a comma can only be a decimal one.
        value = float(cell.replace(",", ".").removesuffix("%")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        value = -1
    if not 0 <= value <= 1:
        raise AlterscopeError(
            Reason.BAD_DATA, f"{path}: {name} of {row['file']!r} is {cell!r}, not a probability"
        )
    return value
