"""Reading a TOML file into a checked model."""

import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails

from alterscope.errors import AlterscopeError, Reason
from alterscope.text import read_text

WORDS = {
    "extra_forbidden": "there is no such key here; check its spelling and its table",
    "missing": "is missing",
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, allow_inf_nan=False)


def _beside(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "") / path.expanduser()


# A path in a file is relative to that file.
FilePath = Annotated[Path, AfterValidator(_beside)]


def read_configuration[Model: Section](path: Path, model: type[Model]) -> Model:
    try:
        return model.model_validate(tomllib.loads(read_text(path)), context=path.absolute().parent)
    except tomllib.TOMLDecodeError as error:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"{path} isn't valid TOML: {error}") from None
    except ValidationError as error:
        problems = map(_describe, error.errors())
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"{path}: {'; '.join(problems)}") from None


def _describe(problem: ErrorDetails) -> str:
    """Such as "rules #2.model: is missing". A list's entries count from 1."""
    place = "".join(f" #{part + 1}" if isinstance(part, int) else f".{part}" for part in problem["loc"])
    words = WORDS.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    return f"{place[1:]}: {words}" if place else words
