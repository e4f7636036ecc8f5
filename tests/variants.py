"""Further bundles, made from `tiny` with no training."""

import hashlib
import json
import shutil

import numpy as np
import safetensors.numpy

from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.offline.packaging.upgrade import upgrade_bundle


def variant(tiny, images, folder, classes, **classifier):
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
    manifest["classifier"] |= {"typical_log_odds": [2] * len(classes), **classifier}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return upgrade_bundle(Bundle.open(folder), images).folder
