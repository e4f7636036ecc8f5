import numpy as np
from PIL import Image

from support import run


def test_samples_follow_their_seed_and_label(client):
    first, again, other = (client.generate("colon", label="adenocarcinoma", seed=seed) for seed in (1, 1, 2))
    assert first.png == again.png != other.png
    assert first.prediction.label == other.prediction.label == "adenocarcinoma"
    assert client.generate("colon", label="adenocarcinoma", seed=1, truncation=0.2).png != first.png


def test_generate_writes_each_class_and_the_mixing_grids(client, tile, tmp_path):
    run("generate", "--model", "colon", "-o", tmp_path, "--count", 2, "--server", client.address)
    assert np.array_equal(Image.open(tmp_path / "benign/synthetic-00000.png"), tile)
    assert len(list(tmp_path.glob("adenocarcinoma/*.png"))) == 2
    run("generate", "--model", "colon", "-o", tmp_path, "--mixing", "--server", client.address)
    grids = [
        np.asarray(Image.open(tmp_path / f"synthetic-{n}-mixing.png")) for n in ("coarse", "middle", "fine")
    ]
    assert np.array_equal(grids[0][:228], grids[2][:228])  # the columns' sources
    assert len({grid[228:, 228:].tobytes() for grid in grids}) == 3


def test_the_atlas_separates_the_classes_in_w_and_not_in_z(client):
    points = client.atlas("colon", samples=60).points
    labels = np.array([point.label for point in points])

    def neighbours_agree(positions):
        distances = np.linalg.norm(np.array(positions)[:, None] - positions, axis=2)
        return np.mean(labels[distances.argsort(1)[:, 1]] == labels)

    assert neighbours_agree([point.w_position for point in points]) > 0.95
    assert neighbours_agree([point.z_position for point in points]) < 0.8
