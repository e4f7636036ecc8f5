import numpy as np
import pytest
import tifffile

from samples import SIZE, texture
from support import daemon, serve
from variants import variant


@pytest.fixture(scope="module")
def services(tiny, textures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    bundles = [
        tiny,
        variant(tiny, textures, folder / "three", ["dots", "stripes", "spots"]),
        variant(tiny, textures, folder / "findings", ["dots", "stripes"], task="multilabel"),
        variant(tiny, textures, folder / "values", ["age", "size"], task="regression"),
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
