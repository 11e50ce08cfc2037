"""An automation's webhook address and signing secret."""

import sys
from typing import Annotated

import typer

from cli.client import Json, connect
from cli.commands.options import AsJson, Name
from cli.exits import Failure
from cli.naming import find
from cli.output import note, print_json, say, when

app = typer.Typer()


@app.command()
def webhook(
    name: Name,
    rotate: Annotated[bool, typer.Option("--rotate", help="Replace the address. The old one stops at once.")] = False,
    new_secret: Annotated[bool, typer.Option("--new-secret", help="Replace the signing secret.")] = False,
    set_secret: Annotated[bool, typer.Option("--set-secret", help="Read the sender's own from the input.")] = False,
    discard: Annotated[bool, typer.Option("--discard", help="Delete the queued deliveries.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a webhook's address, and its signing secret if it has one."""
    if new_secret and set_secret:
        raise Failure("Give --new-secret or --set-secret, not both.")
    api = connect()
    path = f"/automations/{find(api, name)['automation_id']}/webhook"
    if set_secret:
        typed = typer.prompt("Secret", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read()
        api.post(f"{path}/secret", {"secret": typed})
    elif new_secret:
        api.post(f"{path}/secret")
    if discard:
        api.post(f"{path}/discard")
        note("The queued deliveries are discarded.")
    hook = api.post(f"{path}/rotate") if rotate else api.get(path)
    (print_json if as_json else show_hook)(hook)


def show_hook(hook: Json) -> None:
    """The address alone is the output, for `curl $(nightdesk webhook NAME)`."""
    say(hook["url"])
    if hook["secret"]:
        note(f"Signing secret: {hook['secret']}")
    if hook["rejected_count"]:
        note((f"Rejected deliveries: {hook['rejected_count']:,}. Latest: {when(hook['rejected_at'])}.", "yellow"))
