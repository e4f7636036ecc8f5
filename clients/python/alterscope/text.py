"""Text files as users save them, and cells as a spreadsheet reads them."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path


def read_text(path: Path) -> str:
    from ftfy import guess_bytes

    return guess_bytes(path.read_bytes())[0].removeprefix("\ufeff")


def printable(text: str) -> str:
    """A file's name may hold anything. This escapes what a terminal would act on, or UTF-8 can't hold."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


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
