"""Small images and bundles for tests."""

import io
import itertools

import numpy as np
import pydicom
from PIL import Image

from alterscope_services.core.bundles.manifest import ClassifierSpec, Preprocessing
from alterscope_services.core.bundles.weights import dump_weights
from alterscope_services.core.bundles.writer import write_bundle
from alterscope_services.offline.datasets.dataset import Example
from alterscope_services.offline.packaging.classifier import find_layers, package_classifier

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


def every_map(explain, image, model, methods):
    """Each method gives a map for some class, of the image or else of its negative, whatever the weights."""
    for method in methods:
        options = {"method": method, "samples": 4, "allow_out_of_domain": True}
        cases = itertools.product([image, 255 - image], model.classes)
        results = (explain(shown, target=target, **options) for shown, target in cases)
        values = next((result.values for result in results if result.values.any()), np.zeros(1))
        assert values.shape == tuple(model.input_shape), method
        assert np.isfinite(values).all(), method
        assert np.ptp(values) > 0, method
