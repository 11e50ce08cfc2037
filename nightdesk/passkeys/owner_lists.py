"""The owner's long lists. A page is read through an index, and only a search or a filter scans further."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import func, tuple_
from sqlmodel import Session, col, select
from sqlmodel.sql.expression import SelectOfScalar

from nightdesk.automations.tables import Automation
from nightdesk.errors import Refusal
from nightdesk.passkeys import audit, subjects
from nightdesk.passkeys.tables import AuditRow, Coverage, Credential, Grant, Subject
from nightdesk.values import folded

PAGE = 50
MAX_SEARCH_WORDS = 100


@dataclass(frozen=True)
class Paged[Row]:
    rows: Sequence[Row]
    more: bool


def paged[Row](found: Sequence[Row], size: int = PAGE) -> Paged[Row]:
    """From a query that asked for one row more than `size`."""
    return Paged(found[:size], len(found) > size)


def credential_of(session: Session, user_id: str, credential_id: str) -> Credential:
    credential = session.get(Credential, credential_id)
    if credential is None or credential.user_id != user_id:
        raise Refusal("not_found", "You have no passkey with this id.")
    return credential


def grant_of(session: Session, user_id: str, grant_id: str) -> Grant:
    grant = session.get(Grant, grant_id)
    if grant is None or grant.user_id != user_id:
        raise Refusal("not_found", "You have no key with this id.", "grant_id")
    return grant


def _newest[Row](query: SelectOfScalar[Row]) -> SelectOfScalar[Row]:
    return query.order_by(col(Credential.enrolled_at).desc(), col(Credential.id).desc())


def _read_page(
    session: Session, user_id: str, query: SelectOfScalar[Credential], search: str, after: str
) -> Paged[Credential]:
    """Each word of `search` must occur in the site, account or label, whatever its case and accents."""
    for word in folded(search).split()[:MAX_SEARCH_WORDS]:
        query = query.where(col(Credential.search_key).contains(word, autoescape=True))
    if after:
        last = credential_of(session, user_id, after)
        query = query.where(tuple_(col(Credential.enrolled_at), col(Credential.id)) < (last.enrolled_at, last.id))
    return paged(session.exec(_newest(query).limit(PAGE + 1)).all())


def credentials(
    session: Session, user_id: str, search: str = "", subject_id: str = "", after: str = ""
) -> Paged[Credential]:
    query = select(Credential).where(Credential.user_id == user_id)
    if subject_id:
        query = select(Credential).where(Credential.subject_id == subjects.owned(session, user_id, subject_id).id)
    return _read_page(session, user_id, query, search, after)


def choices(
    session: Session, user_id: str, grant: Grant | None = None, search: str = "", after: str = ""
) -> Paged[Credential]:
    """What a form offers to cover: the active passkeys, less those that `grant` covers already."""
    query = select(Credential).where(Credential.user_id == user_id, Credential.status == "active")
    if grant:
        is_covered = Coverage.grant_id == grant.id, Coverage.credential_id == Credential.id, col(Coverage.covers)
        query = query.where(~select(Coverage.credential_id).where(*is_covered).exists())
    return _read_page(session, user_id, query, search, after)


def coverage(session: Session, grant: Grant, after: str = "") -> Paged[tuple[Credential, Coverage]]:
    query = select(Credential, Coverage).where(
        Coverage.grant_id == grant.id, Coverage.credential_id > after, Credential.id == Coverage.credential_id
    )
    return paged(session.exec(query.order_by(col(Coverage.credential_id)).limit(PAGE + 1)).all())


def subject_rows(session: Session, user_id: str, after: str = "") -> Paged[tuple[Subject, int]]:
    """Each with the number of its active passkeys."""
    found = subjects.newest(session, user_id, after, PAGE + 1)
    theirs = col(Credential.subject_id).in_([one.id for one in found]), Credential.status == "active"
    counted = select(Credential.subject_id, func.count()).where(*theirs).group_by(col(Credential.subject_id))
    counts = dict(session.exec(counted).all())
    return paged([(one, counts.get(one.id, 0)) for one in found])


def audit_rows(
    session: Session, user_id: str, credential_id: str = "", before: int | None = None, size: int = PAGE
) -> Paged[tuple[AuditRow, str, str, str]]:
    """The newest first, each with its agent's name and passkey's account, if any, and its formatted reason."""
    query = (
        select(AuditRow, Grant.name, Credential.user_name, Automation.title)
        .outerjoin(Automation, col(Automation.id) == AuditRow.automation_id)
        .outerjoin(Grant, col(Grant.id) == AuditRow.grant_id)
        .outerjoin(Credential, col(Credential.id) == AuditRow.credential_id)
    )
    if credential_id:
        query = query.where(AuditRow.credential_id == credential_of(session, user_id, credential_id).id)
    else:
        query = query.where(AuditRow.user_id == user_id)
    if before:
        query = query.where(col(AuditRow.seq) < before)
    rows = session.exec(query.order_by(col(AuditRow.seq).desc()).limit(size + 1))
    return paged([(row, agent, account, audit.format_reason(row, title)) for row, agent, account, title in rows], size)
