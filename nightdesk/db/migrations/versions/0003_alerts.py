"""Store whole alerts with their resolution and their delivery state for each channel"""

from collections import defaultdict

import sqlalchemy as sa
import sqlmodel.sql.sqltypes
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    string, json = sqlmodel.sql.sqltypes.AutoString(), sa.JSON(none_as_null=True)

    with op.batch_alter_table("attention", schema=None) as batch_op:
        batch_op.add_column(sa.Column("event", string, nullable=False, server_default="failed"))
        batch_op.add_column(sa.Column("key", string, nullable=False, server_default=""))
        batch_op.add_column(sa.Column("markdown", sa.Boolean(), nullable=False, server_default=sa.false()))
        batch_op.add_column(sa.Column("resolved_at", sqlmodel.sql.sqltypes.UTCDateTime(), nullable=True))
        batch_op.add_column(sa.Column("resolution", string, nullable=True))
        batch_op.add_column(sa.Column("deliveries", json, nullable=False, server_default="[]"))
        batch_op.create_index("ix_attention_open", ["automation_id", "event", "resolved_at", "seq"], unique=False)

    with op.batch_alter_table("automation", schema=None) as batch_op:
        batch_op.add_column(sa.Column("reported_failures", json, nullable=False, server_default="{}"))

    with op.batch_alter_table("occurrence", schema=None) as batch_op:
        batch_op.add_column(sa.Column("wait_kind", string, nullable=True))
        batch_op.add_column(sa.Column("alert_digests", json, nullable=False, server_default="[]"))
        batch_op.add_column(sa.Column("undelivered", json, nullable=True))

    with op.batch_alter_table("channel", schema=None) as batch_op:
        batch_op.add_column(sa.Column("failure_reported", sa.Boolean(), nullable=False, server_default=sa.false()))

    with op.batch_alter_table("delivery", schema=None) as batch_op:
        batch_op.add_column(sa.Column("run_id", string, nullable=True))
        batch_op.add_column(sa.Column("alert_seq", sa.Integer(), nullable=True))
        batch_op.add_column(sa.Column("depth", sa.Integer(), nullable=False, server_default="1"))
        batch_op.add_column(sa.Column("sent_parts", sa.Integer(), nullable=False, server_default="0"))

    _fill_wait_kinds()
    _fill_alert_events()
    _fill_delivery_columns()
    _fill_reported_failures()
    op.drop_column("automation", "told_failure")
    op.drop_column("spending", "noticed")


def _fill_wait_kinds() -> None:
    op.execute(
        """
        UPDATE occurrence SET wait_kind = CASE
            WHEN wait IS NOT NULL THEN 'answer'
            WHEN EXISTS (
                SELECT 1 FROM run
                WHERE run.automation_id = occurrence.automation_id AND run.occurrence_index = occurrence."index"
                AND run.waiting ->> 'wait_key' = 'budget'
            ) THEN 'budget'
            ELSE 'sign_in'
        END
        WHERE status = 'waiting'
        """
    )


def _fill_alert_events() -> None:
    """Only the title identifies an earlier alert's event. One whose cause has ended is resolved as of its own time."""
    op.execute(
        """
        UPDATE attention SET event = CASE
            WHEN kind = 'notify' THEN 'notified'
            WHEN run_id != automation_id AND title LIKE '% is held' THEN 'held'
            WHEN run_id != automation_id AND title LIKE '% was missed' THEN 'missed'
            WHEN run_id != automation_id THEN 'failed'
            WHEN body LIKE '%confirm its passkeys with your own.' THEN 'unconfirmed'
            WHEN title LIKE '% was paused' THEN 'paused'
            ELSE 'mail_failed'
        END
        """
    )
    op.execute("""UPDATE attention SET "key" = 'unreadable' WHERE title = 'Your mail cannot be read'""")
    is_held = """EXISTS (
        SELECT 1 FROM occurrence
        WHERE occurrence.automation_id = automation.id AND occurrence."index" = attention."index"
        AND occurrence.wait_kind = 'budget'
    )"""
    for events, has_ended, resolution in (
        ("'failed', 'missed'", 'automation.answered_index > attention."index"', "A later run completed."),
        ("'paused'", "NOT automation.paused", "It was resumed."),
        ("'unconfirmed'", "NOT automation.unconfirmed", "It needs no confirmation any more."),
        ("'held'", f"NOT {is_held}", "The hold has ended."),
    ):
        op.execute(
            f"""
            UPDATE attention SET resolved_at = at, resolution = '{resolution}'
            WHERE event IN ({events})
            AND EXISTS (SELECT 1 FROM automation WHERE automation.id = attention.automation_id AND {has_ended})
            """
        )


def _fill_delivery_columns() -> None:
    """A mailed result was read from its run when it was sent."""
    op.execute("UPDATE delivery SET run_id = data ->> 'run_id' WHERE status = 'pending'")
    op.execute(
        """
        UPDATE delivery SET body = COALESCE((SELECT NULLIF(answer, '') FROM run WHERE run.id = delivery.run_id), body)
        WHERE status = 'pending' AND type = 'automation.result'
        """
    )


def _fill_reported_failures() -> None:
    """A failure counts as reported on the channels whose log shows that it was sent there."""
    connection = op.get_bind()
    query = """
        SELECT automation.id, delivery.channel_id, automation.told_failure
        FROM delivery JOIN automation ON automation.id = delivery.data ->> 'automation_id'
        WHERE delivery.type = 'automation.failed' AND delivery.status IN ('pending', 'delivered')
        AND automation.told_failure IS NOT NULL
    """
    reported: dict[str, dict[str, str]] = defaultdict(dict)
    for automation_id, channel_id, cause_digest in connection.execute(sa.text(query)):
        reported[automation_id][channel_id] = cause_digest
    automation = sa.table("automation", sa.column("id"), sa.column("reported_failures", sa.JSON()))
    for automation_id, digests in reported.items():
        connection.execute(
            automation.update().where(automation.c.id == automation_id).values(reported_failures=digests)
        )
