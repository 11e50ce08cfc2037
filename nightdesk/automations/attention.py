"""What needs a person, across all their automations: waits, and the attention items that they have not seen."""

from collections.abc import Sequence
from datetime import datetime
from typing import NotRequired, TypedDict, cast

from sqlalchemy import func, update
from sqlmodel import Session, col, select

from nightdesk.accounts.tables import User
from nightdesk.automations import alerts, attention_views, user_alerts, views
from nightdesk.automations.state import owned
from nightdesk.automations.tables import Attention, Automation
from nightdesk.db.database import announce
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.runs.tables import Run

MOST_WAITS = 50
MOST_COUNTED = 100
# Of these, the latest alert supersedes the earlier ones.
GROUPED_EVENTS = (*alerts.FAILURE_EVENTS, "held", "paused", "unconfirmed", "undelivered")


class OpenWait(views.Wait):
    asked_at: str
    session_id: str
    session_kind: str
    automation_id: NotRequired[str]
    title: NotRequired[str]


class Unseen(TypedDict):
    """An automation's oldest unseen items. `cursor` marks none as seen that `items` neither lists nor counts."""

    automation_id: str
    title: str
    unseen_count: int
    items: list[attention_views.AttentionItem]
    cursor: str
    # The number of unseen items after `cursor`, and the cursor that marks those too.
    remaining_count: int
    latest_cursor: str


class Needed(TypedDict):
    waits: list[OpenWait]
    automations: list[Unseen]
    has_more: bool
    # Present while alerts that belong to no automation are unseen.
    system: NotRequired[user_alerts.UnseenUserAlerts]


def see_up_to(session: Session, automation: Automation, seq: int) -> None:
    if seq > automation.seen_count:
        newly = Attention.automation_id == automation.id, col(Attention.seq).between(automation.seen_count + 1, seq)
        session.exec(update(Attention).where(*newly).values(seen=True))  # type: ignore[arg-type]
        automation.seen_count = seq
        alerts.update_urgency(automation)
        announce(session, automation.user_id, "automation", automation.id)


def wait_of(run: Run) -> views.Wait:
    return cast(views.Wait, {"run_id": run.id, **(run.waiting or {})})


def _open_wait(run: Run, title: str | None) -> OpenWait:
    assert run.asked_at is not None
    wait = {**wait_of(run), "asked_at": run.asked_at.isoformat()}
    wait |= {"session_id": run.session_id, "session_kind": run.session_kind}
    if title is not None:
        wait |= {"automation_id": run.automation_id, "title": title, "index": run.occurrence_index}
    return cast(OpenWait, wait)


def _build_unseen(automation: Automation, items: list[attention_views.AttentionItem], last_seq: int) -> Unseen:
    return {
        "automation_id": automation.id,
        "title": automation.title,
        "unseen_count": automation.attention_count - automation.seen_count,
        "items": items,
        "cursor": f"att1:{last_seq}",
        "remaining_count": automation.attention_count - last_seq,
        "latest_cursor": f"att1:{automation.attention_count}",
    }


def _group_unseen(session: Session, automation: Automation, limit: int) -> Unseen:
    """The latest alert of each repeated event with its count, then the oldest `limit` of the other alerts."""
    unseen = Attention.automation_id == automation.id, Attention.seq > automation.seen_count
    is_grouped, is_resolved = col(Attention.event).in_(GROUPED_EVENTS), col(Attention.resolved_at).is_not(None)
    groups = select(func.max(Attention.seq), func.count()).where(*unseen, is_grouped)
    counts = dict(session.exec(groups.group_by(col(Attention.event), col(Attention.key), is_resolved)).all())
    others = select(Attention.seq).where(*unseen, ~is_grouped).order_by(col(Attention.seq)).limit(limit + 1)
    seqs = session.exec(others).all()
    listed = Attention.automation_id == automation.id, col(Attention.seq).in_([*counts, *seqs[:limit]])
    items = []
    for row, body in session.exec(attention_views.SELECT_LISTED.where(*listed).order_by(col(Attention.seq))):
        items.append(item := attention_views.attention_item(row, body))
        if row.seq in counts:
            item["count"] = counts[row.seq]
    items.sort(key=lambda item: item["kind"] != "failure" or "resolved_at" in item)
    return _build_unseen(automation, items, seqs[limit] - 1 if len(seqs) > limit else automation.attention_count)


def _list_unseen(session: Session, automations: Sequence[Automation], limit: int, group: bool) -> list[Unseen]:
    if group:
        return [_group_unseen(session, automation, limit) for automation in automations]
    items = attention_views.unseen_items(session, automations, limit)
    return [_build_unseen(one, items[one.id], one.seen_count + len(items[one.id])) for one in automations]


def needed(
    desk: Desk, user: User, most_automations: int, most_items: int, only: str | None = None, *, group: bool = False
) -> Needed:
    """Waits, the longest first. Then automations with an unseen failure and the others, each the latest first."""
    waiting = (
        select(Run, Automation.title)
        .outerjoin(Automation, col(Automation.id) == Run.automation_id)
        .where(Run.user_id == user.id, col(Run.asked_at).is_not(None))
        .order_by(col(Run.asked_at))
    )
    ranked = (
        select(Automation)
        .where(Automation.user_id == user.id, Automation.urgency > 0)
        .order_by(col(Automation.urgency).desc(), col(Automation.attention_at).desc())
    )
    if only:
        waiting, ranked = waiting.where(Run.automation_id == only), ranked.where(Automation.id == only)
    with desk.db.read() as session:
        waits = session.exec(waiting.limit(MOST_WAITS + 1)).all()
        automations = session.exec(ranked.limit(most_automations + 1)).all()
        unseen = _list_unseen(session, automations[:most_automations], most_items, group)
        system = None if only else user_alerts.list_unseen(session, user.id, most_items)
    result: Needed = {
        "waits": [_open_wait(run, title) for run, title in waits[:MOST_WAITS]],
        "automations": unseen,
        "has_more": len(waits) > MOST_WAITS or len(automations) > most_automations,
    }
    if system:
        result["system"] = system
    return result


def count_needed(desk: Desk, user: User) -> int:
    """Waits and unseen items, but for resolved requests for an action. The count stops at MOST_COUNTED."""
    waits = select(Run.id).where(Run.user_id == user.id, col(Run.asked_at).is_not(None))
    unseen = select(Attention.at).where(Attention.user_id == user.id, col(Attention.seen).is_(False))
    unseen = unseen.where(col(Attention.resolved_at).is_(None) | col(Attention.event).in_(alerts.FAILURE_EVENTS))
    first, second = (select(func.count()).select_from(one.limit(MOST_COUNTED).subquery()) for one in (waits, unseen))
    with desk.db.read() as session:
        return min(session.exec(select(first.scalar_subquery() + second.scalar_subquery())).one(), MOST_COUNTED)


def seen_before(
    desk: Desk, user: User, before: datetime, limit: int
) -> tuple[list[tuple[attention_views.AlertView, str | None]], datetime | None]:
    """Seen items with their automations' titles, the newest first, and the next page's `before` if there is one.

    Pages are cut by time, so one goes past `limit` for the items that share the time of its last.
    """
    seen = Attention.user_id == user.id, col(Attention.seen).is_(True), Attention.at < before
    newest_first = col(Attention.at).desc()
    times = select(Attention.at).where(*seen).order_by(newest_first)
    query = attention_views.SELECT_LISTED.where(*seen)
    with desk.db.read() as session:
        last = session.exec(times.offset(limit - 1).limit(1)).first()
        rows = session.exec((query.where(Attention.at >= last) if last else query).order_by(newest_first)).all()
        more = last and session.exec(times.where(Attention.at < last).limit(1)).first()
        owners = col(Automation.id).in_({row.automation_id for row, _ in rows})
        titles = dict(session.exec(select(Automation.id, Automation.title).where(owners)).all())
    return [
        (attention_views.attention_item(row, body), titles[row.automation_id])
        if row.automation_id in titles
        else (attention_views.build_alert_view(row, body), None)
        for row, body in rows
    ], last if more else None


def get_alert_text(desk: Desk, user: User, automation_id: str, seq: int) -> str:
    with desk.db.read() as session:
        alert = session.get(Attention, (owned(session, user, automation_id).id, seq))
    if alert is None:
        raise Refusal("not_found", f"This automation has no alert with seq {seq}.")
    return alert.body
