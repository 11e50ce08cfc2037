from datetime import datetime
from typing import Any

from sqlalchemy import Index
from sqlmodel import Field

from nightdesk.db.columns import json_column
from nightdesk.db.rows import Row


class Channel(Row, table=True):
    """Somewhere that a user is told things. Its address and signing secret are in the vault."""

    id: str = Field(primary_key=True)
    user_id: str = Field(index=True)
    name: str
    kind: str
    # What may be shown of the address: the service, and its host where the user chose one.
    destination: str
    # The groups of events that it wants.
    events: list[str] = json_column()
    enabled: bool = True
    # Attempts that failed since the last that did not.
    failures: int = 0
    # Set while it counts as failing.
    last_error: str | None = None
    # Whether the user's other channels were sent a notice about it since its last successful delivery.
    failure_reported: bool = False
    delivered_at: datetime | None = None
    created_at: datetime


class Delivery(Row, table=True):
    """One event on its way to one channel."""

    __table_args__ = (Index("ix_delivery_channel", "channel_id", "created_at"),)

    id: str = Field(primary_key=True)
    channel_id: str
    event_id: str
    type: str
    title: str
    body: str
    path: str
    data: dict[str, Any] = json_column()
    # The run, or the automation, that it is about, and its alert's `seq` if it has an alert.
    run_id: str | None = None
    alert_seq: int | None = None
    depth: int = 1
    # How many messages of a split text have been accepted. A retry continues after them.
    sent_parts: int = 0
    # pending, then delivered, failed, expired or cancelled.
    status: str = "pending"
    attempts: int = 0
    next_at: datetime | None
    expires_at: datetime | None = None
    created_at: datetime = Field(index=True)


class Attempt(Row, table=True):
    __tablename__ = "delivery_attempt"

    delivery_id: str = Field(primary_key=True)
    number: int = Field(primary_key=True)
    at: datetime
    milliseconds: int
    http_status: int | None
    error: str | None
    reply: str
