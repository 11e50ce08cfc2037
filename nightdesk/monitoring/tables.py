from datetime import datetime

from sqlalchemy import Double
from sqlmodel import Field

from nightdesk.db.rows import Row


class Tally(Row, table=True):
    """A running total over all processes."""

    name: str = Field(primary_key=True)
    label: str = Field(primary_key=True)
    value: float = Field(sa_type=Double)


class Uptime(Row, table=True):
    """One row, with the last time at which some worker could run ticks."""

    id: str = Field(primary_key=True)
    running_at: datetime
