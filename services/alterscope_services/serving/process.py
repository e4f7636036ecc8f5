"""What every long-running command does with its process."""

import logging
import signal
import threading
import traceback

LOG = logging.getLogger("alterscope")


def run_as_daemon() -> threading.Event:
    """Send our log to standard error, and return what SIGTERM and Ctrl-C set.

    Libraries' logs and warnings quote tags and file names, so they go nowhere.
    """
    logging.captureWarnings(True)
    logging.getLogger().addHandler(logging.NullHandler())
    LOG.addHandler(logging.StreamHandler())
    LOG.setLevel(logging.INFO)
    stopped = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.set())
    return stopped


def log_failure(error: BaseException, place: str) -> None:
    """An exception's text can quote its input, so only its type and place are logged."""
    LOG.error("%s in %s\n%s", type(error).__name__, place, "".join(traceback.format_tb(error.__traceback__)))
