"""Windows, during which a passkey signs without approval. One that is for a single grant ends with its access."""

from datetime import datetime

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, select

from nightdesk.passkeys import audit
from nightdesk.passkeys.tables import Credential, Grant


def is_window_open(credential: Credential, now: datetime, *grant_ids: str | None) -> bool:
    """Whether a window is open for every grant, or for one of `grant_ids`."""
    until = credential.window_until
    return until is not None and now < until and credential.window_grant in (None, *grant_ids)


def end_window(session: Session, credential: Credential, now: datetime, actor: audit.Actor | None = None) -> None:
    """`actor` defaults to the passkey's owner."""
    if credential.window_until and now < credential.window_until:
        audit.record(session, actor or credential.user_id, "window", "window closed", now, credential)
    credential.window_until = credential.window_grant = None


def end_grant_windows(session: Session, grant: Grant, now: datetime, actor: audit.Actor) -> None:
    _end_matching_windows(session, actor, now, col(Credential.window_grant) == grant.id)


def end_all_windows(session: Session, actor: audit.Actor, now: datetime) -> int:
    """End every window of the owner for whom `actor` acts, and return their count."""
    return _end_matching_windows(session, actor, now)


def _end_matching_windows(session: Session, actor: audit.Actor, now: datetime, *conditions: ColumnElement[bool]) -> int:
    is_open = Credential.user_id == audit.user_id_of(actor), col(Credential.window_until) > now
    credentials = session.exec(select(Credential).where(*is_open, *conditions)).all()
    for credential in credentials:
        end_window(session, credential, now, actor)
    return len(credentials)
