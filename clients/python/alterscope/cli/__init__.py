"""The `alterscope` command. Other packages add commands through the `alterscope.commands` entry point."""

import os
import sys
from importlib.metadata import entry_points

from alterscope.cli.commands import app
from alterscope.cli.output import print_error
from alterscope.errors import AlterscopeError, not_installed


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # a failure is one line, and ours
    for entry_point in entry_points(group="alterscope.commands"):
        app.add_typer(entry_point.load())
    try:
        app()
    except AlterscopeError as error:
        print_error(error)
        sys.exit(1)
    except OSError as error:
        print_error(f"{error.filename}: {error.strerror}" if error.filename else error)
        sys.exit(1)
    except ModuleNotFoundError as error:
        print_error(not_installed(error))
        sys.exit(1)
