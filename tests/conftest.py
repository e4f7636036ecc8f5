import os
from pathlib import Path

import pytest

import alterscope
from support import CLASSES, SIZE, encode, run, texture


@pytest.fixture(scope="session", autouse=True)
def export_cache(tmp_path_factory):
    """Start from no exports, unless the developer names a cache to keep between runs."""
    os.environ.setdefault("ALTERSCOPE_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("ALTERSCOPE_DATA", Path(__file__).parents[2] / "shared/data"))
    if not (folder / "colon").is_dir():
        skip_or_fail = pytest.fail if os.environ.get("CI") else pytest.skip
        skip_or_fail(f"no real images in {folder}; set ALTERSCOPE_DATA")
    return folder


@pytest.fixture(scope="session")
def textures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("textures")
    for kind in CLASSES:
        (folder / kind).mkdir()
        for seed in range(21):
            (folder / kind / f"{seed}.png").write_bytes(encode(texture(kind, seed)))
    return folder


@pytest.fixture(scope="session")
def tiny(textures, tmp_path_factory):
    """A classifier's bundle, made by the real command."""
    folder = tmp_path_factory.mktemp("bundles") / "tiny"
    options = [
        "--arch",
        "test_resnet",
        "--size",
        SIZE,
        "--steps",
        80,
        "--batch",
        16,
        "--learning-rate",
        0.003,
    ]
    run("train", "classifier", textures, "-o", folder, "--no-pretrained", *options)
    return folder


@pytest.fixture(scope="session")
def client(tiny):
    with alterscope.local(models=[tiny]) as client:
        yield client


@pytest.fixture(scope="session")
def tile(client):
    return client.generate("colon", label="benign", seed=0).image
