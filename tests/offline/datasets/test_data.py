import shutil
from collections import Counter

import h5py
import numpy as np
import pytest

from alterscope_services.core.bundles.manifest import Preprocessing
from alterscope_services.offline.datasets.dataset import Drawer, read_dataset
from alterscope_services.offline.datasets.sources import list_entries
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
