"""Passkeys as an agent sees them, and the notes that it keeps about their sites."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal
from uuid import uuid4

from pydantic import Field
from sqlalchemy import bindparam, delete, tuple_
from sqlmodel import Session, col, select
from sqlmodel.sql.expression import SelectOfScalar

from nightdesk.db.database import announce
from nightdesk.desk import Desk
from nightdesk.errors import Declined, Refusal
from nightdesk.passkeys import approvals, grants, signing, sites, windows
from nightdesk.passkeys.tables import Coverage, Credential, Grant, Note, Subject
from nightdesk.passkeys.wire import Address, Arguments, Id, call_next, one_line, stamp
from nightdesk.values import Json

PAGE = 500
SITES_NAMED = 100
NOTE_LENGTH, NOTES_KEPT = 1000, 10


class Catalogue(Arguments):
    subject_id: Id | None = None
    after: Id | None = Field(None, description=f"From `next`, when there are more than {PAGE}.")


class Site(Arguments):
    domain: Address = Field(description="As passkey_list_connectors spells it.")


class NewNote(Site):
    kind: Literal["login", "site"] = Field(description="How to get in, or how to work the site once in.")
    note: Annotated[str, Field(pattern=r"\S", description="A sentence or two. No selectors, no secrets.")]


class CredentialLookup(Arguments):
    credential_id: Id


def start_of(credential: Credential) -> str:
    return credential.signin_url or credential.origin


def aliases_of(credential: Credential) -> list[str]:
    return [name for name in [credential.display_name] if name and name != credential.user_name]


def mode_of(credential: Credential, now: datetime, *grant_ids: str | None) -> str:
    return "session" if windows.is_window_open(credential, now, *grant_ids) else "approval"


def _subjects_of(session: Session, credentials: Sequence[Credential]) -> dict[str | None, Json]:
    ids = {one.subject_id for one in credentials if one.subject_id}
    found = session.exec(select(Subject).where(col(Subject.id).in_(ids))) if ids else ()
    return {one.id: {"id": one.id, "externalId": one.external_id, "displayLabel": one.label} for one in found}


def views(
    session: Session,
    grant: Grant,
    credentials: Sequence[Credential],
    now: datetime,
    automation_grant_id: str | None = None,
) -> list[Json]:
    own = select(Note).where(Note.grant_id == grant.id, col(Note.rp_id).in_({one.rp_id for one in credentials}))
    notes: dict[str, list[Note]] = {}
    for note in session.exec(own.order_by(col(Note.created_at))):
        notes.setdefault(note.rp_id, []).append(note)
    subjects = _subjects_of(session, credentials)
    return [
        _notes(one, grant, notes.get(one.rp_id, []))
        | {
            "rpId": one.rp_id,
            "credentialId": one.id,
            "userName": one.user_name,
            "displayLabel": one.label,
            "signinUrl": start_of(one),
            "origins": [one.origin],
            "originAdvice": f"Sign in on {sites.split_url(start_of(one))[0]}. Other subdomains always ask the owner.",
            "mode": mode_of(one, now, grant.id, automation_grant_id),
            "lastUsedAt": stamp(one.last_used_at),
        }
        | ({"subject": subjects[one.subject_id]} if one.subject_id else {})
        for one in credentials
    ]


def _notes(credential: Credential, grant: Grant, own: list[Note]) -> Json:
    """What another agent wrote is left out, or one agent could instruct another."""
    stored = (
        {"login": credential.notes, "site": credential.site_notes} if credential.notes_by in (None, grant.id) else {}
    )
    latest = {note.kind: note.text for note in own}
    return {
        "notes": stored.get("login") or latest.get("login"),
        "notesSource": "connector" if stored.get("login") else "provisional" if "login" in latest else None,
        "siteNotes": stored.get("site") or latest.get("site"),
        "provisionalNotes": [{"noteId": note.id, "kind": note.kind, "note": note.text} for note in own],
    }


def _active(grant: Grant) -> SelectOfScalar[Credential]:
    return grants.covered(grant.id).where(Credential.status == "active")


_NEXT_SITE = (
    select(Coverage.rp_id)
    .where(Coverage.grant_id == bindparam("grant"), col(Coverage.covers).is_(True), Coverage.rp_id > bindparam("after"))
    .where(Credential.id == Coverage.credential_id, Credential.status == "active")
    .order_by(col(Coverage.rp_id))
    .limit(1)
)


def domains_of(session: Session, grant: Grant) -> list[str]:
    """The first hundred. It hops from site to site, however many passkeys each has."""
    found = [""]
    while len(found) <= SITES_NAMED and (
        site := session.exec(_NEXT_SITE, params={"grant": grant.id, "after": found[-1]}).first()
    ):
        found.append(site)
    return found[1:]


def list_connectors(desk: Desk, caller: grants.Caller, sent: Catalogue, now: datetime) -> Json:
    grant = caller.grant
    query, order = _active(grant), (col(Coverage.rp_id), col(Coverage.credential_id))
    if sent.subject_id:
        query = grants.covered_of(grant.id, sent.subject_id).where(Credential.status == "active")
        order = col(Credential.rp_id), col(Credential.id)
    if sent.after:
        query = query.where(tuple_(*order) > tuple(sent.after.partition("/")[::2]))
    with desk.db.read() as session:
        found = session.exec(query.order_by(*order).limit(PAGE + 1)).all()
        shown = views(session, grant, found[:PAGE], now)
    more = None
    if len(found) > PAGE:
        after = f"{found[PAGE - 1].rp_id}/{found[PAGE - 1].id}"
        more = call_next("list_connectors", "There are more connectors.", **sent.as_sent() | {"after": after})
    accounts = [f"{one['rpId']} as {one['userName']}" for one in shown]
    about = {"accounts": accounts, "scopes": grant.scopes, "expiresAt": stamp(caller.bearer.expires_at)}
    return {"next": more, "grant": about, "connectors": shown, "count": len(shown)}


def _on_site(session: Session, grant: Grant, domain: str, most: int) -> Sequence[Credential]:
    try:
        found: Sequence[Credential] = session.exec(
            _active(grant).where(Coverage.rp_id == sites.ascii_host(domain.strip())).limit(most)
        ).all()
    except Declined:
        found = []
    if not found:
        raise Declined(
            "not_found", "This connection has no passkey for that domain.", domains=domains_of(session, grant)
        )
    return found


def connector_status(desk: Desk, grant: Grant, sent: Site, now: datetime) -> Json:
    with desk.db.read() as session:
        found = _on_site(session, grant, sent.domain, PAGE)
        shown = views(session, grant, found, now)
        pending = [one for one in approvals.pending_of(session, grant, now) if one["rpId"] == found[0].rp_id]
    return {
        "domain": found[0].rp_id,
        "connector": shown[0] if len(shown) == 1 else None,
        "connectors": shown,
        "confidence": "recorded",
        "lastSignedAt": stamp(max((one.last_used_at for one in found if one.last_used_at), default=None)),
        "waitingForApproval": bool(pending),
        "pendingApprovals": pending,
    }


def add_note(desk: Desk, caller: grants.Caller, sent: NewNote, now: datetime) -> Json:
    if not (text := one_line(sent.note[: 10 * NOTE_LENGTH])):
        raise Refusal("invalid_request", "note must not be empty.", "note")
    with desk.db.write() as session:
        grant = grants.still(session, caller, now)
        rp_id = _on_site(session, grant, sent.domain, 1)[0].rp_id
        own = (
            select(Note.id).where(Note.grant_id == grant.id, Note.rp_id == rp_id).order_by(col(Note.created_at).desc())
        )
        session.exec(delete(Note).where(col(Note.id).in_(own.offset(NOTES_KEPT - 1))))
        about: Json = {"user_id": grant.user_id, "grant_id": grant.id, "rp_id": rp_id}
        note = Note(id=str(uuid4()), kind=sent.kind, text=text[:NOTE_LENGTH], created_at=now, **about)
        session.add(note)
        announce(session, grant.user_id, "passkeys", grant.user_id)
    return {
        "noteId": note.id,
        "domain": rp_id,
        "kind": sent.kind,
        "status": "provisional",
        "truncated": note.text != text,
    }


def details(session: Session, grant: Grant, credentials: Sequence[Credential], now: datetime) -> list[Json]:
    subjects = _subjects_of(session, credentials)
    return [
        {
            "credentialId": one.id,
            "rpId": one.rp_id,
            "origins": [one.origin],
            "userName": one.user_name,
            "displayLabel": one.label,
            "subject": subjects.get(one.subject_id),
            "status": one.status,
            "enrolledVia": one.enrolled_via,
            "enrolledAt": stamp(one.enrolled_at),
            "lastUsedAt": stamp(one.last_used_at),
            "policy": {
                "mode": mode_of(one, now, grant.id),
                "expiresAt": stamp(one.window_until) if windows.is_window_open(one, now, grant.id) else None,
                "rateLimitPerHr": signing.PER_HOUR,
            },
        }
        for one in credentials
    ]


def read_credential(desk: Desk, grant: Grant, credential_id: str, now: datetime) -> Json:
    with desk.db.read() as session:
        return details(session, grant, [grants.find_covered(session, grant, credential_id, or_revoked=True)], now)[0]
