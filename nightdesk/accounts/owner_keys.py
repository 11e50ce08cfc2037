"""The owner's own passkeys, and the check that proves them present for one action."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import delete, or_
from sqlmodel import Session, col, select
lazy import webauthn
lazy from webauthn.helpers import options_to_json_dict, parse_authentication_credential_json
lazy from webauthn.helpers.exceptions import WebAuthnException
lazy from webauthn.helpers.structs import (
    AuthenticatorTransport,
    PublicKeyCredentialDescriptor,
    UserVerificationRequirement,
)

from nightdesk.accounts.tables import Challenge, OwnerKey
from nightdesk.base64url import decoded, encoded
from nightdesk.desk import Desk
from nightdesk.errors import Declined, Refusal
from nightdesk.passkeys import sites
from nightdesk.settings import Settings
from nightdesk.values import Json, digest

# The least that WebAuthn recommends. Fetching a phone and scanning a code takes a while.
TIMEOUT_MS = 300_000
LIFETIME = timedelta(minutes=1, milliseconds=TIMEOUT_MS)
MOST_OPEN = 50


@dataclass(frozen=True)
class Home:
    """Where the owner's passkeys work."""

    rp_id: str
    origin: str


@dataclass(frozen=True)
class Action:
    """All that one check is good for."""

    user_id: str
    session_hash: str
    address: str
    values: object = None

    @property
    def purpose(self) -> str:
        return digest([self.user_id, self.session_hash, self.address, self.values])


def home_of(settings: Settings) -> Home:
    try:
        origin = sites.split_url(settings.url)[0]
    except Declined:
        origin = ""
    host = sites.host_of(origin)
    if not (origin.startswith("https:") or f".{host}".endswith(".localhost")):
        raise Refusal(
            "invalid_state",
            f"Browsers allow no passkey at {settings.url}. Set NIGHTDESK_PUBLIC_URL to an https address with a host"
            f" name, or to http://localhost:{settings.port}.",
        )
    return Home(host, origin)


def keys_of(session: Session, user_id: str) -> list[OwnerKey]:
    return list(session.exec(select(OwnerKey).where(OwnerKey.user_id == user_id).order_by(col(OwnerKey.created_at))))


def usable_keys(session: Session, user_id: str, home: Home) -> list[OwnerKey]:
    """At least one, or else a refusal that says how to get one."""
    keys = keys_of(session, user_id)
    if usable := [key for key in keys if key.rp_id == home.rp_id]:
        return usable
    if keys:
        raise Refusal(
            "forbidden",
            f"Your passkey was made for {keys[-1].rp_id}, and this server is now {home.rp_id}. To replace it, run"
            f" `nightdesk admin recover-passkey --user {user_id}` on the server.",
        )
    raise Refusal(
        "forbidden",
        "This needs your own passkey, and you have none yet. To add one, open the link that"
        f" `nightdesk admin setup-link --user {user_id}` prints on the server.",
    )


def descriptors(keys: list[OwnerKey]) -> list[PublicKeyCredentialDescriptor]:
    return [
        PublicKeyCredentialDescriptor(decoded(key.id), transports=[*map(AuthenticatorTransport, key.transports)])
        for key in keys
    ]


def new_challenge(session: Session, action: Action, now: datetime) -> bytes:
    own = select(Challenge.id).where(Challenge.user_id == action.user_id).order_by(col(Challenge.expires_at).desc())
    stale = or_(col(Challenge.expires_at) <= now, col(Challenge.id).in_(own.offset(MOST_OPEN - 1)))
    session.exec(delete(Challenge).where(stale))
    raw = secrets.token_bytes(32)
    session.add(Challenge(id=encoded(raw), user_id=action.user_id, purpose=action.purpose, expires_at=now + LIFETIME))
    return raw


def spend_challenge(session: Session, action: Action, client_data: bytes, now: datetime) -> bytes:
    """The challenge inside `client_data`, if it was made for this action and is still unspent."""
    data = json.loads(client_data)
    if data.get("crossOrigin") or "topOrigin" in data:  # the webauthn package lets these pass
        raise Refusal("forbidden", "A passkey check from inside another site's frame does not count.")
    challenge = str(data["challenge"])
    ours = col(Challenge.id) == challenge, col(Challenge.purpose) == action.purpose, col(Challenge.expires_at) > now
    if session.exec(delete(Challenge).where(*ours)).rowcount != 1:
        raise Refusal("forbidden", "This passkey check has expired, was used, or was for something else. Try again.")
    return decoded(challenge)


@contextmanager
def verifying() -> Iterator[None]:
    """The webauthn package meets malformed input with Python's own errors as well as with its own."""
    try:
        yield
    except (WebAuthnException, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise Refusal("forbidden", f"The passkey's answer is not valid: {str(error)[:200].rstrip('.')}.") from None


def ask(desk: Desk, action: Action, now: datetime) -> Json:
    """The options for navigator.credentials.get."""
    home = home_of(desk.settings)
    with desk.db.write() as session:
        options = webauthn.generate_authentication_options(
            rp_id=home.rp_id,
            allow_credentials=descriptors(usable_keys(session, action.user_id, home)),
            challenge=new_challenge(session, action, now),
            timeout=TIMEOUT_MS,
            user_verification=UserVerificationRequirement.REQUIRED,
        )
    return options_to_json_dict(options)


def check(desk: Desk, action: Action, assertion: str | None, now: datetime) -> None:
    home = home_of(desk.settings)
    with desk.db.write() as session, verifying():
        keys = {key.id: key for key in usable_keys(session, action.user_id, home)}
        if not assertion:
            raise Refusal("forbidden", "This needs a check with your passkey. Reload the page and try again.")
        credential = parse_authentication_credential_json(assertion)
        if (key := keys.get(credential.id)) is None:
            raise Refusal("forbidden", "This passkey is not one of yours.")
        verified = webauthn.verify_authentication_response(
            credential=credential,
            expected_challenge=spend_challenge(session, action, credential.response.client_data_json, now),
            expected_rp_id=home.rp_id,
            expected_origin=home.origin,
            credential_public_key=key.public_key,
            credential_current_sign_count=key.sign_count,
            require_user_verification=True,
        )
        key.sign_count, key.last_used_at = verified.new_sign_count, now
