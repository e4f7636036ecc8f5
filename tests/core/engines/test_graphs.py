import os
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

from alterscope_services.classifier.scoring import classifier_network, usual_layers
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.engines.cache import is_whole
from alterscope_services.core.engines.engine import Engines
from alterscope_services.core.engines.export import EXPORT_TOLERANCE
from alterscope_services.core.engines.graphs import SHIPPED, find_graph
from alterscope_services.core.settings import Settings
from alterscope_services.offline.exporting.graphs import default_networks, graph_error
from samples import encode, texture
from support import ROOT, fails, run_here

# Takes away the modules and the metadata of all that the `lite` extra leaves out.
UNINSTALL = """
import importlib.metadata as metadata, sys
heavy = ("torch", "torchvision", "timm", "onnx", "onnxscript", "transformers", "h5py", "tritonclient")
class Missing:
    def find_spec(name, *rest):
        if name in heavy:
            raise ModuleNotFoundError(name=name)
    def find_distributions(context):
        if context.name in heavy:
            raise metadata.PackageNotFoundError(context.name)
        return []
sys.meta_path.insert(0, Missing)
"""


def without_torch(script, folder, *arguments, **environment):
    """Run it where the services' process, too, has only the `lite` extra."""
    (folder / "sitecustomize.py").write_text(UNINSTALL)
    paths = os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment |= {"PYTHONPATH": paths, "ALTERSCOPE_CACHE": folder / "cache"}
    done = subprocess.run(
        [sys.executable, "-c", f"import alterscope, sys\n{script}", *arguments],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_shipped_graphs_are_those_of_the_bundled_models_and_match_pytorch():
    networks = [network for bundle in Catalog() for network in default_networks(bundle)]
    paths = [find_graph(network, Settings()) for network in networks]
    assert set(paths) == set(SHIPPED.iterdir()), "run `make graphs`"
    assert max(map(graph_error, networks, paths, strict=True)) <= EXPORT_TOLERANCE, "run `make graphs`"
    assert not any(b"site-packages" in path.read_bytes() for path in paths)


def test_the_bundled_models_need_neither_torch_nor_a_cache(tmp_path):
    script = """
with alterscope.local() as client:
    tiles = [client.generate("colon", label=label, seed=1).image for label in ("benign", "adenocarcinoma")]
    print(client.counterfactual(tiles[0], "colon", frames=2).cause)
    print(client.explain(tiles[0], "colon").target, len(client.atlas("tissue", samples=20).points))
    print(sorted(client.audit(tiles, "colon", quick=True).reliance))
    try:
        client.explain(tiles[0], "colon", method="gradcam", layer="layer3")
    except alterscope.AlterscopeError as error:
        print(error.reason, error)
"""
    cause, explained, factors, refusal = without_torch(script, tmp_path).splitlines()
    assert (cause, explained) == ("structure", "benign 20")
    assert "colour" in factors
    assert refusal.startswith("NOT_INSTALLED") and "ALTERSCOPE_GRAPHS" in refusal


@pytest.mark.parametrize(("settings", "extra"), [({"device": "cuda"}, "gpu"), ({"engine": "torch"}, "cpu")])
def test_no_graph_is_advised_where_none_would_be_used(settings, extra, monkeypatch):
    monkeypatch.setattr(Engines, "_make", mock.Mock(side_effect=ModuleNotFoundError(name="torch")))
    with fails("NOT_INSTALLED", rf"torch is missing: install the \[{extra}\] extra$"):
        Engines(Settings(**settings))[classifier_network(Catalog().named("colon"))]


def test_the_demo_writes_the_manuals_files_without_torch(tmp_path):
    script = """
from alterscope_services.commands import app
sys.modules["torch"] = None  # as `find_spec` sees a missing package
sys.modules["alterscope_services.commands.demo"].TILES = 1
app(["demo", "-o", sys.argv[1]])
"""
    assert "left out" in without_torch(script, tmp_path, tmp_path / "demo")
    written = {path.name for path in (tmp_path / "demo").iterdir()}
    assert written == {"tiles", "tile.png", "counterfactual", "eye.jpg", "eye.dcm", "scim", "slide.tif"}


@pytest.fixture(scope="module")
def graphs(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    run_here("export", tiny, "--format", "graphs", "-o", folder)
    return folder


def test_a_users_bundle_is_served_from_its_graphs(client, tiny, graphs, tmp_path):
    (tmp_path / "dots.png").write_bytes(encode(texture("dots")))
    script = """
with alterscope.local(sys.argv[1]) as client:
    print(client.explain(sys.argv[2], "tiny").values.ravel().tolist())
"""
    printed = without_torch(script, tmp_path, tiny, tmp_path / "dots.png", ALTERSCOPE_GRAPHS=graphs)
    wanted = client.explain(texture("dots"), "tiny").values.ravel()
    np.testing.assert_allclose(np.fromstring(printed[1:-2], sep=","), wanted, atol=1e-4 * wanted.max())


def test_an_imported_onnx_classifier_is_served_from_its_graphs(textures, tmp_path):
    keras, image = ROOT / "tests/offline/importing/keras/vgg16.onnx", textures / "dots/0.png"
    options = ["--classes", "a,b", "--mean", 0, "--std", 1 / 255, "--background", textures / "dots"]
    run_here("import", "classifier", keras, *options, "-o", tmp_path / "vgg")
    run_here("export", tmp_path / "vgg", "--format", "graphs", "-o", tmp_path / "graphs")
    script = """
with alterscope.local(sys.argv[1]) as client:
    print(client.explain(sys.argv[2], "vgg", method="gradients").values.any())
"""
    printed = without_torch(script, tmp_path, tmp_path / "vgg", image, ALTERSCOPE_GRAPHS=tmp_path / "graphs")
    assert printed == "True\n"


def test_a_damaged_graph_is_passed_over(tiny, graphs, tmp_path):
    bundle, settings = Bundle.open(tiny), Settings(graphs=shutil.copytree(graphs, tmp_path / "graphs"))
    network = classifier_network(bundle, usual_layers(bundle))
    path = find_graph(network, settings)
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    assert find_graph(network, settings) is None


def test_a_graph_is_hashed_once_for_its_engine(monkeypatch):
    hashing, engines = mock.Mock(wraps=is_whole), Engines(Settings(engine="onnx"))
    monkeypatch.setattr("alterscope_services.core.engines.graphs.is_whole", hashing)
    monkeypatch.setattr("alterscope_services.core.engines.engine.LARGEST_EXPORTED", 1000)
    bundle = Catalog().named("colon")
    engines.answer_eagerly()
    engines[classifier_network(bundle, usual_layers(bundle))]
    engines.close()
    assert hashing.call_count == 1


def test_the_shipped_graphs_hold_no_weights():
    assert max(path.stat().st_size for path in SHIPPED.iterdir()) < 2_000_000  # a classifier has over 20 MB
