import io

import numpy as np
import pytest
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from alterscope.results.plots import Picture, figure
from samples import dicom_file, dicom_image, texture

DOTS = texture("dots", 100)


def test_every_result_plots_and_a_map_has_a_colour_bar(client):
    results = {
        "classify": client.classify(DOTS, "tiny"),
        "explain": client.explain(DOTS, "tiny", method="cam"),
        "counterfactual": client.counterfactual(DOTS, "tiny", frames=2),
        "audit": client.audit([DOTS], "tiny", quick=True),
        "generate": client.generate("colon"),
    }
    for name, result in results.items():
        made, file = result.plot(), io.BytesIO()
        made.savefig(file, format="pdf")
        assert file.getvalue().startswith(b"%PDF")
        assert any(axes.child_axes for axes in made.axes) == (name in ("explain", "counterfactual"))
        assert not made.findobj(AnchoredSizeBar)
    assert np.array_equal(results["explain"].plot().axes[0].images[0].get_array(), DOTS)


def test_a_scale_bar_has_its_true_length():
    (bar,) = figure([Picture(DOTS, "$", microns_across=320)], "").findobj(AnchoredSizeBar)
    assert bar.txt_label.get_text() == "100 µm"
    assert bar.size_bar.get_children()[0].get_width() == pytest.approx(20)


def test_a_report_names_its_image_but_no_patient(client, tile, tmp_path):
    frames = dicom_image(np.stack([DOTS, DOTS]), ImageLaterality="L", StudyDate="20260301")
    (tmp_path / "<i>.dcm").write_bytes(dicom_file(frames))
    result = client.classify(tmp_path / "<i>.dcm", "tiny", frame=1)
    assert result.image_name == "<i>.dcm, frame 1, left side, 2026-03-01"
    assert "&lt;i&gt;.dcm, frame 1" in result.html
    assert "SECRET" not in result.html
    assert "SYNTHETIC" not in result.html
    assert "SYNTHETIC" in client.explain(client.generate("colon").png, "colon", method="cam").html
