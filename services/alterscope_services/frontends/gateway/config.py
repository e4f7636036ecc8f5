"""The gateway's configuration. docs/pacs.md explains each field."""

import contextlib
import ipaddress
import json
import re
import socket
import ssl
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from pydicom import Dataset

from alterscope.client import METHODS
from alterscope.connection import is_loopback
from alterscope.errors import AlterscopeError, Reason
from alterscope.slides import WHOLE_SLIDE_UID
from alterscope_services.core.configuration import FilePath, Section
from alterscope_services.core.serving.security import tls_context
from alterscope_services.core.settings import LOOPBACK


def _shaped(pattern: str, shape: str) -> AfterValidator:
    """A check against a pattern, whose message says in words what is wanted."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} isn't {shape}")
        return text

    return AfterValidator(check)


AeTitle = Annotated[str, _shaped(r"[ -\[\]-~]{1,16}", "1 to 16 ASCII characters, without a backslash")]
Name = Annotated[str, _shaped(r"[\w-]+", "made of letters, digits, - and _")]
Uid = Annotated[str, _shaped(r"[\d.]+", "a UID, such as 1.2.840.10008.5.1.4.1.1.77.1.5.1")]
Url = Annotated[str, _shaped(r"https?://.*", "a URL that starts with https:// or http://")]
Pipeline: Any = Literal[(*METHODS, "classify", "counterfactual", "scan")]
Port = Annotated[int, Field(ge=0, le=65535)]


class Tls(Section):
    certificate: FilePath
    key: FilePath
    authority: FilePath  # vouches for senders and destinations

    def context(self, server: bool) -> ssl.SSLContext:
        protocol = ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT
        context = tls_context(protocol, self.certificate, self.key)
        context.verify_mode, context.minimum_version = ssl.CERT_REQUIRED, ssl.TLSVersion.TLSv1_2
        try:
            context.load_verify_locations(self.authority)
        except OSError:
            raise AlterscopeError(
                Reason.INVALID_ARGUMENT, f"{self.authority} is no PEM certificate"
            ) from None
        return context


class Sender(Section):
    ae_title: AeTitle
    address: str = Field(min_length=1)  # an address, a network or a host's name
    port: Port | None = None  # where it takes reports of storage commitment

    def is_at(self, address: str) -> bool:
        with contextlib.suppress(ValueError):
            return ipaddress.ip_address(address) in ipaddress.ip_network(self.address, strict=False)
        with contextlib.suppress(OSError, UnicodeError):
            return address in {found[4][0] for found in socket.getaddrinfo(self.address, None)}
        return False


class Destination(Section):
    """A C-STORE receiver, or with `url` a DICOMweb server."""

    ae_title: AeTitle | None = None
    host: str = LOOPBACK
    port: Port | None = None
    tls: bool | None = None  # default: beyond loopback
    url: Url | None = None
    token_file: FilePath | None = None
    authority: FilePath | None = None  # of an https server; default: the public ones
    compress: bool = True  # without loss, if it accepts that

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if (self.ae_title or self.port) if self.url else not (self.ae_title and self.port):
            raise ValueError("give either ae_title, host and port, or a url")
        return self

    @property
    def is_local(self) -> bool:
        return is_loopback(urlsplit(self.url).hostname or "" if self.url else self.host)

    @property
    def is_encrypted(self) -> bool:
        return (
            self.url.startswith("https") if self.url else not self.is_local if self.tls is None else self.tls
        )


class Rule(Section):
    called_ae_title: AeTitle | None = None
    modality: str | None = None
    sop_class: Uid | None = None
    model: str
    pipeline: Pipeline = "scim"
    target: str | None = None
    frame: NonNegativeInt | None = None
    send_to: list[str] = Field(min_length=1)
    # For a scan. Other rules leave them out of their JSON, by which the spool knows a repeat.
    model_mpp: PositiveFloat | None = Field(None, exclude_if=lambda value: value is None)
    top: NonNegativeInt | None = Field(None, exclude_if=lambda value: value is None)

    @model_validator(mode="after")
    def _suits_its_pipeline(self) -> Self:
        if self.pipeline != "scan" and (self.model_mpp or self.top is not None):
            raise ValueError('model_mpp and top are for pipeline = "scan"')
        if self.pipeline == "scan" and self.frame is not None:
            raise ValueError("a scan takes a whole slide, and no frame")
        return self

    @property
    def task(self) -> str:
        """What it does to an image. Later results of the same task replace earlier ones."""
        scan = [self.model_mpp, self.top] if self.pipeline == "scan" else []
        return json.dumps([self.model, self.pipeline, self.target, self.frame, *scan])

    def matches(self, called: str, dataset: Dataset) -> bool:
        return (
            (self.pipeline == "scan") == (dataset.get("SOPClassUID") == WHOLE_SLIDE_UID)
            and self.called_ae_title in (None, called)
            and (not self.modality or self.modality.upper() == str(dataset.get("Modality", "")).upper())
            and self.sop_class in (None, dataset.get("SOPClassUID"))
        )


class Config(Section):
    spool: FilePath
    ae_title: AeTitle = "ALTERSCOPE"
    host: str = LOOPBACK
    port: Port = 11112
    metrics_port: Port = 12112
    health_port: Port = 13112
    tls: Tls | None = None
    allow_plain_dicom: bool = False
    orchestrator: str | None = None  # default: the gateway starts its own services
    models: list[FilePath] = Field(default_factory=list)  # for those
    timeout_seconds: PositiveFloat = 900
    analyses_at_once: PositiveInt | None = None
    series_quiet_seconds: PositiveFloat = 30
    series_wait_seconds: PositiveFloat = 3600
    keep_days: PositiveFloat = 14
    history_days: PositiveFloat = 365
    reserve_megabytes: NonNegativeInt = 500
    senders: list[Sender] = Field(min_length=1)
    destinations: dict[Name, Destination]
    rules: list[Rule] = Field(min_length=1)

    @property
    def workers(self) -> int:
        """Enough to keep several replicas busy; its own services have only this machine's cores."""
        return self.analyses_at_once or (8 if self.orchestrator else 2)

    @property
    def reserve_bytes(self) -> int:
        return self.reserve_megabytes * 2**20

    def rules_for(self, called: str | None, dataset: Dataset) -> list[Rule]:
        return [rule for rule in self.rules if rule.matches(called or self.ae_title, dataset)]

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if unknown := {name for rule in self.rules for name in rule.send_to} - set(self.destinations):
            raise ValueError(f"a rule sends to {min(unknown)!r}, which isn't among the destinations")
        if self.orchestrator and self.models:
            raise ValueError("with an orchestrator, give the models to it and not to the gateway")
        plain = [] if self.tls or is_loopback(self.host) else ["the gateway"]
        for name, destination in self.destinations.items():
            if destination.is_encrypted and not destination.url and not self.tls:
                raise ValueError(
                    f"destination {name} needs [tls], or tls = false and allow_plain_dicom = true"
                )
            if not destination.is_encrypted and not destination.is_local:
                plain.append(f"destination {name}")
        if plain and not self.allow_plain_dicom:
            raise ValueError(f"{plain[0]} is beyond loopback: use TLS, or write allow_plain_dicom = true")
        return self
