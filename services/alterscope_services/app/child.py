"""The process behind `alterscope.local()`.

Its arguments are bundle folders. It answers with one line of JSON, which holds its port or its
failure, and serves until its standard input closes: the system does that however the parent ends.
"""

import json
import os
import sys
from pathlib import Path

from alterscope.errors import AlterscopeError, Reason, not_installed
from alterscope_services.core.serving.process import take_standard_output


def main() -> None:
    answers = take_standard_output()
    try:
        from alterscope_services.app.server import Server
        from alterscope_services.core.bundles.catalog import Catalog
        from alterscope_services.core.settings import read_settings

        private = dict.fromkeys(("tls_certificate", "caller_authority", "caller_tokens"))
        server = Server(
            None, Catalog(map(Path, sys.argv[1:])), read_settings().model_copy(update=private), port=0
        )
        server.start()
        answer: dict[str, object] = {"port": server.port}
    except AlterscopeError as error:
        answer = {"reason": error.reason, "message": error.message}
    except ModuleNotFoundError as error:
        answer = {"reason": Reason.NOT_INSTALLED, "message": not_installed(error).message}
    answers.write(json.dumps(answer).encode() + b"\n")
    answers.flush()
    sys.stdin.buffer.read()
    os._exit(0)  # nothing needs saving, and a call under way must not outlive the parent


if __name__ == "__main__":
    main()
