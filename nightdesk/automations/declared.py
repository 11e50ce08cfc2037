"""Automations as a file declares them: what there is, and what an entry would change. Nothing here is stored."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import NotRequired, TypedDict

from pydantic import Field
from sqlalchemy import and_
from sqlmodel import Session, col, select

from nightdesk.accounts.tables import User
from nightdesk.automations import inbox, rules
from nightdesk.automations.definition import clean_context, clean_notify, clean_policy, clean_trigger
from nightdesk.automations.revisions import REVISABLE, clean_changes, create_in, id_for, revise
from nightdesk.automations.state import current_revision, owned, state_of
from nightdesk.automations.tables import Automation, Revision
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.values import Json, Strict, digest, merged

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
# An entry is created under this and its key as its request_id, from which the automation's id follows.
KEYED = "key:"


class Entry(Strict):
    key: str = Field(pattern=r"\S", max_length=120, description="An automation's id, or a lasting name of your own.")
    title: str
    target: Json
    trigger: Json
    context: Json = Field(default_factory=dict)
    policy: Json = Field(default_factory=dict)
    notify: Json = Field(default_factory=dict)


class Declared(TypedDict):
    key: str
    automation_id: str
    definition: Json


class Verdict(TypedDict):
    """With `before`, send `changes` as a revision, unless it is empty. Without, create it under `request_id`."""

    automation_id: str
    request_id: str
    before: NotRequired[Json]
    revision: NotRequired[int]
    status: NotRequired[str]
    after: NotRequired[Json]
    changes: NotRequired[Json]
    error: NotRequired[dict[str, str]]


def list_declared(desk: Desk, user: User, automation_id: str | None) -> list[Declared]:
    """That one, or all but the archived, oldest first."""
    is_current = and_(col(Revision.automation_id) == Automation.id, col(Revision.number) == Automation.revision)
    query = (
        select(Automation, Revision)
        .join(Revision, is_current)
        .where(Automation.user_id == user.id, col(Automation.legacy).is_(False))
        .where(Automation.id == automation_id if automation_id else Automation.status != "archived")
        .order_by(col(Automation.created_at))
    )
    with desk.db.read() as session:
        if automation_id:
            owned(session, user, automation_id)
        return [_declared(automation, revision.definition) for automation, revision in session.exec(query)]


def _declared(automation: Automation, stored: Json) -> Declared:
    request_id = stored.get("request_id", "")
    key = request_id.removeprefix(KEYED) if request_id.startswith(KEYED) else automation.id
    return {"key": key, "automation_id": automation.id, "definition": _shortest(automation, stored)}


def validate(desk: Desk, user: User, entries: list[Entry], now: datetime) -> list[Verdict]:
    verdicts: list[Verdict] = []
    for entry in entries:
        request_id = KEYED + entry.key
        verdict: Verdict = {"automation_id": id_for(user, request_id), "request_id": request_id}
        try:
            with _rehearsal(desk) as session:
                if automation := _find(session, user, entry.key, verdict["automation_id"]):
                    verdict["automation_id"] = automation.id
                    _try_revising(desk, session, user, automation, entry, verdict, now)
                else:
                    request = entry.model_dump(exclude={"key"})
                    automation = create_in(desk, session, user, verdict["automation_id"], request, now)
                    verdict["after"] = _shortest(automation, current_revision(session, automation).definition)
        except Refusal as refusal:
            verdict["error"] = refusal.detail()
        verdicts.append(verdict)
    return verdicts


class _Undo(Exception):
    pass


@contextmanager
def _rehearsal(desk: Desk) -> Iterator[Session]:
    """A transaction that is always rolled back. One for each entry, so that a long file holds up no other writer."""
    with suppress(_Undo), desk.db.write() as session:
        yield session
        raise _Undo


def _find(session: Session, user: User, *ids: str) -> Automation | None:
    found = (session.get(Automation, one) for one in ids)
    return next((one for one in found if one and one.user_id == user.id and not one.legacy), None)


def _try_revising(
    desk: Desk, session: Session, user: User, automation: Automation, entry: Entry, verdict: Verdict, now: datetime
) -> None:
    stored = current_revision(session, automation).definition
    verdict["before"], verdict["revision"] = _shortest(automation, stored), automation.revision
    verdict["status"] = automation.status
    if any(command.type == "automation.revise" for command in inbox.pending(session, automation.id)):
        raise Refusal("automation_busy", "An earlier revision is still queued. Is a worker running?")
    # A revision's policy is a patch, but what an entry leaves out goes back to its default.
    sent = entry.model_dump(exclude={"key"})
    sent |= {"trigger": _completed(entry.trigger, automation.trigger), "policy": clean_policy(entry.policy)}
    state = state_of(automation)
    revised = revise(session, automation, clean_changes(desk, session, user, automation, sent, now), now)
    verdict["after"] = _shortest(automation, revised)
    before, after = verdict["before"], verdict["after"]
    verdict["changes"] = {part: sent[part] for part in REVISABLE if digest(before[part]) != digest(after[part])}
    if "target" in verdict["changes"]:
        verdict["changes"]["title"] = sent["title"]  # or a title that the entry sets could be taken for a derived one
    if verdict["changes"] and (refusal := rules.refusal_of(state, "automation.revise")):
        raise refusal


def _completed(sent: Json, stored: Json) -> Json:
    """What the source would make up anew each time, such as a start that was left out, keeps its stored value."""
    one, other = (clean_trigger(sent, time) for time in (LONG_AGO, LONG_AGO + timedelta(days=1)))
    if (one["source_id"], one["source_version"]) != (stored["source_id"], stored["source_version"]):
        return sent
    made_up = {key for key, value in one["config"].items() if value != other["config"].get(key)}
    kept = {key: value for key, value in stored["config"].items() if key in made_up}
    return sent | {"config": (sent.get("config") or {}) | kept}


def _shortest(automation: Automation, stored: Json) -> Json:
    """The definition without what the server fills in."""
    made_up = automation.created_at.isoformat()
    config = {key: value for key, value in stored["trigger"]["config"].items() if value != made_up}
    if stored["trigger"]["source_id"] == "schedule":
        config.pop("anchor", None)
    return {
        "title": stored["title"],
        "target": {key: stored["target"][key] for key in ("bundle_ref", "flow_id", "input_data")},
        "trigger": {key: stored["trigger"][key] for key in ("source_id", "source_version")} | {"config": config},
        "context": _without(clean_context({}), stored["context"]),
        "policy": _without(_get_default_policy(stored["policy"]), stored["policy"]),
        "notify": _without(clean_notify({}), stored["notify"]),
    }


def _get_default_policy(policy: Json) -> Json:
    """The defaults, with the backoff.max that follows from this policy's backoff.initial."""
    initial = policy["retry"]["backoff"]["initial"]
    implied_max = clean_policy({"retry": {"backoff": {"initial": initial}}})["retry"]["backoff"]["max"]
    return merged(clean_policy({}), {"retry": {"backoff": {"max": implied_max}}})


def _without(defaults: Json, value: Json) -> Json:
    return {
        key: _without(defaults[key], one) if isinstance(one, dict) and isinstance(defaults.get(key), dict) else one
        for key, one in value.items()
        if key not in defaults or one != defaults[key]
    }
