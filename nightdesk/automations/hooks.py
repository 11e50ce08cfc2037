"""An automation's webhook: its secret address, and the deliveries that come to it.

The address is made when its owner first asks for it, so it does not matter how the automation got its trigger.
"""

import json
import secrets
from datetime import datetime
from typing import TypedDict

from sqlalchemy import delete
from sqlmodel import Session, col, select

from nightdesk.accounts.tables import User
from nightdesk.accounts.users import hashed
from nightdesk.automations import arrivals, rejections, uploads
from nightdesk.automations.state import owned
from nightdesk.automations.tables import Automation, Hook
from nightdesk.db.database import announce
from nightdesk.desk import Desk
from nightdesk.errors import Refusal, TryLater
from nightdesk.notifications.webhooks import new_secret
from nightdesk.triggers import deliveries
from nightdesk.triggers.deliveries import Reply
from nightdesk.triggers.senders import WebhookRequest
from nightdesk.triggers.webhook import LARGEST_BODY, MOST_QUEUED, Webhook

PREFIX = "/hooks/"
RETRY_SECONDS = 30
ACCEPTED = Reply({"status": "accepted"}, 202)
DUPLICATE = Reply({"status": "duplicate"})
DROPPED = Reply({"status": "dropped"})
REPLAY_MESSAGE = (
    "A delivery had a new X-GitHub-Delivery id and the same body as an earlier one. GitHub signs only the body, so it"
    " cannot be told from a replayed request. To run identical events, set the trigger's signature to none."
)
# The address's token, and a signing secret for each kind of signature.
Secrets = dict[str, str]


class HookView(TypedDict):
    url: str
    signature: str
    secret: str | None
    queued: int
    max_queued: int
    max_body: int
    rejected_count: int
    rejected_at: str | None


def show(desk: Desk, user: User, automation_id: str) -> HookView:
    with desk.db.read() as session:
        automation = _owned(session, user, automation_id)
        if hook := session.get(Hook, automation.id):
            return _view(desk, automation, hook, _secrets(desk, session, automation))
    with desk.db.write() as session:
        return _change(desk, session, _owned(session, user, automation_id), {})


def rotate(desk: Desk, user: User, automation_id: str) -> HookView:
    """The old address stops at once. The signing secret and the queue stay."""
    with desk.db.write() as session:
        return _change(desk, session, _owned(session, user, automation_id), {"token": _new_token()})


def set_secret(desk: Desk, user: User, automation_id: str, secret: str | None) -> HookView:
    """With None, the server makes a new one."""
    with desk.db.write() as session:
        automation = _owned(session, user, automation_id)
        if (signature := automation.trigger["config"]["signature"]) == "none":
            raise Refusal("invalid_state", "This webhook checks no signature. Choose one in its trigger first.")
        secret = new_secret() if secret is None else deliveries.clean_secret(signature, secret)
        return _change(desk, session, automation, {signature: secret})


def discard_queue(desk: Desk, user: User, automation_id: str, now: datetime) -> HookView:
    with desk.db.write() as session:
        automation = _owned(session, user, automation_id)
        arrivals.discard_queue(session, automation, now)
        return _change(desk, session, automation, {})


def drop(desk: Desk, session: Session, automation: Automation) -> None:
    session.exec(delete(Hook).where(col(Hook.automation_id) == automation.id))
    desk.vault.drop(session, _secret_name(automation))


def receive(desk: Desk, token: str, request: WebhookRequest, now: datetime) -> Reply:
    """An accepted delivery is on disk when this returns. A caller with an unknown token never takes the write lock."""
    with desk.db.read() as session:
        automation = _at(session, token)
        signing_secrets = _secrets(desk, session, automation)
    delivery = deliveries.read_request(automation.trigger["config"]["signature"], signing_secrets, request, now)
    if isinstance(delivery, Reply):
        return delivery
    if delivery.files:
        with desk.db.read() as session:
            if not _is_wanted(session, _at(session, token), delivery):
                return DUPLICATE
        uploads.save_files(desk, automation, delivery.files)
    with desk.db.write() as session:
        automation = _at(session, token)
        if not _is_wanted(session, automation, delivery):
            return DUPLICATE
        if delivery.signed_digest and arrivals.has_key_with_prefix(session, automation, delivery.signed_digest):
            rejections.record_rejection(session, automation, Refusal("identity_conflict", REPLAY_MESSAGE), now)
            return DUPLICATE
        return ACCEPTED if arrivals.accept(session, automation, delivery.key, delivery.payload, now) else DROPPED


def check_address(desk: Desk, token: str) -> None:
    """Raise Refusal unless a webhook has this token."""
    with desk.db.read() as session:
        _at(session, token)


def record_rejection(desk: Desk, token: str, error: Refusal, now: datetime) -> None:
    """Record that a delivery was rejected with `error`. Raise Refusal unless a webhook has this token."""
    check_address(desk, token)
    with desk.db.write() as session:
        rejections.record_rejection(session, _at(session, token), error, now)


def _is_wanted(session: Session, automation: Automation, delivery: deliveries.Delivery) -> bool:
    """False for a repeat. Raises Refusal for a new one that cannot be taken."""
    if not session.get_one(User, automation.user_id).enabled:
        raise Refusal("forbidden", "The owner of this webhook is disabled, so the delivery was not accepted.")
    # 0.1.0 stored the signed digest alone as the key.
    if any(key and arrivals.is_known(session, automation, key) for key in (delivery.key, delivery.signed_digest)):
        return False
    if automation.status != "active":
        raise Refusal("invalid_state", f"This automation is {automation.status}, so the delivery was not accepted.")
    if automation.queued >= MOST_QUEUED:
        raise TryLater(f"{MOST_QUEUED:,} deliveries already wait, so this one was not accepted.", RETRY_SECONDS)
    return True


def _at(session: Session, token: str) -> Automation:
    found = select(Automation).where(Hook.token_hash == hashed(token), Hook.automation_id == Automation.id)
    automation = session.exec(found).first()
    if automation is None or automation.trigger["source_id"] != Webhook.id:
        raise Refusal("not_found", "There is no webhook at this address. It may have been replaced.")
    return automation


def _owned(session: Session, user: User, automation_id: str) -> Automation:
    automation = owned(session, user, automation_id)
    if automation.trigger["source_id"] != Webhook.id:
        raise Refusal("invalid_state", "This automation's trigger is not a webhook.")
    return automation


def _new_token() -> str:
    return secrets.token_hex(24)


def _secret_name(automation: Automation) -> str:
    return f"hook/{automation.id}"


def _secrets(desk: Desk, session: Session, automation: Automation) -> Secrets:
    return dict(json.loads(desk.vault.get(session, _secret_name(automation))))


def _change(desk: Desk, session: Session, automation: Automation, changes: Secrets) -> HookView:
    if hook := session.get(Hook, automation.id):
        held = _secrets(desk, session, automation) | changes
        hook.token_hash = hashed(held["token"])
    else:
        held = {"token": _new_token(), "standard": new_secret(), "github": new_secret()} | changes
        session.add(hook := Hook(automation_id=automation.id, token_hash=hashed(held["token"])))
    desk.vault.put(session, _secret_name(automation), json.dumps(held).encode())
    announce(session, automation.user_id, "automation", automation.id)
    return _view(desk, automation, hook, held)


def _view(desk: Desk, automation: Automation, hook: Hook, held: Secrets) -> HookView:
    signature = automation.trigger["config"]["signature"]
    return {
        "url": desk.settings.url + PREFIX + held["token"],
        "signature": signature,
        "secret": held.get(signature),
        "queued": automation.queued,
        "max_queued": MOST_QUEUED,
        "max_body": LARGEST_BODY,
        "rejected_count": hook.rejected_count,
        "rejected_at": hook.rejected_at.isoformat() if hook.rejected_at else None,
    }
