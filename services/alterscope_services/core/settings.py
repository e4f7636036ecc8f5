"""How the services run. Each field is read from the environment as ALTERSCOPE_<NAME>."""

from pathlib import Path
from typing import Literal

from platformdirs import user_cache_path
from pydantic import Field, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from alterscope.errors import AlterscopeError, Reason

LOOPBACK = "127.0.0.1"
PORTS = {"orchestrator": 50051, "classifier": 50052, "explainer": 50053, "generator": 50054, "encoder": 50055}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ALTERSCOPE_", env_ignore_empty=True)

    engine: Literal["onnx", "torch", "torchscript", "tensorrt", "triton"] = "onnx"
    device: Literal["cpu", "cuda"] = "cpu"
    half: bool = True  # on a GPU, where the results stay within engines.parity.HALF_TOLERANCE
    threads: PositiveInt | None = None  # for one forward pass; default: one for each core
    cache: Path = Field(default_factory=lambda: user_cache_path("alterscope"))
    exports: Path | None = None  # the output of `alterscope export`
    graphs: Path | None = None  # the output of `alterscope export --format graphs`
    triton_address: str = f"{LOOPBACK}:8001"
    store: Path | None = None  # holds other versions of the bundles, for calls that name one by its hash

    max_calls: PositiveInt = 96  # at once; further ones are refused
    image_megabytes: PositiveInt = 1024  # for the decoded images of all calls

    tls_certificate: Path | None = None
    tls_key: Path | None = None
    caller_authority: Path | None = None  # callers must show a certificate that it has signed
    caller_tokens: Path | None = None  # callers must show one of its tokens

    # Where an orchestrator that runs alone finds the others.
    classifier_address: str = f"{LOOPBACK}:{PORTS['classifier']}"
    explainer_address: str = f"{LOOPBACK}:{PORTS['explainer']}"
    generator_address: str = f"{LOOPBACK}:{PORTS['generator']}"
    encoder_address: str = f"{LOOPBACK}:{PORTS['encoder']}"


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problem = error.errors()[0]
        name = f"ALTERSCOPE_{problem['loc'][0]}".upper()
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"{name} is {problem['input']!r}: {problem['msg']}"
        ) from None
