"""How the services run. Each field is read from the environment as ALTERSCOPE_<NAME>."""

from pathlib import Path
from typing import Literal

from platformdirs import user_cache_path
from pydantic import Field, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from alterscope.errors import AlterscopeError, Reason

PORTS = {"orchestrator": 50051, "classifier": 50052, "explainer": 50053, "generator": 50054, "encoder": 50055}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ALTERSCOPE_", env_ignore_empty=True)

    engine: Literal["onnx", "torch"] = "onnx"
    threads: PositiveInt | None = None  # for one forward pass; default: one for each core
    cache: Path = Field(default_factory=lambda: user_cache_path("alterscope"))

    # Where an orchestrator that runs alone finds the others.
    classifier_address: str = f"127.0.0.1:{PORTS['classifier']}"
    explainer_address: str = f"127.0.0.1:{PORTS['explainer']}"
    generator_address: str = f"127.0.0.1:{PORTS['generator']}"
    encoder_address: str = f"127.0.0.1:{PORTS['encoder']}"


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problem = error.errors()[0]
        name = f"ALTERSCOPE_{problem['loc'][0]}".upper()
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"{name} is {problem['input']!r}: {problem['msg']}"
        ) from None
