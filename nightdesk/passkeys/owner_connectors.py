"""What an owner does with one of the passkeys held for them. The caller makes any check with their own passkey."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field
from sqlmodel import Session, col, select

from nightdesk.desk import Desk
from nightdesk.errors import Declined, Refusal
from nightdesk.passkeys import audit, enrolment, grants, revocation, sites
from nightdesk.passkeys.owner_lists import PAGE, credential_of, grant_of
from nightdesk.passkeys.tables import Coverage, Credential, Grant, Note
from nightdesk.passkeys.windows import end_window
from nightdesk.passkeys.wire import Address, one_line, stamp

LONGEST_NOTES = 4000
Label = Annotated[str, Field(max_length=320), AfterValidator(one_line)]
Notes = Annotated[str, Field(max_length=LONGEST_NOTES), AfterValidator(str.strip)]


class Window(BaseModel):
    hours: int = Field(ge=1, le=24 * grants.LONGEST_WINDOW_DAYS)
    # Empty for every agent that covers the passkey.
    grant_id: str


class Details(BaseModel):
    label: Label
    signin_url: Address
    notes: Notes
    site_notes: Notes
    # The stored texts on which the two edits were based.
    notes_base: Notes | None = None
    site_notes_base: Notes | None = None


class NewSite(BaseModel):
    address: Address
    domain: Address = ""
    label: Label = ""


@contextmanager
def _about(field: str) -> Iterator[None]:
    try:
        yield
    except Declined as declined:
        raise Refusal("invalid_request", declined.message, field) from None


def _active(session: Session, user_id: str, credential_id: str) -> Credential:
    credential = credential_of(session, user_id, credential_id)
    if credential.status != "active":
        raise Refusal("invalid_state", "This passkey has been revoked.")
    return credential


def begin_enrolment(desk: Desk, user_id: str, new: NewSite, now: datetime) -> str:
    """The address that arms a tab. Most sites make their passkeys for their registrable domain."""
    address = new.address.strip()
    address = address if "://" in address else f"https://{address}"
    with _about("address"):
        host = sites.host_of(sites.split_url(address)[0])
    with _about("domain" if new.domain.strip() else "address"):
        rp_id = sites.clean_rp_id(desk.settings, new.domain.strip() or sites.site_of(host) or host)
        sent = {"domain": rp_id, "signinUrl": address, "displayLabel": new.label or None}
        return str(enrolment.begin(desk, user_id, enrolment.Enrolment.model_validate(sent), now)["armUrl"])


def holders(session: Session, credential: Credential, now: datetime) -> Sequence[tuple[Grant, Coverage]]:
    query = select(Grant, Coverage).where(Coverage.credential_id == credential.id, Grant.id == Coverage.grant_id)
    return session.exec(query.where(col(Grant.revoked_at).is_(None), Grant.ends_at > now).order_by(Grant.name)).all()


def provisional_notes(session: Session, credential: Credential) -> Sequence[tuple[Note, str]]:
    """The newest about its site, each with its author's name."""
    query = select(Note, Grant.name).where(
        Note.user_id == credential.user_id, Note.rp_id == credential.rp_id, Grant.id == Note.grant_id
    )
    return session.exec(query.order_by(col(Note.created_at).desc()).limit(PAGE)).all()


def open_window(desk: Desk, user_id: str, credential_id: str, window: Window, now: datetime) -> None:
    """It replaces any that is open. One for a single grant ends no later than that grant."""
    with desk.db.write() as session:
        credential, until = _active(session, user_id, credential_id), now + timedelta(hours=window.hours)
        reason: audit.Reason | str = f"window opened for every agent until {stamp(until)}"
        if window.grant_id:
            grant = grant_of(session, user_id, window.grant_id)
            if not any(one.id == grant.id and its.covers for one, its in holders(session, credential, now)):
                raise Refusal(
                    "invalid_state", f"{grant.name} cannot use this passkey. Give it access first.", "grant_id"
                )
            until = min(until, grant.ends_at)
            reason = audit.build_grant_reason(f"window opened for {{name}} until {stamp(until)}", grant)
        credential.window_until, credential.window_grant = until, window.grant_id or None
        audit.record(session, user_id, "window", reason, now, credential, approved_by="human")


def close_window(desk: Desk, user_id: str, credential_id: str, now: datetime) -> None:
    with desk.db.write() as session:
        end_window(session, credential_of(session, user_id, credential_id), now)


def confirm_passkey(desk: Desk, user_id: str, credential_id: str, now: datetime) -> None:
    with desk.db.write() as session:
        enrolment.record_site_acceptance(session, user_id, _active(session, user_id, credential_id), now)


def merge_notes(base: str | None, edited: str, stored: str) -> str:
    """Append to `edited` the lines that `stored` has gained since `base`, the text on which the edit was based."""
    if base is None:
        return edited
    known_lines = {*base.splitlines(), *edited.splitlines()}
    return "\n".join([edited, *(line for line in stored.splitlines() if line not in known_lines)]).strip()


def save(desk: Desk, user_id: str, credential_id: str, details: Details, now: datetime) -> None:
    """The notes become the owner's, which every agent that covers the passkey reads."""
    with desk.db.write() as session:
        credential, address = _active(session, user_id, credential_id), details.signin_url.strip()
        with _about("signin_url"):
            start = sites.clean_url(desk.settings, address, credential.rp_id) if address else None
        moved = "" if start == credential.signin_url else f"; the sign-in address is now {start or credential.origin}"
        credential.label, credential.signin_url = details.label or None, start
        for field in ("notes", "site_notes"):
            text = merge_notes(getattr(details, f"{field}_base"), getattr(details, field), getattr(credential, field))
            if len(text) > LONGEST_NOTES:
                message = f"With the notes added meanwhile this has {len(text):,} characters, over {LONGEST_NOTES:,}."
                raise Refusal("invalid_request", message, field)
            setattr(credential, field, text)
        credential.notes_by = None
        audit.record(session, user_id, "edit", f"label and notes saved{moved}", now, credential, approved_by="human")


def settle_note(desk: Desk, user_id: str, credential_id: str, note_id: str, adopt: bool, now: datetime) -> None:
    """An agent's provisional note is added to the owner's notes, or else discarded."""
    with desk.db.write() as session:
        credential, note = _active(session, user_id, credential_id), session.get(Note, note_id)
        if note is None or (note.user_id, note.rp_id) != (user_id, credential.rp_id):
            raise Refusal("not_found", "This note is no longer there.")
        if adopt:
            _append(credential, note)
        session.delete(note)
        template = "a note of {name} was " + ("adopted" if adopt else "discarded")
        reason = audit.build_grant_reason(template, session.get_one(Grant, note.grant_id))
        audit.record(session, user_id, "edit", reason, now, credential, approved_by="human" if adopt else None)


def _append(credential: Credential, note: Note) -> None:
    if credential.notes_by and (credential.notes or credential.site_notes):
        raise Refusal("invalid_state", "An agent wrote this passkey's notes too. Read and save those first.")
    field = "notes" if note.kind == "login" else "site_notes"
    text = f"{getattr(credential, field)}\n{note.text}".strip()
    if len(text) > LONGEST_NOTES:
        raise Refusal("invalid_state", f"Notes hold at most {LONGEST_NOTES:,} characters. Shorten yours first.")
    setattr(credential, field, text)
    credential.notes_by = None


def revoke(desk: Desk, user_id: str, credential_id: str, now: datetime) -> None:
    with desk.db.write() as session:
        revocation.revoke(desk, session, user_id, _active(session, user_id, credential_id), "revoked by its owner", now)
