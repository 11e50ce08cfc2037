from datetime import datetime
from typing import Any

from sqlalchemy import Index
from sqlmodel import Field, col

from nightdesk.db.columns import json_column
from nightdesk.db.rows import Row
from nightdesk.runs.plan import occurrence_workflow_id, run_workflow_id

FINISHED = ("completed", "failed", "cancelled")


class Run(Row, table=True):
    """One execution of a flow. An automation's controller has a row too, so that it can be listed."""

    __table_args__ = (
        Index("ix_run_newest", "user_id", "created_at"),
        Index("ix_run_by_session", "user_id", "session_id", "created_at", "is_turn"),
        Index("ix_run_by_kind", "user_id", "session_kind", "created_at"),
        Index("ix_run_by_parent", "user_id", "parent_run_id", "created_at"),
        Index("ix_run_by_status", "user_id", "status", "created_at"),
        Index("ix_run_asking", "user_id", "asked_at"),
        Index("ix_run_by_occurrence", "automation_id", "occurrence_index"),
        Index("ix_run_by_workflow", "user_id", "workflow_id", "created_at"),
    )

    id: str = Field(primary_key=True)
    user_id: str
    workflow_id: str
    bundle_key: str | None = None
    flow_id: str | None = None
    session_id: str
    session_kind: str
    role: str | None = None
    parent_run_id: str | None = None
    automation_id: str | None = None
    occurrence_index: int | None = None
    attempt: int = 1
    depth: int = 0
    # Whether it reads as a turn of its session: a run with no parent, or an occurrence's latest attempt.
    is_turn: bool = False
    folder: str

    status: str = "running"
    paused: bool = False
    # Counts every write by the engine, so that of two workers advancing a run only one is heard.
    version: int = 0
    steps: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    # When the run next owes progress. The reconciler wakes one that is late.
    due_at: datetime | None = Field(default=None, index=True)
    # Set while it waits for a person.
    asked_at: datetime | None = None
    created_at: datetime
    updated_at: datetime

    # The large columns come last, where SQLite can read the others without passing over them.
    waiting: dict[str, Any] | None = json_column(default=None)
    error: str | None = None
    answer: str = ""
    output: dict[str, Any] | None = json_column(default=None)

    @property
    def finished(self) -> bool:
        return self.status in FINISHED

    @property
    def temporal_id(self) -> str:
        if self.role == "occurrence":
            return occurrence_workflow_id(str(self.automation_id), self.occurrence_index or 0)
        return run_workflow_id(self.id)


class RunInput(Row, table=True):
    """What a run was given. It never changes."""

    __tablename__ = "run_input"

    run_id: str = Field(primary_key=True)
    # The tools that run without asking.
    granted: list[str] = json_column()
    # The passkeys that it may sign in with. Without any it has no browser.
    passkeys: list[str] = json_column(default_factory=list)
    # The extra folders as they were admitted, and the range of turns that is its history.
    folders: dict[str, Any] = json_column()
    history: dict[str, Any] | None = json_column(default=None)
    runtime: dict[str, Any] = json_column()
    # The user turn is the trigger's header line, if any, the prompt, and then the events that fired it.
    header: str = ""
    prompt: str | None = None
    footer: str = ""
    # Added to an agent's standing instructions.
    brief: str = ""
    data: dict[str, Any] = json_column()


USER_TURN = col(RunInput.header) + col(RunInput.prompt) + col(RunInput.footer)


class Checkpoint(Row, table=True):
    """The interpreter's state at the start of the node that an unfinished run is in."""

    run_id: str = Field(primary_key=True)
    state: dict[str, Any] = json_column()


class Step(Row, table=True):
    """One effect of an unfinished run. The ledger is the lasting record."""

    run_id: str = Field(primary_key=True)
    number: int = Field(primary_key=True)
    node_id: str
    kind: str
    # "pending", then "started" for a tool that must not run twice, then "done".
    status: str = "pending"
    created_at: datetime
    # The tokens set aside for a model call, until its usage is known.
    reserved: int = 0
    # Renewed by the worker that executes it, once that has taken more than a moment.
    leased_until: datetime | None = None
    request: dict[str, Any] = json_column()
    result: Any = json_column(default=None, nullable=True)
    # What a model has said so far, when the run streams.
    partial: str = ""


class Spending(Row, table=True):
    """The tokens that a user's, or one automation's, model calls took on one UTC day."""

    # An automation's id, or "user:" and a user's.
    spender: str = Field(primary_key=True)
    day: str = Field(primary_key=True)
    tokens: int = 0
    last_call: int = 0


class Turn(Row, table=True):
    """A finished run that later runs of its session can be given as history. It never changes."""

    __table_args__ = (Index("ix_turn_by_offset", "user_id", "session_id", "tokens_before"),)

    user_id: str = Field(primary_key=True)
    session_id: str = Field(primary_key=True)
    number: int = Field(primary_key=True)
    run_id: str
    tokens: int
    tokens_before: int
    # Stands in for the answer of a run that has none.
    remark: str | None = None


class LedgerRecord(Row, table=True):
    __tablename__ = "ledger"

    run_id: str = Field(primary_key=True)
    seq: int = Field(primary_key=True)
    record: dict[str, Any] = json_column()


class Artifact(Row, table=True):
    __table_args__ = (Index("ix_artifact_by_occurrence", "automation_id", "occurrence_index"),)

    id: str = Field(primary_key=True)
    run_id: str = Field(index=True)
    automation_id: str | None = None
    occurrence_index: int | None = None
    name: str
    content_type: str
    size_bytes: int
    created_at: datetime
