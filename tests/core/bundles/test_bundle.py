import json
import shutil
import tarfile
from pathlib import Path

import pytest
import safetensors.numpy

import alterscope
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.catalog import SHIPPED, Catalog
from alterscope_services.core.bundles.writer import write_bundle
from samples import texture
from support import fails


@pytest.fixture
def copy(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "copy")


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def rewrite(bundle, folder, force=False, card=lambda _: "new card", **files):
    own = {name: bundle.read(name) for name in bundle.manifest.files}
    return write_bundle(folder, bundle.manifest, own | files, card, force)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (
            lambda folder: (folder / "classifier.safetensors").write_bytes(b"cut"),
            "classifier.safetensors doesn't match",
        ),
        (lambda folder: (folder / "domain.safetensors").unlink(), "domain.safetensors can't be read"),
        (lambda folder: (folder / "manifest.json").write_text("{"), "manifest.json can't be read"),
        (lambda folder: edit_manifest(folder, classes=["a", "a"]), "same name"),
        (lambda folder: edit_manifest(folder, format_version=99), "upgrade Alterscope"),
        (lambda folder: edit_manifest(folder, files={"../secret.txt": "0"}), "files"),
    ],
    ids=["cut", "missing", "json", "classes", "newer", "escape"],
)
def test_damage_is_named(copy, damage, cause):
    damage(copy)
    with fails("DAMAGED_BUNDLE", cause):
        alterscope.local(models=[copy])


def test_damage_to_a_bundled_model_is_named_when_it_is_used(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("alterscope_services.core.bundles.catalog.SHIPPED", tmp_path)
    (shutil.copytree(tiny, tmp_path / "cut") / "domain.safetensors").write_bytes(b"cut")
    bundle = Catalog().named("cut")
    with fails("DAMAGED_BUNDLE", "domain.safetensors doesn't match"):
        bundle.arrays("domain")


def test_weights_of_another_network_are_named(tiny, tmp_path):
    other = safetensors.numpy.save(Bundle.open(tiny).arrays("domain"))
    rewrite(Bundle.open(tiny), tmp_path / "odd", **{"classifier.safetensors": other})
    with alterscope.local([tmp_path / "odd"]) as client, fails("DAMAGED_BUNDLE", "doesn't fit the manifest"):
        client.classify(texture("dots"), "odd")


def test_bundles_of_format_1_give_what_they_gave(tmp_path, monkeypatch):
    """Release 0.1.0 imported both, a small ViT and an ONNX file, and gave these numbers."""
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "torch")
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    image = texture("dots", 0, 48)
    with alterscope.local([tmp_path / "vit", tmp_path / "box"]) as client:
        assert client.classify(image, "vit").probabilities["b"] == pytest.approx(0.756770, abs=1e-5)
        assert client.classify(image, "box").probabilities["b"] == pytest.approx(0.503424, abs=1e-5)
        assert client.explain(image, "vit", target="a", samples=4).values.sum() == pytest.approx(
            0.002838, rel=0.01
        )
        assert client.explain(image, "box", method="lime", samples=8).values.sum() == pytest.approx(
            10.938, rel=0.01
        )


def test_the_hash_survives_line_endings_and_an_edited_card(tiny, copy):
    path = copy / "manifest.json"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    (copy / "README.md").write_text("My notes")
    assert Bundle.open(copy).hash == Bundle.open(tiny).hash


def test_a_bundle_is_replaced_only_by_force(copy):
    bundle = Bundle.open(copy)
    with fails("ALREADY_EXISTS", "--force"):
        rewrite(bundle, copy)
    assert rewrite(bundle, copy, force=True).card == "new card"
    assert [path.name for path in copy.parent.iterdir()] == ["copy"]


def test_force_deletes_nothing_that_is_no_bundles(tiny, copy, tmp_path):
    (copy / "notes.txt").write_text("mine")
    with fails("ALREADY_EXISTS", "notes.txt"):
        rewrite(Bundle.open(tiny), copy, force=True)
    with fails("ALREADY_EXISTS", "is no bundle"):
        rewrite(Bundle.open(tiny), tmp_path, force=True)


def test_a_failed_write_leaves_the_old_bundle(copy):
    before = Bundle.open(copy).card
    with pytest.raises(ZeroDivisionError):
        rewrite(Bundle.open(copy), copy, force=True, card=lambda _: 1 / 0)
    assert Bundle.open(copy).card == before
    assert [path.name for path in copy.parent.iterdir()] == ["copy"]


def test_a_users_bundle_hides_a_shipped_one_but_not_another_of_theirs(tiny, copy):
    mine = copy.rename(copy.with_name("colon"))
    assert Catalog([mine]).named("colon").classes == ["dots", "stripes"]
    with fails("INVALID_ARGUMENT", "two bundles"):
        Catalog([mine, SHIPPED / "colon"])


def test_the_shipped_bundles_are_small_and_credit_their_data():
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) <= 90e6
    assert [bundle.name for bundle in Catalog()] == sorted(path.name for path in SHIPPED.iterdir())
    assert {"colon", "glaucoma", "tissue"} <= {bundle.name for bundle in Catalog()}
    for bundle in Catalog():
        assert all(words in bundle.card for words in ("research use only", "CC BY 4.0", "alterscope train"))
