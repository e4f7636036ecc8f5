"""What commands print."""

import contextlib
import sys
from collections.abc import Iterator

from alterscope.client import OnProgress
from alterscope.text import printable


def print_line(text: str, error: bool = False) -> None:
    print(printable(text), file=sys.stderr if error else sys.stdout, flush=True)


def print_error(error: object) -> None:
    print_line(f"error: {error}", error=True)


@contextlib.contextmanager
def progress_bar() -> Iterator[OnProgress]:
    """A callback that draws a bar while it is in use, if anybody is watching."""
    if not sys.stderr.isatty():
        yield lambda stage, fraction: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda stage, fraction: bar.update(task, description=stage, completed=fraction)
