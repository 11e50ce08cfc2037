"""Daily token budgets. A call's likely cost is set aside before it is made, so calls made at once are counted."""

from datetime import datetime
from typing import NamedTuple

from sqlmodel import Session

from nightdesk.accounts.tables import User
from nightdesk.automations.state import current_revision
from nightdesk.automations.tables import Automation
from nightdesk.errors import RunError
from nightdesk.models.messages import Question
from nightdesk.models.usage import MIN_OUTPUT_TOKENS, estimate_input_tokens
from nightdesk.runs import holds, steps
from nightdesk.runs.tables import Run, Spending, Step

# In the order of `_get_spending`: whose budget it is, and where it is set.
OWNERS = (("Your", "your budget under Settings"), ("Its", "policy.daily_tokens"))


class RemainingTokens(NamedTuple):
    """None where no budget is set."""

    user: int | None
    automation: int | None = None


def _get_spending(session: Session, run: Run, at: datetime) -> list[Spending]:
    """The user's and then, in an occurrence, the automation's."""
    day = at.date().isoformat()
    spenders = f"user:{run.user_id}", *([str(run.automation_id)] if steps.in_occurrence(run) else [])
    return [session.get(Spending, (spender, day)) or Spending(spender=spender, day=day) for spender in spenders]


def _get_limits(session: Session, run: Run) -> list[int | None]:
    limits = [session.get_one(User, run.user_id).daily_tokens]
    if steps.in_occurrence(run):
        automation = session.get_one(Automation, run.automation_id)
        limits.append(current_revision(session, automation).definition["policy"].get("daily_tokens"))
    return limits


def estimate_min_tokens(question: Question) -> int:
    return estimate_input_tokens(question) + MIN_OUTPUT_TOKENS


def get_remaining_tokens(session: Session, run: Run, step: Step) -> RemainingTokens:
    """What each budget leaves for the call of `step`, including the tokens that are reserved for it."""
    if not any(limits := _get_limits(session, run)):
        return RemainingTokens(None)
    pairs = zip(limits, _get_spending(session, run, step.created_at), strict=True)
    return RemainingTokens(*(limit - row.tokens + step.reserved if limit else None for limit, row in pairs))


def reserve(session: Session, run: Run, question: Question, now: datetime) -> int | RunError | None:
    """The tokens set aside. If they do not fit, an occurrence's run is held (None), and any other must fail.

    So must one whose call would not fit on any day.
    """
    rows, limits = _get_spending(session, run, now), _get_limits(session, run)
    session.add_all(rows)
    likely = size = estimate_min_tokens(question)
    if steps.in_occurrence(run):
        likely = max(likely, rows[1].last_call)
    for limit, (whose, where) in zip(limits, OWNERS, strict=False):
        if limit and size > limit:
            cause = (
                f"{whose} daily budget is {limit:,} tokens, and the next model call alone needs about {size:,}."
                f" Shorten its prompt or history, or raise or remove {where}."
            )
            return RunError(cause, retryable=False)
    for row, limit, (whose, where) in zip(rows, limits, OWNERS, strict=False):
        if limit and row.tokens + likely > limit:
            cause = (
                f"{whose} daily budget is {limit:,} tokens. {row.tokens:,} are spent, and the next model call needs"
                f" about {likely:,}. The budget starts afresh at midnight UTC. To go on now, raise or remove {where}."
            )
            if not steps.in_occurrence(run):
                return RunError(cause, retryable=False)
            holds.hold_run(session, run, cause, now)
            return None
    for row in rows:
        row.tokens += likely
    return likely


def settle(session: Session, run: Run, step: Step, used_tokens: int) -> None:
    """Replace the reservation of `step` with `used_tokens`. Idempotent."""
    for row in _get_spending(session, run, step.created_at):
        row.tokens, row.last_call = max(row.tokens + used_tokens - step.reserved, 0), used_tokens or row.last_call
        session.add(row)
    step.reserved = used_tokens
