from datetime import datetime
from typing import Any

from sqlalchemy import Index, text
from sqlmodel import Field

from nightdesk.db.columns import json_column
from nightdesk.db.rows import Row

# Literal, or the database could not tell that the partial index covers it.
PENDING = text("status = 'pending'")


class Automation(Row, table=True):
    """An automation's state, with the parts of its definition that lists show."""

    __table_args__ = (
        # With the status and the title, a search reads no row that it does not show.
        Index("ix_automation_newest", "user_id", "legacy", "created_at", "id", "status", "title_key"),
        Index("ix_automation_unseen", "user_id", "urgency", "attention_at"),
        Index("ix_automation_by_status", "user_id", "status", "created_at", "id"),
    )

    id: str = Field(primary_key=True)
    user_id: str
    request_digest: str
    # Made by POST /runs/schedule, and controlled as a run.
    legacy: bool = False
    revision: int = 0
    title: str = ""
    title_key: str = ""
    trigger: dict[str, Any] = json_column()
    context: dict[str, Any] = json_column()

    status: str = "active"
    paused: bool = False
    archived_at: datetime | None = None
    # The next tick that has not been fired, and how many scheduled occurrences this trigger has had.
    tick_at: datetime | None = None
    fired: int = 0
    exhausted: bool = False
    # Whether the last occurrence is still open.
    busy: bool = False
    occurrence_count: int = 0
    attention_count: int = 0
    seen_count: int = 0
    # The newest attention item's time, and the number of the newest that is an unresolved failure.
    attention_at: datetime | None = None
    failure_seq: int = 0
    # 2 with an unseen failure, 1 with any other unseen item, else 0.
    urgency: int = 0
    # The statuses of the latest settled occurrences, oldest first.
    recent: list[str] = json_column(default_factory=list)
    # Failures in a row, and by channel id, a digest of the cause that was last sent there.
    failure_streak: int = 0
    reported_failures: dict[str, str] = json_column(default_factory=dict)
    # The latest occurrence that completed.
    answered_index: int = 0
    # Events that wait for an occurrence, how many there have been, and when the last batch was taken.
    queued: int = 0
    arrival_count: int = 0
    batch_at: datetime | None = None
    # Whether it has passkeys, and whether it was changed since their owner consented.
    attached: bool = False
    unconfirmed: bool = False
    applied_seq: int = 0
    state_version: int = 0

    # When the controller next owes a turn. The reconciler wakes one that is late.
    wake_at: datetime | None = Field(default=None, index=True)
    # The Temporal run of the controller that is waiting for the open occurrence.
    controller_run: str | None = None
    # The latest occurrences that were cancelled, whose workflows the controller has to stop.
    cancelled: list[int] = json_column(default_factory=list)

    created_at: datetime
    updated_at: datetime

    @property
    def session_id(self) -> str:
        return f"automation:{self.id}"

    @property
    def folder(self) -> str:
        return f"session-automation-{self.id}"


class Revision(Row, table=True):
    """One version of a definition. It never changes."""

    automation_id: str = Field(primary_key=True)
    number: int = Field(primary_key=True)
    bundle_key: str
    definition: dict[str, Any] = json_column()


class Occurrence(Row, table=True):
    """One firing of an automation. `run_id` is its latest attempt."""

    automation_id: str = Field(primary_key=True)
    index: int = Field(primary_key=True)
    revision: int
    # What the ids of its attempts are made from.
    name: str
    first_run_id: str
    run_id: str
    attempts: int = 1
    retry: dict[str, Any] = json_column()
    status: str = "admitted"
    source_id: str
    summary: str
    fired_at: datetime
    started_at: datetime
    retry_at: datetime | None = None
    finished_at: datetime | None = None
    # When it must have ended. Time spent waiting moves this on, and has a limit of its own.
    deadline: datetime | None = None
    waiting_since: datetime | None = None
    wait_timeout: str | None = None
    # Set with `waiting_since`: "answer", "sign_in", "event", "timer" or "budget".
    wait_kind: str | None = None
    # An outside agent carries it out, so it has no workflow.
    handed_over: bool = False
    # Over all its attempts and the runs below them.
    tokens: int = 0
    excerpt: str = ""
    # Its last alert, truncated as the contract requires.
    notify: dict[str, str] | None = json_column(default=None)
    # One for each distinct notify_user call, over all attempts.
    alert_digests: list[str] = json_column(default_factory=list)
    # `channel` and `error` for each channel that one of its notifications did not reach.
    undelivered: list[dict[str, str]] | None = json_column(default=None)
    failure: str | None = None
    wait: dict[str, Any] | None = json_column(default=None)
    # The error of the current attempt's last sign-in, if that failed.
    sign_in_failure: str | None = None
    # The name of a tool with side effects whose call did not finish. No further attempt is made once it is set.
    unknown_outcome: str | None = None
    # The name of such a tool whose call was interrupted by a stop of the server. The owner is told of it.
    interrupted_tool: str | None = None
    # The number of Nightdesk notifications in the chain of events that triggered it.
    event_depth: int = 0
    # The range of ticks that were merged into it.
    coalesced: dict[str, int] | None = json_column(default=None)


class Arrival(Row, table=True):
    """An event that a trigger accepted. Once an occurrence has it, the row stays a while to recognise a repeat."""

    __table_args__ = (Index("ix_arrival_key", "automation_id", "key", unique=True),)

    automation_id: str = Field(primary_key=True)
    seq: int = Field(primary_key=True)
    key: str
    at: datetime
    payload: dict[str, Any] | None = json_column(default=None)


class Hook(Row, table=True):
    """Finds an automation by its webhook's address. The address itself is in the vault."""

    automation_id: str = Field(primary_key=True)
    token_hash: str = Field(unique=True)
    # Deliveries that were rejected because the automation was paused or its queue was full, and the latest one's time.
    rejected_count: int = 0
    rejected_at: datetime | None = None


class Proposal(Row, table=True):
    """An automation that an agent has asked for. It becomes one, under the same id, when the owner activates it."""

    id: str = Field(primary_key=True)
    user_id: str = Field(index=True)
    grant_id: str
    name: str
    created_at: datetime
    credential_ids: list[str] = json_column()
    trigger: dict[str, Any] = json_column()
    instructions: str


class Attachment(Row, table=True):
    """The passkeys that an automation may use, and the owner's consent to that."""

    automation_id: str = Field(primary_key=True)
    user_id: str = Field(index=True)
    # Covers exactly these passkeys. Nightdesk's own agent signs under it, and so does an automation token.
    grant_id: str
    # Only an automation that was proposed through /v1 is seen there.
    proposed: bool
    consent: str
    credential_ids: list[str] = json_column()


class Handover(Row, table=True):
    """An occurrence as the outside agent that carries it out knows it."""

    run_id: str = Field(primary_key=True)
    automation_id: str = Field(index=True)
    status: str = "due"
    trigger: str
    grant_id: str | None = None
    due_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    summary: str | None = None


class Attention(Row, table=True):
    """An alert. One that belongs to no automation has "user:" and the user's id as its `automation_id`."""

    __table_args__ = (
        Index("ix_attention_seen", "user_id", "seen", "at"),
        Index("ix_attention_by_occurrence", "automation_id", "index"),
        Index("ix_attention_open", "automation_id", "event", "resolved_at", "seq"),
    )

    automation_id: str = Field(primary_key=True)
    seq: int = Field(primary_key=True)
    user_id: str
    seen: bool = False
    kind: str
    run_id: str
    index: int
    at: datetime
    title: str
    body: str
    # Such as "notified", "failed" or "held". `key` distinguishes causes of one event, such as channels.
    event: str
    key: str = ""
    markdown: bool = False
    # When and how its cause ended.
    resolved_at: datetime | None = None
    resolution: str | None = None
    # For each channel that it was sent to: `channel_id`, `channel`, `status`, and optionally `error` and `truncated`.
    deliveries: list[dict[str, Any]] = json_column(default_factory=list)


class Command(Row, table=True):
    """The inbox. A row is written before its signal is sent, and stays so that a repeat is recognised."""

    __table_args__ = (
        Index("ix_command_inbox", "target_id", "status", "seq"),
        Index("ix_command_pending", "created_at", sqlite_where=PENDING, postgresql_where=PENDING),
    )

    user_id: str = Field(primary_key=True)
    command_id: str = Field(primary_key=True)
    seq: int = 0
    target_id: str
    type: str
    actor: str
    digest: str
    status: str = "pending"
    error: dict[str, str] | None = json_column(default=None)
    created_at: datetime
    payload: dict[str, Any] = json_column()
