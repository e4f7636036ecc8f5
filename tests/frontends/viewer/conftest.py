import hashlib
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tifffile

from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.offline.packaging.upgrade import upgrade_bundle
from samples import SIZE, texture
from support import daemon, serve


def variant(tiny, images, folder, classes, task):
    """`tiny` read as another kind of model. A third class is a copy of the first, and never wins."""
    shutil.copytree(tiny, folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    if len(classes) == 3:
        weights = safetensors.numpy.load_file(folder / "classifier.safetensors")
        weights["fc.weight"] = weights["fc.weight"][[0, 1, 0]]
        weights["fc.bias"] = weights["fc.bias"][[0, 1, 0]] - np.array([0, 0, 1], weights["fc.bias"].dtype)
        content = safetensors.numpy.save(weights)
        (folder / "classifier.safetensors").write_bytes(content)
        manifest["files"]["classifier.safetensors"] = hashlib.sha256(content).hexdigest()
    manifest["classes"] = classes
    manifest["classifier"] |= {"task": task, "typical_log_odds": [2] * len(classes)}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return upgrade_bundle(Bundle.open(folder), images).folder


@pytest.fixture(scope="module")
def services(tiny, textures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    bundles = [
        tiny,
        variant(tiny, textures, folder / "three", ["dots", "stripes", "spots"], "multiclass"),
        variant(tiny, textures, folder / "findings", ["dots", "stripes"], "multilabel"),
        variant(tiny, textures, folder / "values", ["age", "size"], "regression"),
    ]
    with serve(*(word for bundle in bundles for word in ("--model", bundle))) as server:
        yield server


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """A slide of dots, with stripes in row 2 and column 5 of its tiles. Its last tiles aren't whole."""
    folder = tmp_path_factory.mktemp("library")
    rows = [
        [texture("stripes" if (r, c) == (2, 5) else "dots", 9 * r + c) for c in range(9)] for r in range(5)
    ]
    pixels = np.vstack([np.hstack(row) for row in rows])[: -SIZE // 2, : -SIZE // 2]
    how = {"tile": (128, 128), "photometric": "rgb", "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(folder / "slide.tif") as file:
        file.write(pixels, resolution=(1e4, 1e4), **how)
        file.write(pixels[::2, ::2], resolution=(5e3, 5e3), subfiletype=1, **how)
    return folder


@pytest.fixture(scope="module")
def url(services, library):
    with daemon("view", "--port", 0, "--server", services.address, "--slides", library) as viewer:
        yield viewer.find(r"Open (\S+)")
