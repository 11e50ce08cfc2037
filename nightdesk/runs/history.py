"""A session's turns as history for its next run: the newest whole turns that fit a budget of tokens."""

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from nightdesk.runs.input_text import format_turn_without_prompt
from nightdesk.runs.tables import USER_TURN, Run, RunInput, Turn
from nightdesk.values import Json

DEFAULT_TOKENS = 50_000
TOKENS_PER_TURN = 8
_OF_SESSION = Turn.user_id == bindparam("user"), Turn.session_id == bindparam("session")
_NEWEST = select(Turn).where(*_OF_SESSION).order_by(col(Turn.number).desc()).limit(1)
_FIRST_FROM = (
    select(Turn).where(*_OF_SESSION, Turn.tokens_before >= bindparam("from")).order_by(col(Turn.tokens_before)).limit(1)
)
_RANGE = (
    select(Turn.run_id, Turn.remark, Run.created_at, USER_TURN, Run.answer)  # type: ignore[call-overload]
    .join(Run, col(Run.id) == Turn.run_id)
    .join(RunInput, col(RunInput.run_id) == Turn.run_id)
    .where(*_OF_SESSION, col(Turn.number).between(bindparam("first"), bindparam("last")))
    .order_by(col(Turn.number))
)


def _session_of(run: Run) -> Json:
    return {"user": run.user_id, "session": run.session_id}


def estimate(user_turn: str, answer: str) -> int:
    """A token is taken as three bytes of UTF-8, which overcounts English and is near for most other text."""
    return (len(user_turn.encode()) + len(answer.encode())) // 3 + TOKENS_PER_TURN


def add_turn(session: Session, run: Run) -> None:
    """Let later runs of the session see this completed one, if it has both a prompt and an answer."""
    given = session.get_one(RunInput, run.id)
    if not (given.prompt and given.prompt.strip() and run.answer.strip()):
        return
    last = session.exec(_NEWEST, params=_session_of(run)).first()
    turn = Turn(
        user_id=run.user_id,
        session_id=run.session_id,
        number=last.number + 1 if last else 1,
        run_id=run.id,
        tokens=estimate(given.header + given.prompt + given.footer, run.answer),
        tokens_before=last.tokens_before + last.tokens if last else 0,
    )
    session.add(turn)


def window(session: Session, run: Run, max_tokens: int) -> Json:
    """Which turns `run` is given, for its RunInput.history. It takes two index lookups, and reads no text."""
    chosen: Json = {"max_tokens": max_tokens, "first": 1, "last": 0, "tokens": 0, "dropped_tokens": 0}
    if last := session.exec(_NEWEST, params=_session_of(run)).first():
        total = last.tokens_before + last.tokens
        first = session.exec(_FIRST_FROM, params=_session_of(run) | {"from": total - max_tokens}).first() or last
        dropped = first.tokens_before
        chosen |= {"first": first.number, "last": last.number, "tokens": total - dropped, "dropped_tokens": dropped}
    return chosen


def report(chosen: Json) -> Json:
    """What was replayed and dropped, as the contract words it."""
    return {
        "seeded": True,
        "policy": "most_recent_whole_turns",
        "max_tokens": chosen["max_tokens"],
        "token_estimator": "utf8_bytes/3",
        "replayed_messages": 2 * (chosen["last"] - chosen["first"] + 1),
        "replayed_tokens": chosen["tokens"],
        "dropped_messages": 2 * (chosen["first"] - 1),
        "dropped_tokens": chosen["dropped_tokens"],
        # A discussion does not weigh the occurrences that it leaves out.
        "dropped_counts_complete": chosen["first"] == 1 or "preface" not in chosen,
        "oversize_turn_kept": chosen["tokens"] > chosen["max_tokens"],
    }


def messages(session: Session, run: Run, chosen: Json) -> list[Json]:
    found: list[Json] = []
    wanted = _session_of(run) | {"first": chosen["first"], "last": chosen["last"]}
    for run_id, remark, at, user_turn, answer in session.connection().execute(_RANGE, wanted).all():
        user_turn = user_turn or format_turn_without_prompt(session.get_one(RunInput, run_id))
        about = {"kind": "session_turn", "run_id": run_id, "ts": at.isoformat()}
        found.append({"role": "user", "content": user_turn.rstrip(), "metadata": about})
        found.append({"role": "assistant", "content": (remark or answer).rstrip(), "metadata": about})
    notes = [chosen["preface"]] if "preface" in chosen else []
    if dropped := chosen["first"] - 1:
        notes.insert(0, f"[#TRUNCATION: {dropped} earlier turn{'s' * (dropped > 1)} left out of this history.]")
    if found:
        found[0]["content"] = "\n".join([*notes, found[0]["content"]])
    return found
