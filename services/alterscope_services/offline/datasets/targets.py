"""Tables in which an image has several findings, or values, in place of one label."""

import functools
import math
import re
from collections.abc import Sequence
from pathlib import Path

from alterscope.errors import AlterscopeError, Reason
from alterscope.tables import read_table
from alterscope_services.core.bundles.manifest import Task
from alterscope_services.offline.datasets.sources import Entry, table_entry, without_repeats

ANSWERS = dict.fromkeys(("1", "1.0", "yes", "true"), 1.0) | dict.fromkeys(("0", "0.0", "no", "false"), 0.0)
NO_FINDING = ("", "none", "no finding")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")  # 1,250 may be over a thousand, or one and a quarter
DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+")  # in a table that has these, so may 1.250


def list_targets(table: Path, task: Task, classes: Sequence[str] | None) -> tuple[list[str], list[Entry]]:
    """The outputs' names, and the entries. Each output has a column, or else `label` holds them."""
    if not table.is_file():
        raise AlterscopeError(Reason.BAD_DATA, f"--task {task} needs a CSV file, and {table} is none")
    rows = read_table(table, "file")
    columns = set(rows[0]) if rows else set()
    commas = any(DECIMAL_COMMA.fullmatch(cell) for row in rows for cell in row.values())
    number = functools.partial(_number, commas=commas)
    if classes and {name.casefold() for name in classes} <= columns:
        read = _answer if task == "multilabel" else number
        targets = [tuple(read(table, row, name.casefold()) for name in classes) for row in rows]
    elif "label" in columns and task == "multilabel":
        classes, targets = _findings(rows, classes)
    elif "label" in columns and len(classes := classes or ["value"]) == 1:
        targets = [(number(table, row, "label"),) for row in rows]
    else:
        raise AlterscopeError(
            Reason.BAD_DATA,
            f"{table} needs a column `label`, or one for each name in --classes; it has {sorted(columns)}",
        )
    entries = [
        table_entry(table, row, task)._replace(targets=t) for row, t in zip(rows, targets, strict=True)
    ]
    if not classes:
        raise AlterscopeError(Reason.BAD_DATA, f"no image in {table} has a finding")
    for output, name in enumerate(classes):
        if len({entry.targets[output] for entry in entries if entry.split == "train"}) < 2:
            raise AlterscopeError(Reason.BAD_DATA, f"{table}: all training images are alike in {name!r}")
    return list(classes), without_repeats(table, entries)


def _findings(
    rows: list[dict[str, str]], classes: Sequence[str] | None
) -> tuple[Sequence[str], list[tuple[float, ...]]]:
    """From labels such as `effusion|mass`."""
    lists = [[name.strip() for name in re.split("[|;]", row["label"])] for row in rows]
    spellings = {name.casefold(): name for names in reversed(lists) for name in names}
    classes = classes or [name for key, name in sorted(spellings.items()) if key not in NO_FINDING]
    present = [{name.casefold() for name in names} for names in lists]
    return classes, [tuple(float(name.casefold() in names) for name in classes) for names in present]


def _answer(table: Path, row: dict[str, str], column: str) -> float:
    if row[column].casefold() not in ANSWERS:
        raise _unreadable(table, row, column, "0 or 1")
    return ANSWERS[row[column].casefold()]


def _number(table: Path, row: dict[str, str], column: str, commas: bool) -> float:
    if commas and THOUSANDS.fullmatch(row[column]):
        raise _unreadable(table, row, column, "written otherwise, as its separator could mean two things")
    try:
        value = float(row[column].replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise _unreadable(table, row, column, "a number")
    return value


def _unreadable(table: Path, row: dict[str, str], column: str, wanted: str) -> AlterscopeError:
    return AlterscopeError(
        Reason.BAD_DATA, f"{table}: {column} is {row[column]!r} for {row['file']}; it must be {wanted}"
    )
