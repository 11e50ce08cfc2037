"""Adding a passkey: by a ticket that a page redeems, or directly."""

from datetime import datetime, timedelta

from pydantic import BaseModel, Field, model_validator
from sqlmodel import Session, col, select

from nightdesk.base64url import encoded
from nightdesk.desk import Desk
from nightdesk.errors import Declined, Refusal
from nightdesk.local_times import stated
from nightdesk.notifications.outbox import Notice, notify
from nightdesk.passkeys import (
    audit,
    authenticator,
    client_data,
    connectors,
    grants,
    revocation,
    sites,
    subjects,
    tickets,
)
from nightdesk.passkeys.tables import Coverage, Credential, Grant
from nightdesk.passkeys.wire import Address, Arguments, Id, Name, Sentence, UserHandle, call_next, one_line, stamp
from nightdesk.values import Json, parse_instant


class Policy(Arguments):
    mode: str = Field(description='"approval", or "session" with expiresAt for a window without approvals.')
    expires_at: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _mode_alone(cls, sent: object) -> object:
        return {"mode": sent} if isinstance(sent, str) else sent


class Enrolment(Arguments):
    domain: Address | None = Field(None, description="The relying party, such as github.com.")
    rp_id: Address | None = Field(None, description="Another name for domain.")
    origin: Address | None = Field(None, description="The page on which the ceremony runs.")
    signin_url: Address | None = None
    user_name: Name | None = None
    user_handle: UserHandle | None = Field(None, description="The site's user.id.")
    display_label: Name | None = None
    subject_id: Id | None = None
    policy: Policy | None = None
    notes: Sentence | None = Field(None, description="How to get in.")
    site_notes: Sentence | None = Field(None, description="How to work the site.")


class Direct(Enrolment):
    origin: Address
    user_name: Name
    algorithms: list[int] = Field(
        [], max_length=64, description="The site's COSE algorithms. -7 and -257 are supported."
    )


class Account(BaseModel):
    id: UserHandle
    name: str = ""
    displayName: str = ""


class Create(tickets.FromPage):
    user: Account
    algorithms: list[int] = Field([], max_length=64)
    exclude_credentials: list[Id] = Field([], max_length=256)


class Verdict(Arguments):
    ticket: Id | None = None
    credential_id: Id | None = Field(None, description="In place of the ticket.")
    ok: bool = Field(description="Whether the site accepted the passkey. false revokes it.")
    detail: Sentence | None = Field(None, description="What the site said.")


def _cleaned(desk: Desk, sent: Enrolment) -> Enrolment:
    names = {sites.clean_rp_id(desk.settings, name) for name in (sent.domain, sent.rp_id) if name}
    if len(names) != 1:
        raise Refusal("invalid_request", "domain and rpId differ." if names else "domain is required.", "domain")
    rp_id = names.pop()
    origin = sent.origin and sites.clean_origin(desk.settings, sent.origin, rp_id)
    start = sent.signin_url and sites.clean_url(desk.settings, sent.signin_url, rp_id)
    return sent.model_copy(update={"domain": None, "rp_id": rp_id, "origin": origin, "signin_url": start})


def _window(grant: Grant | None, policy: Policy | None, now: datetime) -> datetime | None:
    if policy is None or (policy.mode, policy.expires_at) == ("approval", None):
        return None
    days = grant.window_days if grant else 0
    if policy.mode != "session":
        raise Declined("policy_refused", 'policy is {"mode": "approval"}, or {"mode": "session"} with expiresAt.')
    try:
        until = parse_instant(policy.expires_at or "")
    except ValueError as error:
        raise Declined("policy_refused", f"A window needs an end. policy.expiresAt: {error}.") from None
    if not now < until <= now + timedelta(days=days):
        limit = f"must lie ahead, by at most {days} days" if days else "is refused: this key may open no window"
        raise Declined("policy_refused", f"policy.expiresAt {limit}.")
    return min(until, grant.ends_at) if grant and grant.cover_enrolled else None


def _list_window_warnings(grant: Grant | None, policy: Policy | None) -> list[str]:
    if grant and policy and policy.mode == "session" and not grant.cover_enrolled:
        return ["No window is opened, because this key may not sign in with the passkeys that it adds."]
    return []


def _format_warnings(warnings: list[str]) -> Json:
    return {"warning": " ".join(warnings)} if warnings else {}


def begin(desk: Desk, caller: grants.Caller | str, sent: Enrolment, now: datetime) -> Json:
    """`caller` is the owner's id when they enrol from the console."""
    wanted = _cleaned(desk, sent)
    with desk.db.write() as session:
        who = caller if isinstance(caller, str) else grants.still(session, caller, now)
        grant = None if isinstance(who, str) else who
        _window(grant, wanted.policy, now)
        subjects.check_active(session, audit.user_id_of(who), wanted.subject_id)
        to = wanted.origin or wanted.signin_url or f"https://{wanted.rp_id}"
        minted = tickets.mint(
            desk, session, "enrol", who, {"to": to, "rpId": wanted.rp_id, "sent": wanted.as_sent()}, now
        )
    why = (
        "Evaluate shim on the site's page for adding a passkey, or open armUrl with the extension. Then add one there."
    )
    warning = _format_warnings(_list_window_warnings(grant, wanted.policy))
    return {"next": {"kind": "browser", "why": why}, **minted, "rpId": wanted.rp_id, **warning}


def _new_key(rp_id: str, algorithms: list[int]) -> authenticator.Created:
    """Before the transaction, because an RSA key takes a while."""
    if (algorithm := authenticator.choose_algorithm(algorithms)) is None:
        raise Declined("bad_request", "The site accepts neither ES256 nor RS256.", domError="NotSupportedError")
    return authenticator.create(rp_id, algorithm)


def redeem(desk: Desk, sent: Create, now: datetime) -> Json:
    with desk.db.read() as session:
        ticket, _ = tickets.redeemable(session, sent.ticket, "enrol", now)
    wanted, rp_id = Enrolment.model_validate(ticket.asked["sent"]), ticket.asked["rpId"]
    origin = sites.clean_origin(desk.settings, sent.origin, rp_id)
    if (sent.rp_id or sites.host_of(origin)).lower() != rp_id or sent.origin != (wanted.origin or origin):
        raise Declined(
            "origin_rejected", f"This ticket is for a passkey of {rp_id}, on {wanted.origin or 'that site'}."
        )
    made = _new_key(rp_id, sent.algorithms)
    wanted.origin, wanted.user_handle = origin, sent.user.id
    wanted.user_name = one_line(sent.user.name[:320]) or wanted.user_name or "(no name)"
    with desk.db.write() as session:
        ticket, grant = tickets.redeemable(session, sent.ticket, "enrol", now)
        held = grants.covered(grant.id) if grant else select(Credential).where(Credential.user_id == ticket.user_id)
        listed = col(Credential.id).in_(sent.exclude_credentials), Credential.rp_id == rp_id
        if session.exec(held.where(*listed, Credential.status == "active")).first():
            raise Declined("policy_denied", "This account has a passkey here already.", domError="InvalidStateError")
        credential = _store(desk, session, grant or ticket.user_id, wanted, made, now)
        credential.display_name = one_line(sent.user.displayName[:320]) or None
        credential.enrolled_via = "extension" if sent.via == "extension" else "api"
        tickets.spend(session, ticket, "created")
        ticket.credential_id = credential.id
    data = client_data.build("webauthn.create", sent.challenge, origin, sent.cross_origin, sent.top_origin)
    return _attestation(made) | {"clientDataJSON": encoded(data)}


def create_directly(desk: Desk, caller: grants.Caller, sent: Direct, now: datetime) -> Json:
    wanted = _cleaned(desk, sent)
    if not wanted.origin:
        raise Refusal("invalid_request", "origin is required.", "origin")
    made = _new_key(str(wanted.rp_id), sent.algorithms)
    with desk.db.write() as session:
        _store(desk, session, grants.still(session, caller, now), wanted, made, now)
    warnings = _list_window_warnings(caller.grant, wanted.policy)
    if not sent.user_handle:
        warnings.append("With no userHandle, a site that asks for any passkey cannot tell whose this is.")
    return _attestation(made) | {"userHandle": sent.user_handle} | _format_warnings(warnings)


def _attestation(made: authenticator.Created) -> Json:
    return {
        "credentialId": encoded(made.credential_id),
        "attestationObject": encoded(made.attestation),
        "authData": encoded(made.auth_data),
        "publicKeyDer": encoded(made.public_key),
        "publicKeyAlgorithm": made.algorithm,
        "transports": ["internal"],
        "credProps": {"rk": True},
    }


def _store(
    desk: Desk, session: Session, who: Grant | str, wanted: Enrolment, made: authenticator.Created, now: datetime
) -> Credential:
    grant, user_id = (None, who) if isinstance(who, str) else (who, who.user_id)
    subjects.check_active(session, user_id, wanted.subject_id)
    until = _window(grant, wanted.policy, now)
    author = grant.id if grant else None
    assert wanted.rp_id and wanted.origin and wanted.user_name
    credential = Credential(
        id=encoded(made.credential_id),
        user_id=user_id,
        rp_id=wanted.rp_id,
        origin=wanted.origin,
        signin_url=wanted.signin_url,
        user_name=wanted.user_name,
        user_handle=wanted.user_handle,
        label=wanted.display_label,
        subject_id=wanted.subject_id,
        algorithm=made.algorithm,
        backup_flags=authenticator.BACKUP_FLAGS,
        enrolled_via="api",
        enrolled_by=author,
        enrolled_at=now,
        window_until=until,
        window_grant=author,
        notes_by=author,
        notes=wanted.notes or "",
        site_notes=wanted.site_notes or "",
    )
    session.add(credential)
    desk.vault.put(session, credential.secret_name, made.private_key)
    reason = f"enrolled, with a window until {stamp(until)}" if until else "enrolled"
    audit.record(session, who, "enrol", reason, now, credential, origin=credential.origin)
    if grant:
        place: Json = {"grant_id": grant.id, "credential_id": credential.id, "rp_id": credential.rp_id}
        session.add(Coverage(covers=grant.cover_enrolled, manages=True, **place))
    if grant and until:
        notice = Notice(
            id=f"window-{credential.id}",
            type="window.opened",
            title=f"{grant.name} added a passkey for {credential.rp_id}",
            body=f"It can sign in as {credential.user_name} without asking until {stated(until)}.",
            path=f"/passkeys/connectors/{credential.id}",
            data={"credentialId": credential.id, "grantId": grant.id, "expiresAt": stamp(until)},
        )
        notify(session, user_id, notice, now)
    return credential


def status(desk: Desk, grant: Grant, secret: str, now: datetime) -> Json:
    with desk.db.read() as session:
        ticket = tickets.find(session, secret, "enrol", grant)
        tickets.check_alive(session, ticket, now)
        facts: Json = {"ticket": secret, "expiresAt": stamp(ticket.expires_at), "rpId": ticket.asked["rpId"]}
        phase, add = ticket.status, {"kind": "browser", "why": "No page has asked yet. Add a passkey on the site."}
        following: Json | None = add if phase == "unused" else None
        if ticket.credential_id:
            credential = session.get_one(Credential, ticket.credential_id)
            facts |= {
                "credentialId": credential.id,
                "connector": connectors.views(session, grant, [credential], now)[0],
            }
            phase = (
                "withdrawn" if credential.status == "revoked" else "confirmed" if credential.confirmed else "created"
            )
            tell = call_next("complete_enrol", "Say whether the site accepted it.", ticket=secret, ok=True)
            following = tell if phase == "created" else None
    return {"next": following, "status": phase, "phase": phase} | facts


def complete(desk: Desk, caller: grants.Caller, sent: Verdict, now: datetime) -> Json:
    if not (sent.ticket or sent.credential_id):
        raise Refusal("invalid_request", "Send ticket or credentialId.", "ticket")
    with desk.db.write() as session:
        grant, credential_id = grants.still(session, caller, now), sent.credential_id
        if sent.ticket:
            ticket = tickets.find(session, sent.ticket, "enrol", grant)
            tickets.check_alive(session, ticket, now)
            if ticket.credential_id is None and not sent.ok:
                ticket.status = "withdrawn"
                return {"status": "withdrawn", "credentialId": None}
            if ticket.credential_id is None or credential_id not in (None, ticket.credential_id):
                raise Refusal("bad_request", "No page has created that passkey with this ticket.", "ticket")
            credential_id = ticket.credential_id
        credential = session.get(Credential, credential_id)
        if credential is None or credential.enrolled_by != grant.id:
            raise Declined("not_found", "This connection enrolled no passkey with this credentialId.")
        _conclude(desk, session, grant, credential, sent, now)
    return {"status": "confirmed" if sent.ok else "withdrawn", "credentialId": credential.id}


def _conclude(desk: Desk, session: Session, grant: Grant, credential: Credential, sent: Verdict, now: datetime) -> None:
    said = f": {sent.detail}" if sent.detail else ""
    if credential.status == "revoked":
        if sent.ok:
            raise Declined("policy_denied", "This passkey has been withdrawn or revoked.")
    elif not sent.ok:
        if credential.confirmed or credential.last_used_at:
            raise Declined(
                "policy_denied", "This passkey is confirmed or has signed. Revoking needs credentials:write."
            )
        revocation.revoke(desk, session, grant, credential, f"withdrawn{said}", now)
    elif not credential.confirmed:
        record_site_acceptance(session, grant, credential, now, said)


def record_site_acceptance(
    session: Session, actor: audit.Actor, credential: Credential, now: datetime, detail: str = ""
) -> None:
    if credential.rejected_at or not credential.confirmed:
        credential.confirmed, credential.rejected_at = True, None
        audit.record(session, actor, "confirm", f"the site accepted it{detail}", now, credential)


def record_site_rejection(session: Session, grant: Grant, credential: Credential, now: datetime, cause: str) -> None:
    credential.rejected_at = now
    audit.record(session, grant, "confirm", cause, now, credential, allowed=False)
