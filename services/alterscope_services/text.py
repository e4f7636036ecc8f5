"""Text files as users save them, and cells as a spreadsheet reads them."""

from pathlib import Path

from ftfy import guess_bytes


def read_text(path: Path) -> str:
    return guess_bytes(path.read_bytes())[0].removeprefix("\ufeff")


def as_text(cell: str) -> str:
    """A cell that a spreadsheet won't run as a formula."""
    return (
        f"'{cell}"
        if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
        else cell
    )
