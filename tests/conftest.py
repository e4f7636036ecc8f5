import functools
import os
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from alterscope.launch import Services
from samples import CLASSES, SIZE, encode, texture
from support import missing, program, run


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A folder for all the workers of this run."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session", autouse=True)
def export_cache(shared):
    """Start from no exports, unless the developer names a cache to keep between runs."""
    os.environ.setdefault("ALTERSCOPE_CACHE", str(shared / "cache"))


@pytest.fixture(scope="session", autouse=True)
def one_operator_registry():
    """Torch would build the same table of ONNX operators for each export, which takes a second."""
    if "torch" in sys.modules:
        from torch.onnx._internal.exporter._registration import ONNXRegistry

        ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("ALTERSCOPE_DATA", Path(__file__).parents[2] / "shared/data"))
    if not (folder / "colon").is_dir():
        missing(f"no real images in {folder}; set ALTERSCOPE_DATA")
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
def tiny(textures, export_cache):
    """A classifier's bundle, made by the real command. It is kept with the exports, and workers share it."""
    folder = Path(os.environ["ALTERSCOPE_CACHE"]) / "tiny"
    options = f"--arch test_resnet --no-pretrained --size {SIZE} --steps 80 --batch 16 --learning-rate 0.003"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            run("train", "classifier", textures, "-o", folder, *options.split())
    return folder


@pytest.fixture(scope="session")
def client(tiny, tmp_path_factory):
    """Its token is in the environment, so that commands and other clients can use `client.address`."""
    services = Services([tiny])
    token = tmp_path_factory.mktemp("services") / "token"
    token.write_text(services.token)
    with pytest.MonkeyPatch.context() as patch, services.connect() as client:
        patch.setenv("ALTERSCOPE_TOKEN_FILE", str(token))
        yield client


@pytest.fixture(scope="session")
def tile(client):
    return client.generate("colon", label="benign", seed=0).image


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program("chromium"), args=["--disable-background-networking"]
        )


@pytest.fixture
def page(browser):
    """A tab in which any script error or breach of the content policy fails the test."""
    errors = []
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", errors.append)
        page.on(
            "console",
            lambda message: "Content Security Policy" in message.text and errors.append(message.text),
        )
        yield page
    assert not errors
