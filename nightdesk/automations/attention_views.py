"""Alerts as the API shows them: the contract's attention items, with optional fields added."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NotRequired, TypedDict, cast

from sqlalchemy import bindparam, func
from sqlalchemy.orm import defer
from sqlmodel import Session, col, select

from nightdesk.automations.tables import Attention, Automation
from nightdesk.notifications.text import shorten_text

# For lists that span automations. An automation's own lists have whole bodies.
MAX_LISTED_BODY_LENGTH = 20_000


class DeliveryState(TypedDict):
    channel_id: str
    channel: str
    status: str
    error: NotRequired[str]
    truncated: NotRequired[bool]


class AlertView(TypedDict):
    kind: str
    event: str
    at: str
    title: str
    body: NotRequired[str]
    # Set when `body` is only the start of the text.
    truncated: NotRequired[bool]
    markdown: NotRequired[bool]
    cursor: str
    deliveries: list[DeliveryState]
    resolved_at: NotRequired[str]
    resolution: NotRequired[str]
    # In a grouped list, the number of alerts of which this is the latest.
    count: NotRequired[int]


class AttentionItem(AlertView):
    automation_id: str
    run_id: str
    index: int


def build_alert_view(row: Attention, listed_body: str | None = None) -> AlertView:
    """`listed_body` is the second column of SELECT_LISTED, which does not load `row.body`."""
    body = row.body if listed_body is None else shorten_text(listed_body, MAX_LISTED_BODY_LENGTH)
    optional = {
        "body": body,
        "truncated": listed_body not in (None, body),
        "markdown": row.markdown,
        "resolved_at": row.resolved_at and row.resolved_at.isoformat(),
        "resolution": row.resolution,
    }
    view = {"kind": row.kind, "event": row.event, "at": row.at.isoformat(), "title": row.title}
    required = view | {"cursor": f"att1:{row.seq}", "deliveries": row.deliveries}
    return cast(AlertView, required | {name: value for name, value in optional.items() if value})


def attention_item(row: Attention, listed_body: str | None = None) -> AttentionItem:
    view = build_alert_view(row, listed_body)
    return {"automation_id": row.automation_id, "run_id": row.run_id, "index": row.index, **view}


SELECT_LISTED = select(Attention, func.substr(Attention.body, 1, MAX_LISTED_BODY_LENGTH + 1)).options(
    defer(cast(Any, Attention.body))
)
_UNSEEN = (
    SELECT_LISTED.join(Automation, col(Automation.id) == Attention.automation_id)
    .where(
        col(Automation.id).in_(bindparam("ids", expanding=True)),
        col(Attention.seq).between(Automation.seen_count + 1, Automation.seen_count + bindparam("most")),
    )
    .order_by(col(Attention.seq))
)


def unseen_items(session: Session, automations: Sequence[Automation], most: int) -> dict[str, list[AttentionItem]]:
    """The oldest of each automation's unseen items."""
    unseen = defaultdict(list)
    if ids := [automation.id for automation in automations if automation.urgency]:
        for row, body in session.exec(_UNSEEN, params={"ids": ids, "most": most}):
            unseen[row.automation_id].append(attention_item(row, body))
    return unseen


def list_occurrence_alerts(
    session: Session, automation_id: str, indexes: Collection[int]
) -> dict[int, list[AttentionItem]]:
    """By occurrence index, oldest first, seen or not."""
    own = Attention.automation_id == automation_id, col(Attention.index).in_(indexes), Attention.run_id != automation_id
    items = defaultdict(list)
    for row in sorted(session.exec(select(Attention).where(*own)), key=lambda row: row.seq):
        items[row.index].append(attention_item(row))
    return items
