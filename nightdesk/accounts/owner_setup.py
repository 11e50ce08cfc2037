"""Adding, removing and recovering the owner's own passkeys. A cookie or a token alone can do none of these."""

from dataclasses import replace
from datetime import datetime, timedelta
from uuid import uuid4

from sqlalchemy import delete, update
from sqlmodel import Session, col, select
lazy import webauthn
lazy from webauthn.helpers import options_to_json_dict, parse_registration_credential_json
lazy from webauthn.helpers.structs import (
    AuthenticatorSelectionCriteria,
    ResidentKeyRequirement,
    UserVerificationRequirement,
)

from nightdesk.accounts import owner_keys, sessions
from nightdesk.accounts.owner_keys import Action, keys_of
from nightdesk.accounts.tables import Challenge, OwnerKey, SignIn, User
from nightdesk.accounts.users import ADMIN
from nightdesk.base64url import encoded
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.notifications.outbox import Notice, notify
from nightdesk.passkeys import approvals, audit, windows
from nightdesk.values import Json, digest

LINK_LIFETIME = timedelta(hours=1)
MOST_KEYS = 20
# In bytes, as WebAuthn sets it.
LONGEST_KEY_ID = 1023


def first_link(desk: Desk, now: datetime) -> str:
    """For a server's first start. It leads to the inbox, which offers the setup."""
    with desk.db.write() as session:
        return f"{desk.settings.url}/signin#{sessions.add_link(session, ADMIN, now + LINK_LIFETIME, setup=True)}"


def setup_link(desk: Desk, user_id: str, now: datetime, admin_id: str | None = None) -> str:
    """`admin_id` is None when the operator makes it on the server."""
    with desk.db.write() as session:
        if keys_of(session, user_id):
            raise Refusal(
                "invalid_state",
                f"{user_id} has a passkey already, and can add more under Passkeys, Yours. If it is lost, or the"
                f" server's name has changed, run `nightdesk admin recover-passkey --user {user_id}`.",
            )
        link = _new_link(desk, session, user_id, now)
        audit.record(session, audit.build_administrator(user_id, admin_id), "owner", "a setup link was made", now)
    return link


def recover(desk: Desk, user_id: str, now: datetime) -> str:
    """Whoever had the old passkeys may have opened windows or approved sign-ins, so those end too."""
    with desk.db.write() as session:
        link = _new_link(desk, session, user_id, now)
        session.exec(delete(OwnerKey).where(col(OwnerKey.user_id) == user_id))
        closed = windows.end_all_windows(session, audit.Administrator(user_id), now)
        approvals.cancel_open(session, user_id, now)
        what = f"Your own passkeys were removed on the server. Sign-in windows closed: {closed}."
        _tell(session, audit.Administrator(user_id), "owner.recovered", "Your passkey was reset", what, now)
    return link


def _new_link(desk: Desk, session: Session, user_id: str, now: datetime) -> str:
    owner_keys.home_of(desk.settings)
    _end_setups(session, user_id)
    return f"{desk.settings.url}/signin?setup#{sessions.add_link(session, user_id, now + LINK_LIFETIME, setup=True)}"


def _end_setups(session: Session, user_id: str) -> None:
    """Earlier setup links, and registrations that have begun, can add no passkey from now on."""
    session.exec(update(SignIn).where(col(SignIn.user_id) == user_id).values(setup_until=None))
    session.exec(delete(Challenge).where(col(Challenge.user_id) == user_id))


def _tell(session: Session, actor: audit.Actor, event: str, title: str, what: str, now: datetime) -> None:
    audit.record(session, actor, "owner", what, now)
    body = f"{what} If this was not you, tell whoever runs the server."
    notify(session, audit.user_id_of(actor), Notice(f"owner-{uuid4()}", event, title, body, "/passkeys/yours", {}), now)


def may_set_up(desk: Desk, session_hash: str, now: datetime) -> bool:
    """Whether a setup link opened this session, not long ago, for a user who has no passkey."""
    with desk.db.read() as session:
        found = session.get(SignIn, session_hash)
        return bool(found and found.setup_until and now < found.setup_until and not keys_of(session, found.user_id))


def users_with_keys(desk: Desk) -> set[str]:
    with desk.db.read() as session:
        return set(session.exec(select(OwnerKey.user_id)))


def _registering(action: Action) -> Action:
    """A page can ask for a challenge for any address, but not for this purpose: an address always holds a `?`."""
    return replace(action, address="register", values=None)


def begin(desk: Desk, action: Action, now: datetime) -> Json:
    """The options for navigator.credentials.create. The caller has checked `may_set_up`, or an existing passkey."""
    home = owner_keys.home_of(desk.settings)
    with desk.db.write() as session:
        user, keys = session.get_one(User, action.user_id), keys_of(session, action.user_id)
        if len(keys) >= MOST_KEYS:
            raise Refusal("invalid_state", f"You have {MOST_KEYS} passkeys. Remove one first.")
        options = webauthn.generate_registration_options(
            rp_id=home.rp_id,
            rp_name="Nightdesk",
            user_name=user.id,
            # Two servers on localhost share an rpId, and a device keeps one passkey for each handle.
            user_id=bytes.fromhex(digest([user.id, user.created_at.isoformat()])),
            challenge=owner_keys.new_challenge(session, _registering(action), now),
            timeout=owner_keys.TIMEOUT_MS,
            exclude_credentials=owner_keys.descriptors(keys),
            authenticator_selection=AuthenticatorSelectionCriteria(
                resident_key=ResidentKeyRequirement.PREFERRED, user_verification=UserVerificationRequirement.REQUIRED
            ),
        )
    return options_to_json_dict(options)


def finish(desk: Desk, action: Action, name: str, attestation: str, now: datetime) -> None:
    home = owner_keys.home_of(desk.settings)
    with desk.db.write() as session:
        with owner_keys.verifying():
            credential = parse_registration_credential_json(attestation)
            client_data = credential.response.client_data_json
            verified = webauthn.verify_registration_response(
                credential=credential,
                expected_challenge=owner_keys.spend_challenge(session, _registering(action), client_data, now),
                expected_rp_id=home.rp_id,
                expected_origin=home.origin,
                require_user_verification=True,
            )
            if len(verified.credential_id) > LONGEST_KEY_ID:
                raise ValueError(f"its id is longer than {LONGEST_KEY_ID} bytes")
        key = OwnerKey(
            id=encoded(verified.credential_id),
            user_id=action.user_id,
            name=name,
            rp_id=home.rp_id,
            public_key=verified.credential_public_key,
            sign_count=verified.sign_count,
            transports=[one.value for one in credential.response.transports or []],
            created_at=now,
        )
        if session.get(OwnerKey, key.id):
            raise Refusal("invalid_state", "This passkey is registered already.")
        session.add(key)
        _end_setups(session, key.user_id)
        what = f"{name} was added to your own passkeys."
        _tell(session, key.user_id, "owner.passkey_added", "You have a new passkey", what, now)


def remove(desk: Desk, user_id: str, key_id: str, now: datetime) -> None:
    with desk.db.write() as session:
        keys = {key.id: key for key in keys_of(session, user_id)}
        if (key := keys.pop(key_id, None)) is None:
            raise Refusal("not_found", "You have no passkey with this id.")
        if not keys:
            raise Refusal("invalid_state", "This is your only passkey. Add another first.")
        session.delete(key)
        _end_setups(session, user_id)
        what = f"{key.name} was removed from your own passkeys."
        _tell(session, user_id, "owner.passkey_removed", "One of your passkeys was removed", what, now)
