"""Writing for a spreadsheet."""


def as_text(cell: str) -> str:
    """A cell that a spreadsheet won't run as a formula."""
    return (
        f"'{cell}"
        if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
        else cell
    )
