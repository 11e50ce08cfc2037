"""The commands. What only some of them need is imported lazily, so that the others stay quick."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from cli import admin
from cli.commands import automations, channels, files, inbox, mail, occurrences, passkeys, server, webhooks
from cli.commands.options import DataDir
from cli.exits import Failure
from cli.output import note
lazy from cli import processes

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, help="Runs agents and workflows on a trigger.")
TemporalAddress = Annotated[
    str | None, typer.Option(help="host:port of a Temporal server, in place of the embedded one.")
]


@app.callback()
def locate(
    url: Annotated[str | None, typer.Option(help="The server to talk to, with NIGHTDESK_TOKEN.")] = None,
    data_dir: DataDir = None,
) -> None:
    for name, value in {"URL": url, "DATA_DIR": data_dir}.items():
        if value:
            os.environ[f"NIGHTDESK_{name}"] = str(value)


def _import_server() -> None:
    """All that this makes lives for good, and looking for garbage in it would take a sixth of the start."""
    gc.disable()
    import_module("cli.processes")
    gc.freeze()
    gc.enable()


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(show_default="8080")] = None,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Leave the work to `nightdesk worker`.")] = False,
    data_dir: DataDir = None,
    temporal_address: TemporalAddress = None,
    model: Annotated[str | None, typer.Option(help="The agent's model, as provider:name.")] = None,
) -> None:
    """Run the API, a worker and the embedded Temporal server."""
    flags = {"host": host, "port": port, "data_dir": data_dir, "temporal_address": temporal_address, "model": model}
    _import_server()
    processes.run(lambda settings: processes.serve(settings, with_worker=not no_worker), flags)


@app.command()
def worker(data_dir: DataDir = None, temporal_address: TemporalAddress = None) -> None:
    """Run a worker alone. Any number may run."""
    _import_server()
    processes.run(processes.work, {"data_dir": data_dir, "temporal_address": temporal_address})


for group in (automations, webhooks, occurrences, inbox, files, passkeys, server):
    app.add_typer(group.app)
app.add_typer(channels.app, name="channels")
app.add_typer(mail.app, name="mail")
app.add_typer(admin.app, name="admin")


def main(arguments: Sequence[str] | None = None) -> None:
    # An import or a request makes thousands of objects, and leaves few cycles. A finished workflow leaves old ones.
    gc.set_threshold(20_000, 1, 2)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="nightdesk")
    except Failure as failure:
        note(("nightdesk: ", "red"), str(failure))
        sys.exit(failure.code)
