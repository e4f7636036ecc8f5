import csv
import re
import shutil
import sqlite3

import pytest
from playwright.sync_api import expect

from alterscope_services.core.configuration import read_configuration
from alterscope_services.frontends.study.design import DEFAULT, Design
from alterscope_services.frontends.study.figures import alpha, diagnosis, figures, turing
from alterscope_services.frontends.study.store import Answer, Item, Study
from support import daemon, fails, free_port, run

FORMULA = '=HYPERLINK("x") <script>alert(1)</script>'


@pytest.fixture(scope="module")
def built(client, tmp_path_factory):
    """Drawn tiles stand in for the real ones."""
    folder = tmp_path_factory.mktemp("study")
    (folder / "images").mkdir()
    (folder / "images/broken.png").write_text("text")
    for seed in range(14):
        label = ["benign", "adenocarcinoma"][seed % 2]
        (folder / f"images/=<b>{seed}.png").write_bytes(client.generate("colon", label=label, seed=seed).png)
    design = (
        DEFAULT.read_text()
        .replace("count = 2\n", "count = 1\n")
        .replace("= 20", "= 8")
        .replace("= 10", "= 2")
    )
    (folder / "small.toml").write_text(re.sub(r"methods = .*", 'methods = ["scim", "cam"]', design))
    command = [
        "study",
        "create",
        "colon",
        folder / "images",
        "-o",
        folder / "study",
        "--server",
        client.address,
    ]
    assert "too few usable images" in run(*command, status=1).stderr
    assert "Wrote 15 items" in run(*command, "--config", folder / "small.toml", "--readers", 3).stdout
    assert "holds a study" in run(*command, status=1).stderr
    return folder / "study"


@pytest.fixture
def folder(built, tmp_path):
    return shutil.copytree(built, tmp_path / "study")


def test_nothing_tells_real_from_synthetic_and_each_reader_has_an_order(page, folder):
    study, pages, pictures = Study(folder), set(), set()
    assert len({tuple(study.order(token)) for token in study.readers}) == 3
    with daemon("study", "serve", folder, "--port", 0) as server:
        link = server.find(r"done: (\S+)")
        assert page.request.get(f"{link}/1/0.png").status == page.request.get(f"{link}x").status == 404
        for position in range(8):
            pages.add(
                re.sub(
                    rf'(?<=[/">]){position}(?=[/" ])',
                    "N",
                    page.request.get(link).text().replace(link[-24:], ""),
                )
            )
            picture = page.request.get(f"{link}/{position}/0.png")
            pictures.add((len(picture.body()), picture.body()[:48], tuple(sorted(picture.headers))))
            page.request.post(f"{link}/{position}", form={"q0": "real", "next": ""})
    assert len(pictures) == 1
    assert len({re.sub(r"/[0N]\.png", "", text) for text in pages}) == 1


def test_a_reader_goes_on_after_a_killed_server_and_their_text_stays_text(page, folder):
    port = free_port()
    with daemon("study", "serve", folder, "--port", port) as server:
        page.goto(server.find(r"done: (\S+)"))
        page.get_by_label("real", exact=True).check()
        page.get_by_role("button", name="Next").click()
        page.get_by_label("can't tell").check()
        expect(page.locator("#status")).to_have_text("Saved.")
    with daemon("study", "serve", folder, "--port", port):
        page.reload()
        expect(page.get_by_label("can't tell")).to_be_checked()
        page.request.post(f"{page.url}/0", form={"q0": "synthetic", "next": ""})  # an old tab changes nothing
        for position in range(1, 15):
            expect(page.locator("header")).to_contain_text(f"{position} of 15 done")
            page.wait_for_load_state()
            assert page.evaluate("[...document.images].every((image) => image.naturalWidth)")
            for choice in page.locator("fieldset label:first-of-type input").all():
                choice.check()
            for comment in page.locator("textarea").all():
                comment.fill(FORMULA)
            page.get_by_role("button", name="Next").click()
        expect(page.locator("h1")).to_have_text("Thank you")

    run("study", "report", folder)
    answers, found = (
        list(csv.DictReader((folder / f"{name}.csv").read_text("utf-8-sig").splitlines()))
        for name in ("answers", "figures")
    )
    assert not any(cell.startswith("=") for row in answers for cell in row.values())
    assert f"'{FORMULA}" in [row["answer"] for row in answers]
    values = {row["figure"]: row["value"] for row in found}
    assert [values[name] for name in ("accuracy", "fool rate", "sensitivity", "specificity")] == [
        "0.5",
        "1.0",
        "1.0",
        "0.0",
    ]
    page.goto((folder / "report.html").as_uri())
    expect(page.locator("blockquote").first).to_contain_text(FORMULA)
    assert page.locator("script, b").count() == 0


def test_the_thesiss_counts_give_its_figures():
    counts = {"real": (104, 13, 13), "synthetic": (78, 39, 13)}
    said = ("real", "synthetic", "can't tell")
    found = turing(
        [(truth, a) for truth in counts for a, n in zip(said, counts[truth], strict=True) for _ in range(n)]
    )
    assert (found["accuracy"].value, found["fool rate"].value) == (0.55, 0.7)
    benign, cancerous = (68.40, 67.36, 77.43, 51.04, 29.51), (64.93, 69.44, 81.75, 73.02, 86.11)
    found = diagnosis([(s in cancerous, s / 100) for s in benign + cancerous], 0.5)
    assert (found["sensitivity"].value, found["specificity"].value) == (1, 0.2)


def test_the_index_is_the_weighted_share_averaged_over_readers():
    design = read_configuration(DEFAULT, Design)
    item = Item(
        "features", "", [(name, ["present", "absent"]) for name in design.features.weights], truth="benign"
    )
    seen = {1: "ppaaa", 2: "aaapa"}  # 2 of 4, and half of one
    answers = [
        Answer(r, 7, q, "present" if c == "p" else "absent") for r in seen for q, c in enumerate(seen[r])
    ]
    found = {figure.name: figure.estimate.value for figure in figures(design, {7: item}, answers)}
    assert found["S of item 7, drawn as benign"] == pytest.approx((0.5 + 0.125) / 2)


def test_alpha_on_a_case_worked_by_hand():
    # Ten units of two answers: 14 zeros and 6 ones, and four units that disagree. 1 - 19 * 4 / (14 * 6).
    assert alpha(zip("0100000010", "1110010000", strict=True), numeric=False) == pytest.approx(1 - 76 / 84)
    assert alpha(["11", "55", "3"], numeric=True) == 1
    assert alpha(["12", "45"], numeric=True) == pytest.approx(1 - 4 / (80 / 3))


def test_a_study_of_a_later_format_is_refused(folder):
    sqlite3.connect(folder / "study.sqlite").execute("PRAGMA user_version = 2").connection.close()
    with fails("BAD_DATA", "isn't in format 1"):
        Study(folder)
