"""The commands that need the services. They join the SDK's CLI through an entry point.

Heavy libraries are imported inside the commands, so that `--help` stays quick and works without them.
"""

import typer

from alterscope_services.commands import imports, study, train
from alterscope_services.commands.calibrate import calibrate
from alterscope_services.commands.demo import demo
from alterscope_services.commands.evaluate import evaluate
from alterscope_services.commands.export import export
from alterscope_services.commands.gateway import gateway
from alterscope_services.commands.scan import scan
from alterscope_services.commands.serve import serve
from alterscope_services.commands.upgrade import upgrade
from alterscope_services.commands.view import view

app = typer.Typer()
app.command()(demo)
app.command()(serve)
app.command()(evaluate)
app.command()(calibrate)
app.command()(upgrade)
app.command()(export)
app.command()(scan)
app.command()(gateway)
app.command()(view)
app.add_typer(study.app, name="study")
app.add_typer(train.app, name="train")
app.add_typer(imports.app, name="import")
