"""Small networks, images and bundles for tests."""

import io
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from alterscope import AlterscopeError
from alterscope_services.bundles.manifest import ClassifierSpec, Preprocessing
from alterscope_services.bundles.weights import dump_weights
from alterscope_services.bundles.writer import write_bundle
from alterscope_services.training.dataset import Example
from alterscope_services.training.packaging import find_layers, package_classifier

COMMAND = str(Path(sys.executable).with_name("alterscope"))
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


@contextmanager
def serve(*arguments, **options):
    """Run `alterscope serve` on free ports; yields the process, its address and its metrics' URL."""
    command = [COMMAND, "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process, *re.search(r"on (\S+), with metrics at (\S+)", process.stdout.readline()).groups()
        finally:
            process.kill()


@contextmanager
def fails(reason, match):
    with pytest.raises(AlterscopeError, match=match) as caught:
        yield caught
    assert caught.value.reason == reason
