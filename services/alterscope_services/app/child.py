"""The process behind `alterscope.local()`.

Its arguments are bundle folders, and the first line of its input is the token that callers must show. It
answers with one line of JSON, which holds its port or its failure, and each further line with its metrics.
It serves until its input closes: the system does that however the parent ends.
"""

import json
import os
import sys
from pathlib import Path

from alterscope.errors import AlterscopeError, Reason, not_installed
from alterscope_services.core.serving.process import run_as_child


def main() -> None:
    answers = run_as_child()

    def answer(**fields: object) -> None:
        answers.write(json.dumps(fields).encode() + b"\n")
        answers.flush()

    token = sys.stdin.readline().strip()
    try:
        from prometheus_client import generate_latest

        from alterscope_services.app.server import Server
        from alterscope_services.core.bundles.catalog import Catalog
        from alterscope_services.core.settings import read_settings

        server = Server.private(Catalog(map(Path, sys.argv[1:])), read_settings(), token)
        server.start()
    except AlterscopeError as error:
        return answer(reason=error.reason, message=error.message)
    except ModuleNotFoundError as error:
        return answer(reason=Reason.NOT_INSTALLED, message=not_installed(error).message)
    try:
        answer(port=server.port)
        for _ in sys.stdin:
            answer(metrics=generate_latest().decode())
    finally:
        os._exit(0)  # nothing needs saving, and a call under way must not outlive the parent


if __name__ == "__main__":
    main()
