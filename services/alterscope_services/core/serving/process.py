"""What every long-running command does with its process."""

import logging
import multiprocessing
import os
import signal
import threading
import time
import traceback
from typing import BinaryIO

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


def wait_until(stopped: threading.Event) -> None:
    """For the main thread, which alone runs handlers. A signal that another thread gets doesn't wake it."""
    while not stopped.is_set():
        time.sleep(0.1)  # in `stopped.wait` a handler could find the event's lock held by this thread


def run_as_child() -> BinaryIO:
    """The stream for answers to the parent. Libraries print now and then; that goes to standard error."""
    # Nothing forks. Under any other method, a library's lock is reported as leaked when a child just exits.
    multiprocessing.set_start_method("fork")
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return answers


def log_failure(error: BaseException, place: str) -> None:
    """An exception's text can quote its input, so only its type and place are logged."""
    LOG.error("%s in %s\n%s", type(error).__name__, place, "".join(traceback.format_tb(error.__traceback__)))
