from dataclasses import replace

import numpy as np

import alterscope
from alterscope.cli.batch import find_model
from alterscope.results.parts import pixels
from alterscope_services.frontends.study.design import SIDES, Design, Planted
from alterscope_services.frontends.study.items import Builder
from samples import CLASSES, SIZE
from support import fails
from variants import variant


def test_the_planted_model_stands_on_each_side_in_turn_and_no_caption_marks_it(
    tiny, textures, tmp_path, monkeypatch
):
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "torch")
    cropped = {"size": SIZE, "crop": 0.9}  # so that its pictures can be told from the other's
    bundles = [
        variant(tiny, textures, tmp_path / "honest", CLASSES),
        variant(tiny, textures, tmp_path / "planted", CLASSES, preprocessing=cropped),
    ]
    design = Design(title="", planted=Planted(count=4))
    with alterscope.local(bundles) as client:
        honest, planted = find_model(client, "honest"), find_model(client, "planted")
        builder = Builder(client, honest, textures, seed=0)
        pages = list(builder.pages(design, planted, None))
        assert sorted(item.truth for item, _ in pages) == sorted(SIDES * 2)
        for item, pictures in pages:
            assert not any(word in "".join(item.captions) for word in ("honest", "planted", "%"))
            own = client.counterfactual(textures / item.source, "planted", frames=2, alternatives=0).image
            matches = [np.array_equal(pixels(pictures[index]), own) for index in (1, 4)]
            assert matches == [side == item.truth for side in SIDES]
        with fails("INVALID_ARGUMENT", "must be another model"):
            list(builder.pages(design, honest, None))
        with fails("UNSUPPORTED_BY_MODEL", "planted can't give counterfactuals"):
            next(builder.pages(design, replace(planted, counterfactuals=False), None))
