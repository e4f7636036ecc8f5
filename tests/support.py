"""Small images and bundles for tests, and the servers that they run against."""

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
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import grpc
import numpy as np
import pydicom
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from alterscope import AlterscopeError
from alterscope.connection import OPTIONS
from alterscope_services.bundles.manifest import ClassifierSpec, Preprocessing
from alterscope_services.bundles.weights import dump_weights
from alterscope_services.bundles.writer import write_bundle
from alterscope_services.datasets.dataset import Example
from alterscope_services.packaging.classifier import find_layers, package_classifier

COMMAND = str(Path(sys.executable).with_name("alterscope"))
ROOT = Path(__file__).parents[1]
SERVERS = Path(sys.prefix) / "servers"
SIZE = 64
CLASSES = ["dots", "stripes"]


def texture(kind, seed=0, size=SIZE):
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:size, :size] * rng.uniform(0.5, 0.7) + rng.uniform(0, 6, (2, 1, 1))
    pattern = np.sin(x) * np.sin(y) if kind == "dots" else np.sin(x)
    image = rng.uniform(100, 160, 3) + 70 * pattern[:, :, None] + rng.normal(0, 5, (size, size, 3))
    return image.clip(0, 255).astype(np.uint8)


def encode(image, kind="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, kind, **options)
    return buffer.getvalue()


def bundle_of(model, arch, images, folder, size=SIZE, classes=CLASSES, **spec):
    """A bundle of a network that is already in memory, whose domain is the files in `images`."""
    spec, forward = find_layers(
        model, ClassifierSpec(arch=arch, preprocessing=Preprocessing(size=size), **spec)
    )
    examples = [Example(path, 0, "") for path in sorted(images.rglob("*.png"))]
    manifest, files = package_classifier(
        forward, spec, classes, examples[::3][:8], examples[1:3], "photograph"
    )
    files[spec.file] = dump_weights(model, half=False)
    return write_bundle(folder, manifest, files, lambda _: "", force=False)


def run(*arguments, status=0, **options):
    result = subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )
    assert result.returncode == status, result.stderr
    return result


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
    inner = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", path]
    result = subprocess.run(
        [*unshare, "sh", "-c", script, "sh", *inner], capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stdout[-6000:]
    assert "skipped" not in result.stdout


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


def dicom_image(pixels, colour="RGB", bits=8, **tags):
    """A data set with no more than a source must have."""
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.PatientID = pydicom.uid.VLPhotographicImageStorage, "SECRET"
    dataset.set_pixel_data(pixels, colour, bits)
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = (
        pydicom.uid.generate_uid(),
        pydicom.uid.generate_uid(),
    )
    with pydicom.config.disable_value_validation():
        dataset.update(tags)
    return dataset


def dicom_file(dataset):
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


@contextmanager
def fails(reason, match):
    with pytest.raises(AlterscopeError, match=match) as caught:
        yield caught
    assert caught.value.reason == reason
