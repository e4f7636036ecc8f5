"""Starting the services as a child process."""

import json
import os
import subprocess
import sys
import weakref
from collections.abc import Iterable

from alterscope.client import Client
from alterscope.connection import Credentials
from alterscope.errors import AlterscopeError, Reason

Folder = str | os.PathLike[str]

# Most of the time of copying a large image goes on page faults. glibc reads this only as a process starts.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def local(models: Iterable[Folder] | Folder = (), timeout: float | None = None) -> Client:
    """Start all five services on loopback, with the bundled models and the bundle folders in `models`.

    They stop when the client closes, and when this process ends in any way.
    """
    folders = [models] if isinstance(models, str | os.PathLike) else models
    # -P keeps the user's working folder off the child's import path. In a session of its own the child
    # outlives a Ctrl-C that this process survives, as a notebook does.
    command = [
        sys.executable,
        "-P",
        "-m",
        "alterscope_services.app.child",
        *map(os.path.expanduser, folders),
    ]
    environment = {**HUGE_PAGES, **os.environ}
    child = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True, env=environment
    )
    try:
        port = _await_port(child)
    except BaseException:
        _stop(child, os.getpid())
        raise
    client = Client(f"127.0.0.1:{port}", timeout, Credentials())
    client.on_close = weakref.finalize(client, _stop, child, os.getpid())
    return client


def _await_port(child: "subprocess.Popen[bytes]") -> int:
    line = child.stdout.readline() if child.stdout else b""
    if not line:
        raise AlterscopeError(
            Reason.UNAVAILABLE, f"the services failed to start (exit status {child.wait()})"
        )
    answer = json.loads(line)
    if "reason" in answer:
        raise AlterscopeError(answer["reason"], answer["message"])
    return int(answer["port"])


def _stop(child: "subprocess.Popen[bytes]", parent: int) -> None:
    if os.getpid() == parent:  # a fork's exit must leave the services to their owner
        with child:
            child.kill()
