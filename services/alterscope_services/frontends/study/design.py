"""A study's design: its stages, questions and weights."""

from pathlib import Path
from typing import NamedTuple

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from alterscope import AlterscopeError, Model, Reason
from alterscope.client import Method
from alterscope_services.core.configuration import Section, read_configuration

DEFAULT = Path(__file__).with_name("colorectal.toml")
# A ready design, by the classes that its questions are about. The positive one comes last.
READY = {
    ("benign", "adenocarcinoma"): DEFAULT,
    ("normal", "glaucoma"): Path(__file__).with_name("optic-disc.toml"),
}

REAL, SYNTHETIC, UNSURE = "real", "synthetic", "can't tell"
PRESENT, ABSENT = "present", "absent"
SIDES = ["model A", "model B"]
PATTERNS = ["kept", "partly lost", "lost"]
SCALE = ["1", "2", "3", "4", "5"]


class Question(Section):
    """A question with choices of its own. With none, it takes free text."""

    text: str = Field(min_length=1)
    choices: list[str]

    @field_validator("choices", mode="before")
    @classmethod
    def _distinct(cls, choices: object) -> object:
        if not isinstance(choices, list):
            return choices
        words = [" ".join(str(choice).split()) for choice in choices]  # numbers need no quotes
        if len(words) == 1 or len(set(words) - {""}) < len(words):
            raise ValueError("give two or more choices, each once, or none for free text")
        return words


def asked(question: str | Question, choices: list[str]) -> tuple[str, list[str]]:
    """The text and the choices; `choices` are for a question that has none of its own."""
    return (question, choices) if isinstance(question, str) else (question.text, question.choices)


class Stage(Section):
    questions: list[str | Question] = Field(default_factory=list)  # further ones, on each of its pages

    @property
    def further(self) -> list[tuple[str, list[str]]]:
        return [asked(question, SCALE) for question in self.questions]


class Turing(Stage):
    count: int = Field(ge=2, multiple_of=2)
    question: str


class Features(Stage):
    count: PositiveInt
    question: str
    threshold: float = Field(default=0.5, gt=0, le=1)
    positive: str | None = None
    weights: dict[str, PositiveFloat] = Field(min_length=1)


class Reconstruction(Stage):
    count: PositiveInt
    pattern: str | Question
    realism: str | Question


class Usefulness(Stage):
    questions: list[str | Question] = Field(min_length=1)


class Attribution(Stage):
    count: PositiveInt
    question: str | Question
    methods: list[Method] = Field(min_length=1)


class Planted(Stage):
    count: int = Field(default=6, ge=2, multiple_of=2)
    question: str = "Which model relies on something other than the disease?"


class Design(Section):
    title: str
    introduction: str = ""
    turing: Turing | None = None
    features: Features | None = None
    reconstruction: Reconstruction | None = None
    usefulness: Usefulness | None = None
    attribution: Attribution | None = None
    planted: Planted = Planted()  # it runs if there is a planted model


class Heading(NamedTuple):
    title: str
    instruction: str


STAGES = {
    "turing": Heading(
        "Real or synthetic", "Some pictures are real, and a computer drew the others. Judge each on its own."
    ),
    "features": Heading(
        "Features", "A computer redrew part of a real image, in the steps shown. Judge the large picture."
    ),
    "reconstruction": Heading("Reconstruction", "A computer tried to draw a real image again, unchanged."),
    "usefulness": Heading(
        "Usefulness", "A counterfactual is an image that was redrawn until the model changed its decision."
    ),
    "attribution": Heading("Attribution", "A map shows where the model found its evidence."),
    "planted": Heading(
        "Which model to trust",
        "Two models agree on this image. One learnt the disease, and one a shortcut. "
        "A and B change from page to page.",
    ),
}


def read_design(path: Path | None, model: Model) -> Design:
    """The file's design or else the model's ready one, checked, and with its positive class filled in."""
    if model.task != "multiclass":
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL, f"a study needs a model that gives one class; {model.name} doesn't"
        )
    positive = model.classes[-1]
    if path is None:
        classes = next((classes for classes in READY if set(classes) == set(model.classes)), None)
        if classes is None:
            raise AlterscopeError(
                Reason.INVALID_ARGUMENT,
                f"no questions are ready for the classes {', '.join(model.classes)}; "
                f"adapt a copy of {DEFAULT}, and pass it as --config",
            )
        path, positive = READY[classes], classes[-1]
    design = read_configuration(path, Design)
    if design.features:
        features = design.features.model_copy(update={"positive": design.features.positive or positive})
        design = design.model_copy(update={"features": features})
    _check(design, model)
    return design


def _check(design: Design, model: Model) -> None:
    if design.features and design.features.positive not in model.classes:
        raise AlterscopeError(Reason.UNKNOWN_CLASS, f"features.positive must be one of {model.classes}")
    drawn = [name for name in ("turing", "features", "reconstruction", "usefulness") if getattr(design, name)]
    if drawn and not model.generates:
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL,
            f"{model.name} has no generator; leave these out of the --config: {', '.join(drawn)}",
        )
    working = [method.name for method in model.methods]
    if design.attribution and not set(design.attribution.methods) <= set(working):
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL, f"attribution.methods must be among {', '.join(working)}"
        )
