"""Codes and refresh tokens are exchanged for bearers here.

A refresh token is spent when one that it gave is used, which proves that the reply arrived. Until then it may be sent
again. Whoever shows a spent token or code holds a copy, or has been robbed of one, so the grant is revoked.
"""

import hashlib
import hmac
import re
import secrets
from datetime import datetime, timedelta

from sqlalchemy import delete, update
from sqlmodel import Session, col, select

from nightdesk.accounts.users import hashed
from nightdesk.base64url import encoded
from nightdesk.desk import Desk
from nightdesk.errors import Declined, Refusal
from nightdesk.oauth.addresses import check_resource
from nightdesk.oauth.clients import GRANT_TYPES
from nightdesk.oauth.tables import OAuthClient, OAuthCode, RefreshToken
from nightdesk.passkeys import audit, grants
from nightdesk.passkeys.revocation import revoke_grant
from nightdesk.passkeys.tables import Bearer, Grant
from nightdesk.values import Json

ACCESS_LIFETIME = timedelta(hours=1)
MOST_UNCONFIRMED = 10
REFRESH_PREFIX = "apk_ort_"


def exchange(desk: Desk, client: OAuthClient, fields: dict[str, str], now: datetime) -> Json:
    if (kind := _required(fields, "grant_type")) not in GRANT_TYPES:
        raise Refusal("unsupported_grant_type", f"grant_type is {' or '.join(GRANT_TYPES)}.")
    check_resource(desk.settings, fields.get("resource"))
    with audit.deciding(desk) as session:
        return (_redeem if kind == "authorization_code" else _refresh)(session, client, fields, now)


def revoke(desk: Desk, client: OAuthClient, fields: dict[str, str], now: datetime) -> Json:
    """A refresh token takes its grant with it. A token that is not this client's is passed over in silence."""
    secret = _required(fields, "token")
    with desk.db.write() as session:
        if grant := _family(session, client, secret)[0]:
            revoke_grant(session, grant, now, grant)
        elif (bearer := session.get(Bearer, hashed(secret))) and _held(session, client, bearer.grant_id):
            session.delete(bearer)
    return {}


def _required(fields: dict[str, str], name: str) -> str:
    if name not in fields:
        raise Refusal("invalid_request", f"{name} is required.")
    return fields[name]


def _redeem(session: Session, client: OAuthClient, fields: dict[str, str], now: datetime) -> Json:
    code, verifier = session.get(OAuthCode, hashed(_required(fields, "code"))), _required(fields, "code_verifier")
    if code is None or code.client_id != client.id or code.expires_at <= now:
        raise Declined("invalid_grant", "The code is unknown or has expired. Authorize again.")
    challenge = encoded(hashlib.sha256(verifier.encode()).digest())
    if not (re.fullmatch(r"[A-Za-z0-9._~-]{43,128}", verifier) and hmac.compare_digest(challenge, code.challenge)):
        raise Declined("invalid_grant", "The code_verifier does not match the code_challenge.")
    if fields.get("redirect_uri", code.redirect_uri) != code.redirect_uri:
        raise Declined("invalid_grant", "The redirect_uri is not the one that the code was sent to.")
    grant = _live(session, code.grant_id, now)
    unused = col(OAuthCode.hash) == code.hash, col(OAuthCode.used).is_(False)
    if session.exec(update(OAuthCode).where(*unused).values(used=True)).rowcount != 1:
        raise _reused(session, grant, "code", now)
    grant.ends_at = code.grant_ends_at
    return _issue(session, grant, REFRESH_PREFIX + secrets.token_hex(16), None, now)


def _refresh(session: Session, client: OAuthClient, fields: dict[str, str], now: datetime) -> Json:
    secret = _required(fields, "refresh_token")
    held, family = _family(session, client, secret)
    grant, shown = _live(session, held.id if held else "", now), hashed(secret)
    if all(one.hash != shown for one in family):
        raise _reused(session, grant, "refresh token", now)
    kept = [one.hash for one in family if one.parent_hash == shown][: MOST_UNCONFIRMED - 1]
    for one in family:
        if one.hash not in (shown, *kept):
            session.exec(delete(Bearer).where(col(Bearer.hash) == one.bearer_hash))
            session.delete(one)
    return _issue(session, grant, secret.partition(".")[0], shown, now)


def _family(session: Session, client: OAuthClient, secret: str) -> tuple[Grant | None, list[RefreshToken]]:
    """The client's grant that this refresh token belongs to, and that grant's working tokens, newest first."""
    related = select(RefreshToken).where(RefreshToken.family_hash == hashed(secret.partition(".")[0]))
    family = list(session.exec(related.order_by(col(RefreshToken.created_at).desc())))
    return _held(session, client, family[0].grant_id) if family else None, family


def _held(session: Session, client: OAuthClient, grant_id: str) -> Grant | None:
    grant = session.get_one(Grant, grant_id)
    return grant if (grant.kind, grant.holder_id) == ("oauth", client.id) else None


def _live(session: Session, grant_id: str, now: datetime) -> Grant:
    if (grant := grants.live_grant(session, grant_id, now)) is None:
        raise Declined("invalid_grant", "This access is unknown, has ended or was revoked. Authorize again.")
    return grant


def _reused(session: Session, grant: Grant, what: str, now: datetime) -> Declined:
    audit.record(session, grant, "token", f"a spent {what} was shown again", now, allowed=False)
    revoke_grant(session, grant, now, grant)
    return Declined("invalid_grant", f"This {what} was spent already, so the access is revoked. Authorize again.")


def _issue(session: Session, grant: Grant, family: str, parent_hash: str | None, now: datetime) -> Json:
    access, refresh = grants.add_bearer(session, grant, now, ACCESS_LIFETIME), f"{family}.{secrets.token_hex(32)}"
    session.add(
        RefreshToken(
            hash=hashed(refresh),
            family_hash=hashed(family),
            parent_hash=parent_hash,
            grant_id=grant.id,
            bearer_hash=access.bearer.hash,
            created_at=now,
        )
    )
    return {
        "access_token": access.secret,
        "token_type": "Bearer",
        "expires_in": int((access.bearer.expires_at - now).total_seconds()),
        "refresh_token": refresh,
        "scope": " ".join(grant.scopes),
    }
