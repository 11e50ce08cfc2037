"""What an app asks the owner for, and the answer that the browser takes back to it."""

import re
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta
from urllib.parse import urlencode

from sqlalchemy import delete, or_
from sqlmodel import Session, col, select

from nightdesk.accounts.users import hashed
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.oauth import addresses
from nightdesk.oauth.tables import OAuthClient, OAuthCode, RefreshToken
from nightdesk.passkeys import grants
from nightdesk.passkeys.tables import Grant

CODE_LIFETIME = timedelta(minutes=5)
UNKNOWN_CLIENT = "This app is not registered here, or no longer. Remove this server from the app, and add it again."


@dataclass(frozen=True)
class Asked:
    """A request whose client and redirect are known to belong together."""

    client: OAuthClient
    redirect_uri: str
    fields: dict[str, str]

    @property
    def scopes(self) -> list[grants.Scope]:
        """All of them, for an app that names none of ours."""
        named = self.fields.get("scope", "").split()
        return [scope for scope in grants.SCOPES if scope in named] or list(grants.SCOPES)


def read(desk: Desk, fields: dict[str, str]) -> Asked:
    with desk.db.read() as session:
        client = session.get(OAuthClient, fields.get("client_id", ""))
    if client is None:
        raise Refusal("bad_request", UNKNOWN_CLIENT)
    uri = fields.get("redirect_uri", client.redirect_uris[0] if len(client.redirect_uris) == 1 else "")
    if not addresses.is_registered(uri, client.redirect_uris):
        raise Refusal("bad_request", "The redirect_uri is not one that this app registered.")
    addresses.check_redirect(uri)
    return Asked(client, uri, fields)


def check(desk: Desk, asked: Asked) -> None:
    fields = asked.fields
    if fields.get("response_type") != "code":
        raise Refusal("unsupported_response_type", "The app must ask with response_type=code.")
    challenge = re.fullmatch(r"[A-Za-z0-9_-]{43}", fields.get("code_challenge", ""))
    if not challenge or fields.get("code_challenge_method") != "S256":
        raise Refusal("invalid_request", "The app must send a PKCE code_challenge, with code_challenge_method=S256.")
    addresses.check_resource(desk.settings, fields.get("resource"))


def way_back(desk: Desk, asked: Asked, **answer: str) -> str:
    state = {"state": asked.fields["state"]} if "state" in asked.fields else {}
    query = urlencode(answer | state | {"iss": desk.settings.url})
    return f"{asked.redirect_uri}{'&' if '?' in asked.redirect_uri else '?'}{query}"


def allow(desk: Desk, user_id: str, asked: Asked, chosen: grants.NewGrant, now: datetime) -> str:
    """Makes the grant, and returns the address that takes its code to the app."""
    check(desk, asked)
    if not chosen.scopes or not set(chosen.scopes) <= set(asked.scopes):
        raise Refusal("invalid_request", "Tick at least one of the things that the app asks to do.", "scopes")
    secret = secrets.token_hex(32)
    with desk.db.write() as session:
        if (client := session.get(OAuthClient, asked.client.id)) is None:
            raise Refusal("bad_request", UNKNOWN_CLIENT)
        _prune(session, now)
        grant = grants.create_grant(session, user_id, "oauth", chosen, now, holder_id=client.id)
        code = OAuthCode(
            hash=hashed(secret),
            client_id=client.id,
            grant_id=grant.id,
            redirect_uri=asked.redirect_uri,
            challenge=asked.fields["code_challenge"],
            expires_at=now + CODE_LIFETIME,
            grant_ends_at=grant.ends_at,
        )
        client.allowed, grant.ends_at = True, code.expires_at
        session.add(code)
    return way_back(desk, asked, code=secret)


def _prune(session: Session, now: datetime) -> None:
    session.exec(delete(OAuthCode).where(col(OAuthCode.expires_at) <= now))
    over = or_(col(Grant.revoked_at).is_not(None), col(Grant.ends_at) <= now)
    session.exec(delete(RefreshToken).where(select(Grant.id).where(Grant.id == RefreshToken.grant_id, over).exists()))
