"""An audit must find the reason that a ruled model is known to have."""

import contextlib
import csv
import io
import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageFilter

from alterscope import Audit
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope_services.audit.concepts import Concept
from alterscope_services.audit.intake import SAMPLE, Intake, Row
from alterscope_services.audit.verdict import concept_pictures
from alterscope_services.core.bundles.heads import Softmax
from alterscope_services.core.steps import finish
from alterscope_services.orchestrator.audit import audit_cohort
from alterscope_services.orchestrator.subject import Subject
from ruled import between, blueness, roughness, surveyed
from samples import encode, texture
from support import fails, run

RNG = np.random.default_rng(0)
PLAIN = [texture(kind, seed) for seed in range(20) for kind in ("dots", "stripes")]


def tint(image):
    return (image * (0.4, 0.9, 1)).astype(np.uint8)


def blur(image):
    return np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(1)))


def mark(image, place=None):
    (y, x), image = place or RNG.integers(2, 55, 2), image.copy()
    image[y : y + 7, x : x + 7] = (0, 255, 0)
    return image


def greenness(image):
    return min(30, ((image[..., 1].astype(int) - image[..., 0] - image[..., 2]) > 150).sum())


def stripiness(image):
    grey = image.mean(2)
    return max(grey.mean(axis).std() for axis in (0, 1)) / grey.std()


def audit(rule, images, folder, quick=False, columns=None, by="", **bundle):
    model = surveyed(rule, images[:1], folder, **bundle)
    messages = (
        pb.CohortImage(name=f"{n}.png", image=encode(image), **(columns[n] if columns else {}))
        for n, image in enumerate(images)
    )
    start = pb.AuditStart(parameters={"quick": quick, "by": by})
    steps = audit_cohort(
        model, start, messages, lambda asked: contextlib.nullcontext(Subject.open(asked, model))
    )
    return Audit(finish(steps))


def figure(result, measure, of=""):
    return next(f for f in result.figures if f.measure == measure and f.of.startswith(of))


@pytest.mark.parametrize(
    ("plant", "measure", "kind", "words"),
    [
        (tint, blueness, "colour", "leans on colour"),
        (blur, roughness, "sharpness", "leans on sharpness"),
        (mark, greenness, "pattern", "One small pattern carries yes"),
        (lambda image: mark(image, (1, 56)), greenness, "pattern", "in a corner carries yes"),
    ],
)
def test_the_top_finding_is_the_planted_one(tmp_path, plant, measure, kind, words):
    planted = [plant(image) for image in PLAIN[20:]]
    result = audit(between(measure, PLAIN[:20], planted), PLAIN[:20] + planted, tmp_path)
    assert result.findings[0].kind == kind
    assert words in result.findings[0].text
    assert result.reliance["structure" if kind == "pattern" else kind] > 0.75
    assert all(f.low <= f.value <= f.high for f in result.figures)
    if kind == "pattern":
        assert figure(result, "removing it", "1: yes").value > 0.8
        assert figure(result, "pasting it", "1: yes").value > 0.8


def test_the_patch_that_is_shown_whole_is_not_under_the_stamp():
    members = [
        SimpleNamespace(index=0, box=(slice(top, top + 16), slice(0, 16)), removed=top, pasted=top)
        for top in (0, 30)
    ]
    found = SimpleNamespace(cohort=SimpleNamespace(images=np.zeros((1, 64, 64, 3))))
    assert concept_pictures(found, Concept("yes", members))[-1].image == 30
    assert concept_pictures(found, Concept("yes", members[:1]))[-1].image == 0


def test_an_honest_model_relies_on_structure_and_is_steady(tmp_path):
    result = audit(between(stripiness, PLAIN[::2], PLAIN[1::2]), PLAIN, tmp_path)
    assert [finding.kind for finding in result.findings] == ["structure"]
    assert result.reliance["structure"] > 0.75
    assert figure(result, "exposure").value == figure(result, "JPEG").value == 0
    assert figure(result, "on the rim", "yes").value == pytest.approx(0.56, abs=0.15)


def test_a_half_and_half_model_is_caught(tmp_path):
    images = [tint(image) if n % 2 else image for n, image in enumerate(PLAIN)]
    rules = [between(measure, images[::2], images[1::2]) for measure in (stripiness, blueness)]
    result = audit(lambda image: sum(rule(image) for rule in rules), images, tmp_path, quick=True)
    assert [finding.kind for finding in result.findings[:2]] == ["colour", "structure"]
    assert result.reliance["colour"] == pytest.approx(0.5, abs=0.12)


def test_fragility_is_found_and_a_subject_with_an_upright_is_not_turned(tmp_path):
    upright = [(image * np.linspace(0.3, 1, 64)[:, None, None]).astype(np.uint8) for image in PLAIN]
    middle = np.median([image.mean() for image in upright])
    result = audit(lambda image: image.mean() - middle, upright, tmp_path, quick=True)
    assert "fragile" in [finding.kind for finding in result.findings]
    assert figure(result, "exposure").value > 0.25
    assert {f.measure for f in result.figures} & {"mirror", "quarter turn"} == {"mirror"}


def test_labels_and_groups_show_what_would_do_without_the_model(tmp_path):
    images = [tint(image) if n % 2 else image for n, image in enumerate(PLAIN)]
    columns = [{"label": ["No", "yes"][n % 2], "group": ["north", "=south"][n % 2]} for n in range(40)]
    columns[0]["label"], columns[1]["label"] = "yes", "cat"
    result = audit(between(stripiness, PLAIN[::2], PLAIN[1::2]), images, tmp_path, True, columns, "site")
    accuracy = figure(result, "accuracy of the model")
    assert (accuracy.value, accuracy.images) == (pytest.approx(38 / 39), 39)
    assert figure(result, "accuracy of the model", "north").value == pytest.approx(19 / 20)
    confounded, limit = result.findings[-2:]
    assert "colour alone" in confounded.text and "the group alone" in confounded.text
    assert "'cat'" in limit.text
    assert [row["site"] for row in csv.DictReader(io.StringIO(result.table))][:2] == ["north", "'=south"]


@pytest.mark.parametrize(("task", "label"), [("multilabel", "a | b"), ("regression", "1|2")])
def test_other_kinds_of_model_are_audited(tmp_path, task, label):
    images = PLAIN[:20] + list(map(tint, PLAIN[20:]))
    rules = between(blueness, images[:20], images[20:]), between(stripiness, PLAIN[::2], PLAIN[1::2])
    columns = [{"label": label}] * 40
    result = audit(
        lambda i: [rule(i) for rule in rules], images, tmp_path, True, columns, classes="ab", task=task
    )
    by_output = [
        f.value for f in result.figures if f.section == "reliance" and f.measure == "colour" and f.of
    ]
    assert sorted(by_output) == pytest.approx([0, 1], abs=0.15)
    assert any(f.section == "labels" for f in result.figures)


@pytest.mark.parametrize(
    ("count", "words"), [(1, "too few images (1)"), (12, "all 12 images one answer, yes")]
)
def test_what_cannot_be_measured_is_said_and_the_rest_goes_on(tmp_path, count, words):
    result = audit(lambda image: 1, PLAIN[:count], tmp_path)
    assert words in result.summary
    assert result.reliance == {"colour": None, "sharpness": None, "structure": None}
    assert figure(result, "focus").images == count
    json.dumps(result.record, allow_nan=False)


def test_only_a_bounded_sample_is_kept_and_a_rare_answer_is_in_it():
    intake = Intake(Softmax(["no", "yes"]), np.random.default_rng(0))
    for number in range(5000):
        intake.add(Row("", "", "", logits=np.array([0, 1 if number % 1000 == 0 else -1])), np.zeros(1))
    rows, _ = intake.sample()
    assert len(rows) == SAMPLE // 2 + 5
    assert sum(row % 1000 == 0 for row in rows) == 5
    assert np.median(rows) > 1500


def test_the_command_takes_a_folder_or_a_table_with_bad_files(client, textures, tmp_path):
    paths = sorted(textures.glob("*/*.png"))[::2]
    rows = [f"{path};{path.parent.name};{'AB'[n % 2]}" for n, path in enumerate(paths)]
    (tmp_path / "<b>.png").write_text("no image")
    (tmp_path / "t.csv").write_text(
        "\n".join(["File;Label;Site", *rows, "<b>.png;dots;A", "gone.png;dots;A"])
    )
    options = "--model", "tiny", "-o", tmp_path / "out", "--quick", "--server", client.address
    printed = run("audit", tmp_path / "t.csv", "--by", "site", *options).stdout
    assert "2 of 23 files couldn't be used" in printed
    record = json.loads((tmp_path / "out/record.json").read_text())
    assert (record["kind"], record["images"], record["files"]) == ("audit", 21, ["images.csv", "report.html"])
    assert sum(record["reliance"].values()) == pytest.approx(1, abs=0.002)
    assert "<b>.png" not in (tmp_path / "out/report.html").read_text()
    assert "--force" in run("audit", textures, *options, status=1).stderr

    from_folder = client.audit(textures, "tiny", quick=True)
    assert figure(from_folder, "accuracy of the model").images == 42
    assert from_folder.findings[0].kind == "structure"  # though a blur that erased the dots would turn it
    assert client.audit(paths[:3], "tiny", quick=True).images == 3
    with fails("BAD_DATA", "columns file, ward"):
        client.audit(tmp_path / "t.csv", "tiny", by="ward")
    with fails("BAD_DATA", "none of the 1 files could be used"):
        client.audit([b"text"], "tiny")
    with fails("UNKNOWN_MODEL", "lung"):
        client.audit(textures, "lung")
