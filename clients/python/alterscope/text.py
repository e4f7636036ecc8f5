"""Text files as users save them, and cells as a spreadsheet reads them."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from ftfy import guess_bytes


def read_text(path: Path) -> str:
    return guess_bytes(path.read_bytes())[0].removeprefix("\ufeff")


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    """A table in which a spreadsheet runs no text as a formula."""
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(c) if isinstance(c, str) else c for c in row] for row in rows)
    return text.getvalue()


def _as_text(cell: str) -> str:
    return (
        f"'{cell}"
        if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
        else cell
    )
