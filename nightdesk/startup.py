"""Opening the data folder, and making what a first start needs."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DBAPIError

from nightdesk.accounts.users import bootstrap_admin, publish_admin_token
from nightdesk.db.database import Database
from nightdesk.db.schema import migrate
from nightdesk.desk import Desk, prepare_data_dir
from nightdesk.errors import StartupError
from nightdesk.flows.builtin import install_built_ins
from nightdesk.network import guard
from nightdesk.runs import folder_policy
from nightdesk.settings import Settings
from nightdesk.tools import consent, mcp_config

# In a data folder whose database is a server's. A process that lacks the URL would otherwise start an empty
# database there, and take Temporal's tasks for automations that it does not know.
ELSEWHERE = "uses-postgresql"
# In a data folder while a backup is restored to it.
RESTORING = "restoring"


def database_of(settings: Settings) -> Database:
    """As it is, with whatever release's tables it has."""
    if (settings.data_dir / RESTORING).exists():
        raise StartupError(
            f"A restore to {settings.data_dir} has not finished. If it was cut short, empty that folder and the"
            " database, and restore again."
        )
    mark = settings.data_dir / ELSEWHERE
    if not settings.database_url and mark.exists():
        raise StartupError(
            f"The data of {settings.data_dir} is in PostgreSQL. Set NIGHTDESK_DATABASE_URL, "
            f"or delete {mark} to use SQLite."
        )
    return Database(settings.database_url or f"sqlite:///{settings.data_dir / 'nightdesk.db'}")


@contextmanager
def usable(db: Database) -> Iterator[None]:
    """The database's errors in the block become advice."""
    try:
        yield
    except DBAPIError as error:
        cause = " ".join(str(error.orig).split())
        raise StartupError(f"Cannot open the database ({cause}). {db.backend.advice}") from None


def _open_database(settings: Settings) -> Database:
    db = database_of(settings)
    with usable(db):
        migrate(db)
    if not db.backend.in_process:
        (settings.data_dir / ELSEWHERE).touch()
    return db


def open_desk(settings: Settings) -> Desk:
    prepare_data_dir(settings.data_dir)
    for part in (folder_policy, guard, mcp_config, consent):
        part.check_settings(settings)
    desk = Desk(settings, _open_database(settings))
    with desk.db.write() as session:
        desk.vault.open(session)
        bootstrap_admin(session, settings)
        install_built_ins(session)
    publish_admin_token(desk)
    return desk
