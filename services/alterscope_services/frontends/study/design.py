"""A study's design: its stages, questions and weights. `colorectal.toml` is the default."""

from pathlib import Path

from pydantic import Field, PositiveFloat, PositiveInt

from alterscope.client import Method
from alterscope_services.core.configuration import Section

DEFAULT = Path(__file__).with_name("colorectal.toml")

REAL, SYNTHETIC, UNSURE = "real", "synthetic", "can't tell"
PRESENT, ABSENT = "present", "absent"
PATTERNS = ["kept", "partly lost", "lost"]
SCALE = ["1", "2", "3", "4", "5"]


class Turing(Section):
    count: int = Field(ge=2, multiple_of=2)
    question: str


class Features(Section):
    count: PositiveInt
    question: str
    threshold: float = Field(default=0.5, gt=0, le=1)
    positive: str | None = None
    weights: dict[str, PositiveFloat] = Field(min_length=1)


class Reconstruction(Section):
    count: PositiveInt
    pattern: str
    realism: str


class Usefulness(Section):
    questions: list[str] = Field(min_length=1)


class Attribution(Section):
    count: PositiveInt
    question: str
    methods: list[Method] = Field(min_length=1)


class Design(Section):
    title: str
    turing: Turing | None = None
    features: Features | None = None
    reconstruction: Reconstruction | None = None
    usefulness: Usefulness | None = None
    attribution: Attribution | None = None


STAGES = {
    "turing": "Real or synthetic",
    "features": "Features",
    "reconstruction": "Reconstruction",
    "usefulness": "Usefulness",
    "attribution": "Attribution",
}
