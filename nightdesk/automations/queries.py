"""Reading automations, their occurrences and their attention. Every page is a range of one index."""

import re
from datetime import datetime
from functools import lru_cache
from typing import Any, NotRequired, TypedDict, cast, get_args

from sqlalchemy import Select, and_, bindparam, func, or_, tuple_
from sqlalchemy.orm import Bundle
from sqlmodel import Session, col, select

from nightdesk.accounts.tables import User
from nightdesk.automations import attachments, attention_views, views
from nightdesk.automations.attention import see_up_to
from nightdesk.automations.rules import Status
from nightdesk.automations.state import current_revision, last_occurrence, owned
from nightdesk.automations.tables import Attachment, Attention, Automation, Occurrence
from nightdesk.base64url import decoded, encoded
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.models import untrusted
from nightdesk.passkeys.owner_approvals import Question, waiting_in
from nightdesk.runs.artifacts import ArtifactLink, links_by_occurrence
from nightdesk.runs.tables import USER_TURN, Run, RunInput
from nightdesk.values import Json, folded, parse_instant, utc_now

EVENT_EXCERPT = 4000


class AutomationPage(TypedDict):
    items: list[views.Summary]
    next_cursor: str | None
    archived_automations: int


class Passkeys(TypedDict):
    """`url` is where the owner confirms or changes them."""

    accounts: list[str]
    url: str


class AutomationDetail(TypedDict):
    definition: views.Definition
    active_revision: int
    summary: views.Summary
    passkeys: NotRequired[Passkeys]


class Failure(TypedDict):
    reason_code: str
    message: str
    attempts: int


class OccurrenceRow(views.OccurrenceFacts):
    trigger: dict[str, str]
    # The target that it ran, which a later revision may have replaced.
    workflow_id: str
    # `attempts` also counts a retry that was cancelled before it started, as the contract requires.
    started_attempts: int
    # What it waits for: "answer", "sign_in", "budget", "timer" or "event".
    wait_kind: NotRequired[str]
    # The ticks that it covers, when several were due.
    coalesced: NotRequired[dict[str, int]]
    user_turn: str
    # The start of what an event, such as a webhook's delivery, brought. It is untrusted.
    event_excerpt: NotRequired[str]
    answer: str
    failure: NotRequired[Failure]
    artifacts: list[ArtifactLink]
    alerts: list[attention_views.AttentionItem]
    waits: list[views.Wait]
    # Sign-ins that wait for the owner.
    approvals: NotRequired[list[Question]]
    ledger_url: str
    workspace_url: str


class OccurrencePage(TypedDict):
    items: list[OccurrenceRow]
    next_cursor: str | None


class AttentionPage(TypedDict):
    items: list[attention_views.AttentionItem]
    next_cursor: str | None


def _bad_cursor(field: str) -> Refusal:
    return Refusal("invalid_request", f"{field} is not one that this list gave out.", field)


def _number_in(cursor: str, prefix: str, field: str = "cursor") -> int:
    match = re.fullmatch(prefix + r":(0|[1-9][0-9]{0,8})", cursor)
    if not match:
        raise _bad_cursor(field)
    return int(match[1])


def _encode_cursor(created_at: datetime, automation_id: str, *, legacy: bool) -> str:
    position = f"{created_at.isoformat()}|{automation_id}{'|legacy' * legacy}"
    return "auto1:" + encoded(position.encode())


def _decode_cursor(cursor: str) -> tuple[datetime, str, bool]:
    """The creation time and id of the last row of the previous page, and whether that is a legacy schedule."""
    try:
        prefix, position = cursor.split(":")
        created_at, automation_id, *flags = decoded(position).decode().split("|")
        if prefix == "auto1" and flags in ([], ["legacy"]):
            return parse_instant(created_at), automation_id, bool(flags)
    except ValueError:
        pass
    raise _bad_cursor("cursor")


def statuses_in(status: str | None, archived_only: bool) -> list[str]:
    asked = [name.strip() for name in (status or "").split(",") if name.strip()]
    if not set(asked) <= set(get_args(Status)):
        raise Refusal("invalid_request", f"status takes any of {', '.join(get_args(Status))}.", "status")
    if asked and archived_only:
        raise Refusal("invalid_request", "archived_only cannot be combined with status.", "archived_only")
    return ["archived"] if archived_only else asked


IS_LAST = and_(col(Occurrence.automation_id) == Automation.id, col(Occurrence.index) == Automation.occurrence_count)


_CREATED = select(Automation.created_at).where(Automation.id == bindparam("id"))
_ARCHIVED = select(func.count()).where(Automation.user_id == bindparam("user"), Automation.status == "archived")


@lru_cache(maxsize=128)
def _listing(statuses: tuple[str, ...], words: int, *, legacy: bool, paged: bool) -> Select[Any]:
    """Building a statement costs more than running this one."""
    query = (
        Select[Any](*views.AUTOMATION.columns, *views.OCCURRENCE.columns)
        .outerjoin_from(Automation, Occurrence, IS_LAST)
        .where(col(Automation.user_id) == bindparam("user"), col(Automation.legacy).is_(legacy))
        .where(
            or_(*(col(Automation.status) == one for one in statuses))
            if statuses
            else col(Automation.status) != "archived"
        )
        .where(*(col(Automation.title_key).like(bindparam(f"word{n}"), escape="/") for n in range(words)))
        .order_by(col(Automation.created_at).desc(), col(Automation.id).desc())
    )
    if paged:
        place = tuple_(bindparam("created", type_=col(Automation.created_at).type), bindparam("id"))  # type: ignore[attr-defined]
        query = query.where(tuple_(col(Automation.created_at), col(Automation.id)) < place)
    return query.limit(bindparam("limit"))


def list_automations(
    desk: Desk, user: User, statuses: list[str], cursor: str | None, limit: int, search: str = ""
) -> AutomationPage:
    """Newest first. With no `statuses`, all but the archived. Legacy schedules follow all others."""
    words = {f"word{n}": "%" + re.sub("([/%_])", r"/\1", word) + "%" for n, word in enumerate(folded(search).split())}
    given: Json = {"user": user.id, "limit": limit + 1, **words}
    after_legacy = False
    if cursor:
        given["created"], given["id"], after_legacy = _decode_cursor(cursor)
    shape, split = (tuple(sorted(set(statuses))), len(words)), len(views.AUTOMATION.columns)
    with desk.db.read() as session:
        run = session.connection().execute
        found = [] if after_legacy else list(run(_listing(*shape, legacy=False, paged=bool(cursor)), given).all())
        legacy_rows = [] if len(found) > limit else run(_listing(*shape, legacy=True, paged=after_legacy), given).all()
        more = len(found) + len(legacy_rows) > limit
        # The contract puts legacy schedules on the last page, so they are split only when one page cannot hold them.
        if not more or len(legacy_rows) > limit:
            found += legacy_rows
        del found[limit:]
        rows = [
            (views.AUTOMATION.of(row[:split]), None if row[split] is None else views.OCCURRENCE.of(row[split:]))
            for row in found
        ]
        next_cursor = None
        if more:
            last = rows[-1][0]
            next_cursor = _encode_cursor(run(_CREATED, {"id": last.id}).scalar_one(), last.id, legacy=last.legacy)
        return {
            "items": views.summaries(desk, session, rows),
            "next_cursor": next_cursor,
            "archived_automations": run(_ARCHIVED, given).scalar_one(),
        }


def read_automation(desk: Desk, user: User, automation_id: str) -> AutomationDetail:
    with desk.db.read() as session:
        automation = owned(session, user, automation_id)
        detail: AutomationDetail = {
            "definition": views.definition_view(desk, automation, current_revision(session, automation).definition),
            "active_revision": (last_occurrence(session, automation) if automation.busy else automation).revision,
            "summary": views.summary_of(desk, session, automation),
        }
        if automation.attached:
            attachment = session.get_one(Attachment, automation.id)
            usable = attachments.usable(session, attachment.grant_id, attachment.credential_ids)
            accounts = [f"{one.rp_id} as {one.user_name}" for one in usable]
            detail["passkeys"] = {"accounts": accounts, "url": attachments.page_of(desk, automation.id)}
        return detail


_RUN_COLUMNS = Bundle[Any]("run", col(Run.answer), col(Run.attempt), col(Run.workflow_id))


def list_occurrences(desk: Desk, user: User, automation_id: str, cursor: str | None, limit: int) -> OccurrencePage:
    with desk.db.read() as session:
        automation = owned(session, user, automation_id)
        newest = automation.occurrence_count
        if cursor:
            newest = min(newest, _number_in(cursor, "occ1") - 1)
        rows = session.exec(
            select(Occurrence, USER_TURN, RunInput.footer, _RUN_COLUMNS)
            .join(Run, col(Run.id) == Occurrence.run_id)
            .join(RunInput, col(RunInput.run_id) == Occurrence.run_id)
            .where(Occurrence.automation_id == automation_id, Occurrence.index <= newest)
            .order_by(col(Occurrence.index).desc())
            .limit(limit + 1)
        ).all()
        more, rows = len(rows) > limit, rows[:limit]
        oldest = rows[-1][0].index if rows else newest
        links = links_by_occurrence(session, automation_id, oldest, newest)
        alerts = attention_views.list_occurrence_alerts(session, automation_id, [row[0].index for row in rows])
        items = [
            _row(session, one, turn or "", footer, run, links[one.index], alerts[one.index])
            for one, turn, footer, run in rows
        ]
        may_ask = automation.attached and items and "finished_at" not in items[0]
        if may_ask and (asked := waiting_in(desk, session, user.id, items[0]["run_id"], utc_now())):
            items[0]["approvals"] = asked
    return {"items": items, "next_cursor": f"occ1:{oldest}" if more else None}


def numbers_after(desk: Desk, user: User, automation_id: str, index: int, limit: int) -> list[int]:
    """The next occurrences that retention has left."""
    with desk.db.read() as session:
        query = select(Occurrence.index).where(Occurrence.automation_id == owned(session, user, automation_id).id)
        return list(session.exec(query.where(Occurrence.index > index).order_by(col(Occurrence.index)).limit(limit)))


def _row(
    session: Session,
    occurrence: Occurrence,
    user_turn: str,
    footer: str,
    run: Run,
    artifacts: list[ArtifactLink],
    alerts: list[attention_views.AttentionItem],
) -> OccurrenceRow:
    row: OccurrenceRow = {
        **cast(OccurrenceRow, views.occurrence_facts(session, occurrence.automation_id, occurrence)),
        "trigger": {"source_id": occurrence.source_id, "summary": occurrence.summary},
        "workflow_id": run.workflow_id,
        "started_attempts": run.attempt,
        "user_turn": user_turn,
        "answer": run.answer if occurrence.status in ("completed", "failed") else "",
        "artifacts": artifacts,
        "alerts": alerts,
        "waits": [cast(views.Wait, occurrence.wait)] if occurrence.wait else [],
        "ledger_url": f"/api/gateway/runs/{occurrence.run_id}/ledger",
        "workspace_url": f"/api/gateway/runs/{occurrence.run_id}/workspace",
    }
    if event := untrusted.apart(footer)[1]:
        row["event_excerpt"] = event[:EVENT_EXCERPT] + "…" * (len(event) > EVENT_EXCERPT)
    if occurrence.wait_kind and not occurrence.finished_at:
        row["wait_kind"] = occurrence.wait_kind
    if occurrence.coalesced:
        row["coalesced"] = occurrence.coalesced
    if occurrence.failure is not None:
        row["failure"] = {
            "reason_code": "occurrence_missed" if occurrence.status == "missed" else "occurrence_failed",
            "message": occurrence.failure,
            "attempts": occurrence.attempts,
        }
    return row


def list_attention(desk: Desk, user: User, automation_id: str, cursor: str | None, limit: int) -> AttentionPage:
    """The unseen items, oldest first."""
    with desk.db.read() as session:
        automation = owned(session, user, automation_id)
        after = max(automation.seen_count, _number_in(cursor, "att1") if cursor else 0)
        rows = session.exec(
            select(Attention)
            .where(Attention.automation_id == automation_id, col(Attention.seq).between(after + 1, after + limit))
            .order_by(col(Attention.seq))
        )
        return {
            "items": [attention_views.attention_item(row) for row in rows],
            "next_cursor": f"att1:{after + limit}" if after + limit < automation.attention_count else None,
        }


def mark_seen(desk: Desk, user: User, automation_id: str, cursor: str) -> str:
    """Move the seen mark forward, never back, and return it."""
    with desk.db.write() as session:
        automation = owned(session, user, automation_id)
        seen = _number_in(cursor, "att1", "attention_cursor")
        if seen > automation.attention_count:
            message = f"The latest attention item is att1:{automation.attention_count}."
            raise Refusal("invalid_request", message, "attention_cursor")
        see_up_to(session, automation, seen)
        return f"att1:{automation.seen_count}"
