"""Exporting in a helper process, so that a server is spared the gigabyte that torch and a trace leave behind.

Each request is a line of JSON. Each answer is one too, and the model's bytes follow it.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import Manifest
from alterscope_services.core.engines.network import TORCH_LOCK, Blueprint, ExportError, Network
from alterscope_services.core.serving.process import run_as_child

IDLE_SECONDS = 3  # a call's next network comes sooner, and then needn't wait for torch to load again


class Exporter:
    """Where torch is loaded already there is no helper, unless it must work `apart` from torch's users."""

    def __init__(self, apart: bool = False) -> None:
        self._helper: Any = None
        self._apart, self._closed = apart, False
        self._lock, self._exports = threading.Lock(), 0

    def __call__(self, network: Network, dynamic: bool) -> bytes:
        if "torch" in sys.modules and not self._apart:
            return _export(network, dynamic)
        with self._lock:
            self._exports += 1
            try:
                return self._ask(network, dynamic)
            finally:
                timer = threading.Timer(IDLE_SECONDS, self._dismiss, [self._exports])
                timer.daemon = True
                timer.start()

    def close(self) -> None:
        """Give up the export that is under way, and refuse any other."""
        self._closed = True
        if self._helper:
            self._helper.kill()
            self._helper.wait()

    def _ask(self, network: Network, dynamic: bool) -> bytes:
        if self._closed:
            raise ExportError
        if not self._helper or self._helper.poll() is not None:
            command = [sys.executable, "-P", "-m", __name__]
            self._helper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        bundle = network.bundle
        described = [bundle.name, bundle.hash, str(bundle.folder), bundle.manifest.model_dump()]
        self._helper.stdin.write(_line([*described, vars(network.blueprint), network.arguments, dynamic]))
        self._helper.stdin.flush()
        answer = json.loads(self._helper.stdout.readline() or "{}")
        if "reason" in answer:
            raise AlterscopeError(**answer) if answer["reason"] else ExportError()
        if len(model := self._helper.stdout.read(answer.get("size", 0))) != answer.get("size"):
            raise AlterscopeError(
                Reason.INTERNAL, f"exporting the {network.kind} ended with status {self._helper.wait()}"
            )
        return bytes(model)

    def _dismiss(self, exports: int) -> None:
        with self._lock:
            if self._helper and exports == self._exports and not self._closed:
                self._helper.communicate()


def _export(network: Network, dynamic: bool) -> bytes:
    with TORCH_LOCK:
        from alterscope_services.core.engines.export import check_export, export_onnx

        module, shapes = network.build()
        model = export_onnx(module, shapes, dynamic)
        if network.blueprint.of_classifier and network.bundle.classifier.library == "program":
            check_export(model, module, shapes)  # a user's own network may hold what no test has exported
        return model


def _line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"


def _answer(request: str) -> bytes:
    name, hash, folder, manifest, blueprint, arguments, dynamic = json.loads(request)
    bundle = Bundle(name, hash, Path(folder), Manifest.model_validate(manifest))
    try:
        model = _export(Network(bundle, Blueprint(**blueprint), tuple(arguments)), dynamic)
    except AlterscopeError as error:
        return _line({"reason": error.reason, "message": error.message})
    except ExportError:
        return _line({"reason": ""})
    return _line({"size": len(model)}) + model


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # if the server has gone, there is nothing to report
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the server's, which finishes its calls
    answers = run_as_child()
    for request in sys.stdin:
        answers.write(_answer(request))
        answers.flush()
    os._exit(0)  # unloading torch would only take time
