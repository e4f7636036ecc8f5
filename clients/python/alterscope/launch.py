"""Starting the services as a child process."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from alterscope.client import Client
from alterscope.connection import Credentials
from alterscope.errors import AlterscopeError, Reason

type Folder = str | os.PathLike[str]

# Most of the time of copying a large image goes on page faults. glibc reads this only as a process starts.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def local(models: Iterable[Folder] | Folder = (), timeout: float | None = None) -> Client:
    """Start all five services, with the bundled models and the bundle folders in `models`.

    Only the returned client can call them. They stop when it closes, and when this process ends in any way.
    """
    return Services(models).connect(timeout)


class Services:
    """The child process. It listens on loopback, for callers with a `token` that it got through a pipe."""

    def __init__(self, models: Iterable[Folder] | Folder = ()) -> None:
        folders = [models] if isinstance(models, str | os.PathLike) else models
        # -P keeps the user's working folder off the child's import path. In a session of its own the child
        # outlives a Ctrl-C that this process survives, as a notebook does.
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "alterscope_services.app.child", *map(os.path.expanduser, folders)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            env={**HUGE_PAGES, **os.environ},
        )
        self._asking = threading.Lock()
        self._stop = weakref.finalize(self, _stop, self._child, os.getpid())
        self.token = secrets.token_urlsafe()
        try:
            self._port = self._start()
        except BaseException:
            self.stop()
            raise

    def connect(self, timeout: float | None = None) -> Client:
        """A client that stops the services when it closes."""
        client = Client(f"127.0.0.1:{self._port}", timeout, Credentials(token=self.token))
        client.on_close = self.stop
        return client

    def metrics(self) -> str:
        """In Prometheus's text format; empty if the services have stopped."""
        return str(self._ask("metrics").get("metrics", ""))

    def stop(self) -> None:
        self._stop()

    def _start(self) -> int:
        answer = self._ask(self.token)
        if not answer:
            raise AlterscopeError(
                Reason.UNAVAILABLE, f"the services failed to start (exit status {self._child.wait()})"
            )
        if "reason" in answer:
            raise AlterscopeError(answer["reason"], answer["message"])
        return int(answer["port"])

    def _ask(self, line: str) -> dict[str, Any]:
        assert self._child.stdin and self._child.stdout
        with self._asking:
            try:
                self._child.stdin.write(f"{line}\n".encode())
                self._child.stdin.flush()
                return dict(json.loads(self._child.stdout.readline()))
            except OSError, ValueError:  # the child has gone
                return {}


def _stop(child: subprocess.Popen[bytes], parent: int) -> None:
    if os.getpid() == parent:  # a fork's exit must leave the services to their owner
        with contextlib.suppress(BrokenPipeError), child:
            child.kill()
