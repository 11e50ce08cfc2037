"""Apps register themselves, and later prove which one they are."""

import hmac
import secrets
from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import delete, func, or_
from sqlmodel import Session, col, select

from nightdesk.accounts.users import hashed
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.oauth.addresses import check_redirect
from nightdesk.oauth.tables import OAuthClient
from nightdesk.passkeys.wire import Address, Sentence
from nightdesk.values import Json

MOST_A_MINUTE = 30
MOST_UNUSED = 1000
UNUSED_KEPT = timedelta(days=7)
GRANT_TYPES = ["authorization_code", "refresh_token"]
AuthMethod = Literal["none", "client_secret_post", "client_secret_basic"]
_UNUSED = col(OAuthClient.allowed).is_(False)


class Registration(BaseModel):
    """Other metadata is dropped, scopes included: the owner chooses those."""

    redirect_uris: list[Address] = Field(min_length=1, max_length=10)
    client_name: Sentence | None = None
    token_endpoint_auth_method: AuthMethod | None = None


def register(desk: Desk, sent: Registration, address: str, now: datetime) -> Json:
    for uri in sent.redirect_uris:
        check_redirect(uri)
    method = sent.token_endpoint_auth_method or "client_secret_basic"
    secret = None if method == "none" else secrets.token_hex(32)
    client = OAuthClient(
        id=f"client_{secrets.token_hex(16)}",
        name=(sent.client_name or "")[:80].strip() or "An unnamed app",
        redirect_uris=sent.redirect_uris,
        secret_hash=secret and hashed(secret),
        registered_from=address[:100],
        created_at=now,
    )
    with desk.db.write() as session:
        _make_room(session, client.registered_from, now)
        session.add(client)
    return {
        "client_id": client.id,
        "client_id_issued_at": int(now.timestamp()),
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "token_endpoint_auth_method": method,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
    } | ({"client_secret": secret, "client_secret_expires_at": 0} if secret else {})


def _make_room(session: Session, address: str, now: datetime) -> None:
    """At the cap the oldest unused client goes, so that a flood cannot close registration."""
    created = col(OAuthClient.created_at)
    lately = _UNUSED, created > now - timedelta(minutes=1), OAuthClient.registered_from == address
    if session.exec(select(func.count()).where(*lately)).one() >= MOST_A_MINUTE:
        raise Refusal("rate_limited", "Too many apps have registered from this address. Wait a minute.")
    surplus = select(OAuthClient.id).where(_UNUSED).order_by(created.desc()).offset(MOST_UNUSED - 1)
    session.exec(delete(OAuthClient).where(_UNUSED, or_(created < now - UNUSED_KEPT, col(OAuthClient.id).in_(surplus))))


def authenticate(desk: Desk, client_id: str, secret: str) -> OAuthClient:
    with desk.db.read() as session:
        client = session.get(OAuthClient, client_id)
    if client is None or (client.secret_hash and not hmac.compare_digest(client.secret_hash, hashed(secret))):
        raise Refusal("invalid_client", "The client_id is unknown, or its secret is wrong. Register again.")
    return client
