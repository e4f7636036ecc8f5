"""Saying why a file can't be read."""

import contextlib
from collections.abc import Iterator

from PIL import Image

from alterscope.errors import AlterscopeError, Reason, not_installed
from alterscope.wire import MAX_PIXELS


def unreadable(message: str) -> AlterscopeError:
    return AlterscopeError(Reason.UNREADABLE_IMAGE, message)


def fluorescence(evidence: str) -> AlterscopeError:
    return unreadable(
        f"this is a fluorescence or multichannel image ({evidence}), and models take brightfield RGB"
    )


def check_pixels(width: int, height: int, what: str = "the image") -> None:
    if width * height > MAX_PIXELS:
        raise _too_large(what)


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """Name the part that a library failed on. Its own words may quote a patient's tag, so they are lost."""
    try:
        yield
    except AlterscopeError, MemoryError:
        raise
    except ModuleNotFoundError as error:
        raise not_installed(error) from None
    except Image.DecompressionBombError:
        raise _too_large("the image") from None
    except (PermissionError, FileNotFoundError) as error:
        raise unreadable(f"can't read {what}: {error.strerror}") from None
    except Exception:
        raise unreadable(f"{what} is damaged or cut short") from None


def _too_large(what: str) -> AlterscopeError:
    return AlterscopeError(
        Reason.LIMIT_EXCEEDED, f"{what} has more than {MAX_PIXELS:,} pixels; crop or shrink it"
    )
