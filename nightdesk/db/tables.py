"""The tables that belong to no one subject."""

from datetime import datetime

from sqlmodel import Field

from nightdesk.db.rows import Row


class Change(Row, table=True):
    """Something of a user's has changed. `seq` follows commit order and is never reused."""

    __table_args__ = ({"sqlite_autoincrement": True},)

    seq: int | None = Field(default=None, primary_key=True)
    user_id: str
    kind: str
    subject: str
    at: datetime = Field(index=True)


class WorkerSeen(Row, table=True):
    """A worker's latest sign of life."""

    __tablename__ = "worker"

    id: str = Field(primary_key=True)
    seen_at: datetime
    connected: bool


class Secret(Row, table=True):
    name: str = Field(primary_key=True)
    # Which master key it is encrypted under.
    key_id: str
    sealed: bytes


class Errand(Row, table=True):
    """A workflow that should be running, for one row of another table."""

    kind: str = Field(primary_key=True)
    subject: str = Field(primary_key=True)
    # When it next owes a step. The reconciler wakes one that is late.
    due_at: datetime = Field(index=True)
    wakes: int = 0
