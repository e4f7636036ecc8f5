import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from alterscope.tables import read_table
from samples import encode, texture
from support import run


@pytest.fixture
def folder(tmp_path):
    files = {"a/x.png": "dots", "a/x.tif": "stripes", "b/x.PNG": "stripes"}
    for name, kind in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(encode(texture(kind)))
    for stray in ("Thumbs.db", "a/._x.png"):
        (tmp_path / "in" / stray).write_text("not an image")
    return tmp_path / "in"


def classify(client, *arguments, **options):
    return run("classify", *arguments, "--model", "tiny", "--server", client.address, **options)


def test_one_bad_file_stops_no_other_and_outputs_mirror_the_inputs(client, folder, tmp_path):
    (folder / "a/broken.jpg").write_text("text")
    result = classify(client, folder, "-o", tmp_path / "out", "--json", status=1)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line.get("label") or line["reason"] for line in lines] == [
        "UNREADABLE_IMAGE",
        "dots",
        "stripes",
        "stripes",
    ]
    assert len(result.stderr.splitlines()) == 1
    saved = sorted(str(path.parent.relative_to(tmp_path / "out")) for path in tmp_path.rglob("record.json"))
    assert saved == ["a/x.png.classify", "a/x.tif.classify", "b/x.PNG.classify"]


def test_a_rerun_skips_only_what_is_finished_and_unchanged(client, folder):
    def redone(*options):
        arguments = ["--model", "tiny", "--server", client.address, "-o", folder / "results", *options]
        lines = run("explain", folder, *arguments).stdout.splitlines()
        assert len(lines) == 3  # earlier results in the input folder are no inputs
        return ["already done" not in line for line in lines]

    assert redone() == [True, True, True]
    assert redone() == [False, False, False]
    (folder / "a/x.png").write_bytes(encode(texture("stripes", seed=5)))
    (folder / "results/b/x.PNG.scim/overlay.png").unlink()
    assert redone() == [True, False, True]
    assert redone("--seed", 1) == [True, True, True]


def test_another_images_result_is_not_replaced(client, folder, tmp_path):
    (folder / "b/x.png").write_bytes(encode(texture("stripes")))
    classify(client, "x.png", "-o", "../../out", cwd=folder / "a")
    assert "--force" in classify(client, "x.png", "-o", "../../out", cwd=folder / "b", status=1).stderr
    assert json.loads((tmp_path / "out/x.png.classify/record.json").read_text())["label"] == "dots"


def test_every_input_is_done_or_reported_and_no_output_is_an_input(client, folder, tmp_path):
    (tmp_path / "far").mkdir()
    for name in ("é" * 122 + "a.png", "é" * 122 + "b.png"):  # 249 bytes
        (tmp_path / "far" / name).write_bytes(encode(texture("dots")))
    for name, target in {"linked": tmp_path / "far", "loop": folder, "broken": tmp_path / "gone"}.items():
        (folder / name).symlink_to(target)
    for killed in ("a/x.png.counterfactual", "old/a/x.tif.scim"):
        (folder / killed).mkdir(parents=True)
        (folder / killed / "synthetic-frame-01.png").write_bytes(encode(texture("dots")))
    result = classify(client, folder, "-o", folder / "b", status=1)
    assert [line.split(":")[1] for line in result.stderr.splitlines()] == [f" {folder}/broken"]
    assert len(result.stdout.splitlines()) == len(list(folder.glob("b/*/*/record.json"))) == 5


def test_a_folders_run_has_one_table_and_one_page(client, folder, tmp_path):
    out, odd = tmp_path / "out", "=1+1 <b>#?.png"
    (folder / odd).write_bytes(encode(texture("dots")))
    (folder / "broken.jpg").write_text("text")
    run("explain", "a/x.png", "--model", "tiny", "--server", client.address, "-o", out, cwd=folder)
    assert not (out / "index.html").exists()
    classify(client, ".", "-o", out, cwd=folder, status=1)
    rows = {(row["image"], row["analysis"]): row for row in read_table(out / "results.csv", "image")}
    assert len(rows) == 6
    assert rows["broken.jpg", "classify"]["error"]
    assert rows[f"'{odd}", "classify"]["label"] == rows["a/x.png", "scim"]["target"] == "dots"
    saved = json.loads((out / "a/x.tif.classify/record.json").read_text())
    assert float(rows["a/x.tif", "classify"]["probability: stripes"]) == saved["probabilities"]["stripes"]
    assert "x.tif" in (out / "a/x.tif.classify/report.html").read_text()
    page = (out / "index.html").read_text()
    links = re.findall(r'(?:href|src)="(.*?)"', page)
    assert "<b>" not in page and len(links) == 7
    assert all((out / unquote(urlsplit(link).path)).is_file() for link in links)

    (out / "results.csv").write_text("my own")
    assert "--force" in classify(client, folder, "-o", out, status=1).stderr
    assert (out / "results.csv").read_text() == "my own"


def test_a_bundles_folder_is_a_model(tiny, folder):
    assert "The model says dots" in run("classify", folder / "a/x.png", "--model", f"{tiny}/").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["classify", "in/a/x.png", "--model", "lung"], "no model 'lung'"),
        (["classify", "in/a/x.png", "--model", "./absent"], "no bundle folder"),
        (["classify", "in/a/x.png", "--model", "./in"], "damaged"),
        (["classify", "absent\n.png", "--model", "colon"], "can't read absent\\n.png"),
        (["classify", "in", "--model", "colon", "--region", "1,2,three"], "four integers"),
        (["explain", "in", "--model", "colon", "--target", "cat"], "no class 'cat'"),
        (["explain", "in", "--model", "colon", "--dicom"], "needs -o"),
    ],
)
def test_a_failure_is_one_line(folder, arguments, cause):
    (line,) = run(*arguments, status=1, cwd=folder.parent).stderr.splitlines()
    assert line.startswith("error: ")
    assert cause in line


def test_models_lists_and_describes(client):
    assert [line.split()[0] for line in run("models").stdout.splitlines()] == ["colon", "glaucoma", "tissue"]
    assert "tells dots from stripes" in run("models", "tiny", "--server", client.address).stdout


def test_help_and_the_sdk_import_nothing_heavy():
    script = "import sys, alterscope.cli, alterscope_services.commands; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "onnxruntime", "scipy", "matplotlib", "pydantic", "jinja2"} & set(loaded)


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=Path(__file__).parents[2],
        check=True,
    )
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    options = {
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": str(tmp_path / "site"), "HF_HUB_OFFLINE": "1"},
    }
    where = subprocess.check_output(
        [sys.executable, "-c", "import alterscope_services as s; print(s.__file__)"], **options
    )
    assert str(tmp_path) in where.decode()
    run("demo", "-o", "out", **options)
    assert json.loads((tmp_path / "out/counterfactual/record.json").read_text())["found"]
    assert 0 < json.loads((tmp_path / "out/scim/record.json").read_text())["mask_share"] < 0.5
