"""Record passkey states, audit actors and session lifetimes"""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from alembic import op
from sqlmodel.sql.sqltypes import AutoString, UTCDateTime

from nightdesk.passkeys.tables import build_search_key

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.drop_index("ix_credential_by_account", "credential")
    op.drop_index("ix_credential_by_site", "credential")
    op.add_column("credential", sa.Column("rejected_at", UTCDateTime(), nullable=True))
    op.add_column("credential", sa.Column("search_key", AutoString(), nullable=False, server_default=""))
    op.add_column("access_grant", sa.Column("last_request_at", UTCDateTime(), nullable=True))
    for name in ("administrator", "automation_id", "reason_template"):
        op.add_column("audit", sa.Column(name, AutoString(), nullable=True))
    op.add_column("sign_in", sa.Column("remembered", sa.Boolean(), nullable=False, server_default=sa.false()))
    _fill_search_keys()
    _mark_remembered_sessions()
    _end_orphaned_windows()
    op.execute(
        "UPDATE access_grant SET name = (SELECT substr(title, 1, 80) FROM automation WHERE id = access_grant.holder_id)"
        " WHERE holder_id IN (SELECT id FROM automation)"
    )


def _fill_search_keys() -> None:
    names = "id", "rp_id", "user_name", "display_name", "label", "search_key"
    credential = sa.table("credential", *(sa.column(name, sa.String()) for name in names))
    rows = op.get_bind().execute(sa.select(credential)).all()
    values = [{"row_id": row.id, "search_key": build_search_key(*row[1:5])} for row in rows]
    if values:
        op.get_bind().execute(credential.update().where(credential.c.id == sa.bindparam("row_id")), values)


def _mark_remembered_sessions() -> None:
    sign_in = sa.table("sign_in", sa.column("remembered", sa.Boolean()), sa.column("expires_at", UTCDateTime()))
    is_long = sign_in.c.expires_at > datetime.now(UTC) + timedelta(hours=8)
    op.get_bind().execute(sign_in.update().where(is_long).values(remembered=True))


def _end_orphaned_windows() -> None:
    """A window for one grant ends when that grant loses the passkey, is revoked or expires."""
    op.execute(
        "UPDATE credential SET window_until = NULL WHERE window_grant IS NOT NULL AND NOT EXISTS ("
        " SELECT 1 FROM coverage JOIN access_grant ON access_grant.id = coverage.grant_id"
        " WHERE grant_id = credential.window_grant AND credential_id = credential.id AND covers AND revoked_at IS NULL)"
    )
    grant_end = "(SELECT ends_at FROM access_grant WHERE access_grant.id = credential.window_grant)"
    op.execute(f"UPDATE credential SET window_until = {grant_end} WHERE window_until > {grant_end}")
