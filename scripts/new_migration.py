"""Write the migration that takes the last one's tables to today's: `python scripts/new_migration.py 0002 "Why"`."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from alembic import command
from alembic.script import Script

from nightdesk.db.database import Database
from nightdesk.db.schema import alembic_config, migrate

if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        db = Database(f"sqlite:///{folder}/scratch.db")
        migrate(db)
        with db.write() as session:
            config = alembic_config(session.connection())
            script = command.revision(config, sys.argv[2], autogenerate=True, rev_id=sys.argv[1])
    assert isinstance(script, Script)
    lines = Path(script.path).read_text().splitlines(keepends=True)
    Path(script.path).write_text("".join(line for line in lines if "# ###" not in line))
