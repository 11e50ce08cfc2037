"""Fill occurrence.coalesced from the ledger's admission records"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    ledger = sa.table("ledger", sa.column("record", sa.JSON))
    occurrence = sa.table("occurrence", sa.column("automation_id"), sa.column("index"), sa.column("coalesced", sa.JSON))
    connection = op.get_bind()
    query = sa.select(ledger.c.record).where(sa.cast(ledger.c.record, sa.Text).like('%"missed_count"%'))
    for record in connection.scalars(query).all():
        if record["step_id"].startswith("automation:admitted:"):
            event = record["effect"]["payload"]["payload"]
            if coalesced := event["trigger_envelope"]["payload"].get("coalesced"):
                is_row = occurrence.c.automation_id == event["automation_id"], occurrence.c["index"] == event["index"]
                connection.execute(occurrence.update().where(*is_row).values(coalesced=coalesced))
