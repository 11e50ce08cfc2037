"""0.1.0 recorded coalesced ticks only in the ledger."""

from datetime import UTC, datetime

import sqlalchemy as sa

from nightdesk.db.schema import upgrade

PLACEHOLDERS = {sa.JSON: {}, sa.DateTime: datetime.now(UTC), sa.Boolean: False, sa.Integer: 1, sa.String: "a"}


def insert_row(connection, table_name, **values):
    table = sa.Table(table_name, sa.MetaData(), autoload_with=connection)
    required = {
        column.name: next(value for kind, value in PLACEHOLDERS.items() if isinstance(column.type, kind))
        for column in table.columns
        if not column.nullable
    }
    connection.execute(table.insert().values(required | values))


def test_the_migration_copies_coalesced_ticks_to_their_occurrence():
    coalesced = {"first_tick": 0, "last_tick": 3, "missed_count": 3}
    event = {"automation_id": "a", "index": 2, "trigger_envelope": {"payload": {"coalesced": coalesced}}}
    admitted = {"step_id": "automation:admitted:a:2", "effect": {"payload": {"payload": event}}}
    with sa.create_engine("sqlite://", poolclass=sa.NullPool).begin() as connection:
        upgrade(connection, "0001")
        for index, record in enumerate([{"step_id": "other", "result": coalesced}, admitted], 1):
            insert_row(connection, "ledger", seq=index, record=record)
            insert_row(connection, "occurrence", index=index)
        upgrade(connection)
        occurrence = sa.Table("occurrence", sa.MetaData(), autoload_with=connection)
        stored = connection.scalars(sa.select(occurrence.c.coalesced).order_by(occurrence.c["index"])).all()
    assert stored == [None, coalesced]
