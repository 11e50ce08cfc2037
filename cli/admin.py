"""`nightdesk admin`: commands that work on the data folder itself, whether or not a server runs on it."""

from typing import Annotated

import typer

from cli import backups
from cli.commands.options import AsJson, DataDir
from cli.data_folder import opened_desk
from cli.output import note, print_json, say, table, when
lazy from nightdesk.accounts import owner_setup
lazy from nightdesk.accounts.users import NewUser, OwnChanges, change_user, create_user, list_users, view
lazy from nightdesk.errors import parse
lazy from nightdesk.passkeys import audit, grants
lazy from nightdesk.passkeys.wire import stamp
lazy from nightdesk.values import utc_now

app = typer.Typer(
    no_args_is_help=True, help="Manage users, keys and backups in the data folder. Needs no running server."
)
app.command()(backups.backup)
app.command()(backups.restore)


@app.command()
def users(data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """List the users."""
    with opened_desk(data_dir) as desk:
        found = [view(user) for user in list_users(desk)]
    if as_json:
        return print_json(found)
    rows = (
        [
            one["user_id"],
            "admin" if one["admin"] else "user",
            "enabled" if one["enabled"] else "disabled",
            one["email"] or "-",
            when(one["created_at"]),
        ]
        for one in found
    )
    return table(["USER", "ROLE", "STATUS", "EMAIL", "CREATED"], rows, wrap=(0, 3))


@app.command()
def add_user(
    user: str,
    admin: Annotated[bool, typer.Option("--admin", help="Let them manage users and the server.")] = False,
    email: str | None = None,
    data_dir: DataDir = None,
) -> None:
    """Add a user, and print their token."""
    with opened_desk(data_dir) as desk:
        fields = {"user_id": user, "email": email, "roles": ["admin", "user"] if admin else ["user"]}
        added, token = create_user(desk, parse(NewUser, fields, ""))
    note(f"Added {added.id}. Their token is shown only now:")
    say(token)


@app.command()
def reset_token(user: Annotated[str, typer.Argument()], data_dir: DataDir = None) -> None:
    """Print a new token for a user. Their old one and their sign-ins stop working."""
    with opened_desk(data_dir) as desk:
        _, token = change_user(desk, user, OwnChanges(rotate_token=True))
    note(f"The new token of {user}:")
    say(str(token))


@app.command()
def setup_link(user: str = "admin", data_dir: DataDir = None) -> None:
    """Print a link with which a user adds their first passkey."""
    with opened_desk(data_dir) as desk:
        link = owner_setup.setup_link(desk, user, utc_now())
    note(f"Open this in a browser that no agent drives. It signs {user} in once, within an hour:")
    say(link)


@app.command()
def recover_passkey(user: str = "admin", data_dir: DataDir = None) -> None:
    """Remove a user's own passkeys, close their windows, and print a link to add a new one."""
    with opened_desk(data_dir) as desk:
        link = owner_setup.recover(desk, user, utc_now())
    note(
        f"The own passkeys of {user} are removed, and every window is closed. This link adds a new one, within an hour:"
    )
    say(link)


def _listed(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()


@app.command()
def create_key(
    name: Annotated[str, typer.Option(help="Names the agent in approvals and in the audit.")],
    scopes: Annotated[
        str | None, typer.Option(help="Comma-separated. All but enrol and credentials:write by default.")
    ] = None,
    credentials: Annotated[
        str | None, typer.Option(help="The ids of the passkeys that it covers. None by default.")
    ] = None,
    user: str = "admin",
    as_json: AsJson = False,
    data_dir: DataDir = None,
) -> None:
    """Mint a key for the passkey broker, and print it."""
    with opened_desk(data_dir) as desk:
        chosen = grants.USUAL_SCOPES if scopes is None else _listed(scopes.lower())
        new = parse(grants.NewGrant, {"name": name, "scopes": chosen, "credential_ids": _listed(credentials)}, "")
        minted = grants.create_key(desk, audit.Administrator(user), new, utc_now())
    expires_at = stamp(minted.bearer.expires_at)
    if as_json:
        about = {"name": minted.grant.name, "scopes": minted.grant.scopes, "credentials": new.credential_ids}
        return print_json({"key": minted.secret, "prefix": minted.bearer.prefix, "expiresAt": expires_at} | about)
    note(f"It expires {when(expires_at)}, and is shown only now:")
    return say(minted.secret)


@app.command()
def rotate_master_key(data_dir: DataDir = None) -> None:
    """Encrypt the stored passkeys and passwords under a new master key. Servers may keep running."""
    with opened_desk(data_dir) as desk:
        retired = desk.vault.rotate(desk.db)
    if retired is None:
        return note("Everything is now under the first key of NIGHTDESK_MASTER_KEY. You can remove the others.")
    return note(f"Done. The old key is in {retired}. Earlier backups need it: move it off this machine, or delete it.")
