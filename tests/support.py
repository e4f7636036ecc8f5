"""Running commands, servers and calls in tests."""

import io
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import chdir, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families

from alterscope import AlterscopeError
from alterscope.connection import OPTIONS

COMMAND = str(Path(sys.executable).with_name("alterscope"))
ROOT = Path(__file__).parents[1]
SERVERS = Path(sys.prefix) / "servers"


def run(*arguments, status=0, **options):
    result = subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )
    assert result.returncode == status, result.stderr
    return result


def run_here(*arguments, cwd="."):
    """What one of the services' commands prints. In this process it needn't wait for torch to load."""
    from alterscope_services.commands import app

    with chdir(cwd), redirect_stdout(io.StringIO()) as printed:
        assert not app(list(map(str, arguments)), standalone_mode=False)
    return printed.getvalue()


@dataclass
class Daemon:
    process: subprocess.Popen
    line: str  # the first that it printed
    log: Path

    def find(self, pattern):
        return re.search(pattern, self.line)[1]

    @property
    def address(self):
        return self.find(r" on (\S+),")

    @property
    def metrics(self):
        return self.find(r"metrics at (\S+)")

    def metric(self, name, **labels):
        samples = [
            s for family in text_string_to_metric_families(fetch(self.metrics)) for s in family.samples
        ]
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


@contextmanager
def daemon(*arguments, **environment):
    """Run a command until it prints a line, and kill it afterwards."""
    command, env = [COMMAND, *map(str, arguments)], os.environ | {k: str(v) for k, v in environment.items()}
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=env) as process,
    ):
        try:
            line = process.stdout.readline()
            assert line, Path(log.name).read_text()
            yield Daemon(process, line, Path(log.name))
        finally:
            process.kill()


def serve(*arguments, port=0, **environment):
    return daemon("serve", *arguments, "--port", port, "--metrics-port", 0, "--health-port", 0, **environment)


def serve_only(bundle, *arguments, **options):
    """It spares the seconds in which a server loads the bundled models."""
    return serve(*arguments, "--model", bundle, "--no-bundled", **options)


@contextmanager
def background(*command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **quiet | options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def open_channel(address):
    return grpc.insecure_channel(address, OPTIONS)


def fetch(url, data=None):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, data, 30).read().decode()


def free_port():
    """One below the range for outgoing connections, so that it stays free while a server restarts."""
    while True:
        port = random.SystemRandom().randrange(15_000, 30_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(OSError):
            if value := condition():
                return value
        assert time.monotonic() < deadline
        time.sleep(0.1)


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def program(name):
    """A tool that tests/install-servers.sh installs. pynetdicom's namesakes of dcmtk's come last."""
    places = [
        "/usr/bin",
        "/usr/sbin",
        SERVERS / "kubernetes/bin",
        SERVERS / "triton/server/bin",
        os.environ["PATH"],
    ]
    return shutil.which(name, path=":".join(map(str, places))) or missing(
        f"no {name}; see tests/install-servers.sh"
    )


def run_isolated(path):
    """Run a file of tests with a network and mounts of its own, for servers that can't keep to loopback."""
    unshare = [program("unshare"), "--net", "--mount", *["--map-root-user"] * (os.geteuid() != 0)]
    if subprocess.run([*unshare, "true"]).returncode:
        missing("unshare is not permitted")
    script = f'{program("ip")} link set lo up && exec "$@"'
    inner = [sys.executable, "-m", "pytest", "-q", "-x", "-rs", "-p", "no:cacheprovider", path]
    result = subprocess.run(
        [*unshare, "sh", "-c", script, "sh", *inner], capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stdout[-6000:]
    if skipped := re.search(r"^SKIPPED .*?: (.*)", result.stdout, re.MULTILINE):
        missing(skipped[1])


def make_certificates(folder, *names):
    """Returns the environment of a service that uses them for mutual TLS."""
    subprocess.run(
        ["sh", ROOT / "deploy/make-certificates.sh", folder, *names], check=True, capture_output=True
    )
    files = {
        "TLS_CERTIFICATE": "tls.crt",
        "TLS_KEY": "tls.key",
        "TLS_AUTHORITY": "ca.crt",
        "CALLER_AUTHORITY": "ca.crt",
    }
    return {f"ALTERSCOPE_{name}": folder / file for name, file in files.items()}


@contextmanager
def fails(reason, match):
    with pytest.raises(AlterscopeError, match=match) as caught:
        yield caught
    assert caught.value.reason == reason
