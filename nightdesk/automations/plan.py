"""What passes between the controller workflow and its one activity."""

from dataclasses import dataclass, field


@dataclass
class BareCommand:
    """A signal sent straight to Temporal, with no row in the inbox."""

    command_id: str
    type: str


@dataclass
class TurnInput:
    automation_id: str
    controller_run: str
    bare_commands: list[BareCommand] = field(default_factory=list)
    # Set when only its timer woke the controller. Such turns are paced, each user's in a lane of their own.
    lane: str | None = None


@dataclass
class OpenOccurrence:
    index: int
    run_id: str
    max_attempts: int
    initial_seconds: float
    factor: float
    max_seconds: float


@dataclass
class Plan:
    """Derived from the stored state alone, so a turn that is repeated gives the same plan."""

    status: str
    applied_seq: int = 0
    occurrence: OpenOccurrence | None = None
    cancelled: list[int] = field(default_factory=list)
    next_wake: str | None = None
    sleep_seconds: float | None = None
    end: bool = False
    lane: str | None = None
