"""Record unfinished effects, step leases, rejected deliveries and uptime"""

import sqlalchemy as sa
import sqlmodel.sql.sqltypes
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    with op.batch_alter_table("hook", schema=None) as batch_op:
        batch_op.add_column(sa.Column("rejected_count", sa.Integer(), nullable=False, server_default="0"))
        batch_op.add_column(sa.Column("rejected_at", sqlmodel.sql.sqltypes.UTCDateTime(), nullable=True))

    with op.batch_alter_table("occurrence", schema=None) as batch_op:
        batch_op.add_column(sa.Column("sign_in_failure", sqlmodel.sql.sqltypes.AutoString(), nullable=True))
        batch_op.add_column(sa.Column("unknown_outcome", sqlmodel.sql.sqltypes.AutoString(), nullable=True))
        batch_op.add_column(sa.Column("interrupted_tool", sqlmodel.sql.sqltypes.AutoString(), nullable=True))
        batch_op.add_column(sa.Column("event_depth", sa.Integer(), nullable=False, server_default="0"))
        batch_op.add_column(sa.Column("coalesced", sa.JSON(none_as_null=True), nullable=True))

    with op.batch_alter_table("step", schema=None) as batch_op:
        batch_op.add_column(sa.Column("leased_until", sqlmodel.sql.sqltypes.UTCDateTime(), nullable=True))

    op.create_table(
        "uptime",
        sa.Column("id", sqlmodel.sql.sqltypes.AutoString(), nullable=False),
        sa.Column("running_at", sqlmodel.sql.sqltypes.UTCDateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
