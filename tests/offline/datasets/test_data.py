import shutil
from collections import Counter

import h5py
import numpy as np
import pytest
from PIL import Image, ImageDraw
from skimage.data import retina

from alterscope_services.core.bundles.manifest import Preprocessing
from alterscope_services.offline.datasets.dataset import Drawer, Example, read_dataset
from alterscope_services.offline.datasets.discs import crop_to_discs
from alterscope_services.offline.datasets.sources import list_entries
from alterscope_services.offline.datasets.targets import list_targets
from samples import CLASSES, SIZE, encode, texture
from support import fails


@pytest.fixture
def folder(textures, tmp_path):
    return shutil.copytree(textures, tmp_path / "data")


def groups(examples):
    return {example.group for example in examples}


def test_groups_stay_together_in_every_fold_and_the_table_may_be_a_spreadsheets(folder):
    rows = [f"{path.parent.name}\\{path.name};Müller {int(path.stem) // 2}" for path in folder.glob("*/*")]
    (folder / "labels.csv").write_bytes(
        "\r\n".join(["My cases;", "", " File ;Group", *rows, ";"]).encode("utf-16")
    )
    data = read_dataset(folder)
    assert len(data.train) + len(data.validation) == 42
    assert len(groups(data.train + data.validation)) == 11
    folds = list(data.folds(4))
    assert sum(len(fold.test) for fold in folds) == 42
    for split in (data, *folds):
        parts = (split.train, split.validation, split.test)
        assert sum(len(groups(part)) for part in parts) == 11


def test_a_table_of_files_and_labels(folder):
    rows = [
        f"{kind}/{n}.png,{kind.title() if n == 3 else kind},{kind}{n},{split}"
        for kind in CLASSES
        for n, split in enumerate([""] * 15 + ["val"] * 3 + ["Test"] * 3)
    ]
    table = folder / "mine.csv"
    table.write_text("\n".join(["File,Label,Patient,Split", *rows, rows[0]]), encoding="utf-8-sig")
    data = read_dataset(table)
    assert (data.classes, len(data.train), len(data.validation), len(data.test)) == (CLASSES, 30, 6, 6)
    assert all(example.path.parent.name == CLASSES[example.label] for example in data.train)
    for row, cause in [
        ("dots/0.png,stripes,dots0,", "two rows that differ"),
        ("dots/0.png,,dots0,", "needs a file, a label"),
        ("dots/new.png,dots,dots0,test", "both train and test"),
        ("dots/new.png,dots,other,", "new.png .No such file"),
    ]:
        table.write_text("\n".join(["file,label,patient,split", *rows, row]))
        with fails("BAD_DATA", cause):
            read_dataset(table)


@pytest.mark.parametrize("label", ["疽癌", "Müller ✅"])
def test_a_short_table_in_utf_8_is_never_taken_for_another_encoding(tmp_path, label):
    (tmp_path / "a.csv").write_text(f"file,label\na.png,{label}", encoding="utf-8")
    assert list_entries(tmp_path / "a.csv")[0].label == label


def test_patient_folders_with_stray_files_and_mixed_images(tmp_path):
    for patient in range(8860, 8869):
        for label, kind in enumerate(CLASSES):
            (tmp_path / f"{patient}/{label}").mkdir(parents=True)
            (tmp_path / f"{patient}/{label}/a.png").write_bytes(encode(texture(kind, size=50)))
            (tmp_path / f"{patient}/{label}/b.jpg").write_bytes(encode(texture(kind)[:30], "JPEG"))
            (tmp_path / f"{patient}/{label}/Thumbs.db").write_text("stray")
    data = read_dataset(tmp_path)
    assert (data.classes, len(data.train + data.validation)) == (["0", "1"], 36)
    assert len(groups(data.train)) + len(groups(data.validation)) == 9


def test_patch_camelyons_files(tmp_path):
    for split in ("train", "valid", "test"):
        stem = tmp_path / f"camelyonpatch_level_2_split_{split}"
        with h5py.File(f"{stem}_x.h5", "w") as images, h5py.File(f"{stem}_y.h5", "w") as labels:
            images["x"] = [texture(CLASSES[n % 2], n) for n in range(6)]
            labels["y"] = np.arange(6, dtype=np.uint8).reshape(-1, 1, 1, 1) % 2
    (tmp_path / "camelyonpatch_level_2_split_train_meta.csv").write_text(",wsi\n" + "0,a\n" * 3 + "1,b\n" * 3)
    data = read_dataset(tmp_path)
    assert (data.classes, len(data.validation), groups(data.train)) == (["normal", "tumor"], 6, {"a", "b"})
    last = data.test[-1]
    assert last.label == 1
    assert np.array_equal(last.pixels(Preprocessing(size=SIZE)), texture("stripes", 5))


def test_bad_data_is_named_before_training(folder):
    with fails("BAD_DATA", "found .*dots"):
        read_dataset(folder, ["dots", "spots"])
    (folder / "dots/3.png").write_text("text")
    (folder / "stripes/4.png").write_bytes(b"")
    with fails("BAD_DATA", r"3\.png.*4\.png"):
        read_dataset(folder)


def test_classes_are_drawn_by_weight_and_not_by_size(textures):
    lopsided = read_dataset(textures).train[15:]
    drawn = Counter(e.label for e in Drawer(lopsided, [3, 1])(4000, np.random.default_rng(0)))
    assert drawn[0] == pytest.approx(3000, abs=120)


def sourced(folder, source=lambda n: "East" if n < 14 else "west"):
    rows = [f"{kind}/{n}.png,{kind},{source(n)}" for kind in CLASSES for n in range(21)]
    (folder / "a.csv").write_text("\n".join(["file,label,source", *rows]))
    return folder / "a.csv"


def test_sources_are_drawn_alike_and_left_out_in_turn(folder):
    data = read_dataset(sourced(folder))
    assert data.sources == ["east", "west"]
    counts = {(0, "east"): 600, (0, "west"): 40, (1, "east"): 90, (1, "west"): 10}
    examples = [Example(None, k, "", source=name) for (k, name), n in counts.items() for _ in range(n)]
    drawn = Counter((e.label, e.source) for e in Drawer(examples)(4000, np.random.default_rng(0)))
    assert [drawn[cell] for cell in counts] == pytest.approx([1000, 1000, 1500, 500], abs=120)
    part = data.without("west")
    assert {e.source for e in part.train + part.validation} == {"east"}
    assert [e.source for e in part.test] == ["west"] * 14
    with fails("BAD_DATA", "no source for 2 images"):
        read_dataset(sourced(folder, lambda n: "east" if n else ""))
    with fails("BAD_DATA", "without source 'east'.*--no-leave-out"):
        read_dataset(sourced(folder, lambda n: "east" if n else "west")).without("east")


@pytest.mark.parametrize(
    ("task", "header", "cells", "classes", "names", "targets"),
    [
        (
            "multilabel",
            "label",
            ["Mass|fluid", "No Finding", "mass"],
            None,
            ["fluid", "Mass"],
            [(1, 1), (0, 0), (0, 1)],
        ),
        (
            "multilabel",
            "mass;fluid",
            ["1;no", "0;Yes"],
            ["Fluid", "mass"],
            ["Fluid", "mass"],
            [(0, 1), (1, 0)],
        ),
        ("regression", "label", ["61,5", "-2e1"], None, ["value"], [(61.5,), (-20,)]),
        ("regression", "age;label", ["3;old", "4.5;young"], ["age"], ["age"], [(3,), (4.5,)]),
    ],
)
def test_findings_and_values(tmp_path, task, header, cells, classes, names, targets):
    rows = [f"{n}.png;{cell}" for n, cell in enumerate(cells)]
    (tmp_path / "a.csv").write_text("\n".join([f"file;{header}", *rows]))
    found, entries = list_targets(tmp_path / "a.csv", task, classes)
    assert (found, [entry.targets for entry in entries]) == (names, targets)


@pytest.mark.parametrize(
    ("task", "cell", "cause"),
    [
        ("multilabel", "-1", "must be 0 or 1"),
        ("multilabel", "", "must be 0 or 1"),
        ("regression", "nan", "must be a number"),
        ("regression", "1,250", "could mean two things"),
        ("regression", "1", "all training images are alike"),
    ],
)
def test_a_doubtful_cell_is_never_guessed(tmp_path, task, cell, cause):
    (tmp_path / "a.csv").write_text(f"file;x\na.png;1\nb.png;{cell}")
    with fails("BAD_DATA", cause):
        list_targets(tmp_path / "a.csv", task, ["x"])


def test_whole_photographs_are_cropped_and_crops_are_left_alone(tmp_path):
    eye = Image.fromarray(retina()).reduce(3)
    blind = eye.copy()
    ImageDraw.Draw(blind).circle((235, 235), 228, (190, 80, 50))
    for name, image in {"whole": eye, "crop": eye.crop((10, 155, 140, 285)), "blind": blind}.items():
        image.save(tmp_path / f"{name}.png")
    whole, crop = crop_to_discs(
        [Example(tmp_path / f"{name}.png", 0, name) for name in ("whole", "crop", "blind")]
    )
    assert whole.region == pytest.approx((10, 160, 120, 120), abs=15)
    assert (crop.group, crop.region) == ("crop", None)


def test_a_point_is_doubtful_only_among_decimal_commas(tmp_path):
    (tmp_path / "a.csv").write_text("file;x\na.png;0.5\nb.png;1.250")
    assert list_targets(tmp_path / "a.csv", "regression", ["x"])[1][1].targets == (1.25,)
    (tmp_path / "a.csv").write_text("file;x\na.png;0,5\nb.png;1.250")
    with fails("BAD_DATA", "could mean two things"):
        list_targets(tmp_path / "a.csv", "regression", ["x"])
