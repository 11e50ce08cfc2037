"""The passkeys held for the owner, their subjects, and the audit. Whatever widens an agent's reach needs `Present`."""

from typing import Annotated

from fastapi import Query, Request, Response

from api.console.own_passkeys import owner_page
from api.console.pages import Outcome, console_router, page
from api.console.presence import OwnerPage, Present
from api.requests import Me, TheDesk
from nightdesk.passkeys import grants, owner_connectors, owner_grants, owner_lists, signing, subjects
from nightdesk.passkeys.tables import Grant, Subject
from nightdesk.passkeys.wire import one_line
from nightdesk.values import utc_now

router = console_router(OwnerPage)
AUDIT_SHOWN = 10


@router.get("/passkeys")
def show_connectors(
    request: Request,
    desk: TheDesk,
    me: Me,
    search: Annotated[str, Query(max_length=200)] = "",
    subject: str = "",
    after: str = "",
) -> Response:
    with desk.db.read() as session:
        found = owner_lists.credentials(session, me.id, one_line(search), subject, after)
        whose = session.get(Subject, subject)
    shown = {"search": search, "subject": whose, "after": after}
    return owner_page(request, "connectors.html", found=found, **shown)


@router.get("/passkeys/new")
def show_new(request: Request) -> Response:
    return page(request, "connector_new.html")


@router.post("/passkeys/new")
def begin_enrolment(body: owner_connectors.NewSite, desk: TheDesk, me: Me) -> Outcome:
    return {"go": owner_connectors.begin_enrolment(desk, me.id, body, utc_now())}


@router.get("/passkeys/connectors/{credential_id}")
def show_connector(credential_id: str, request: Request, desk: TheDesk, me: Me) -> Response:
    with desk.db.read() as session:
        one = owner_lists.credential_of(session, me.id, credential_id)
        holders = owner_connectors.holders(session, one, utc_now())
        covering = {grant.id: grant for grant, coverage in holders if coverage.covers}
        shown = {
            "origins": signing.usual_origins(one),
            "subject": one.subject_id and session.get(Subject, one.subject_id),
            "enroller": one.enrolled_by and session.get(Grant, one.enrolled_by),
            "window_for": one.window_grant and session.get(Grant, one.window_grant),
            "holders": holders,
            "expired_ids": {
                grant.id
                for grant, _ in holders
                if grant.kind == "key" and not grants.has_key(session, grant, utc_now())
            },
            "covering": covering.values(),
            "others": [grant for grant in owner_grants.offered(session, me.id, utc_now()) if grant.id not in covering],
            "notes": owner_connectors.provisional_notes(session, one),
            "audit": owner_lists.audit_rows(session, me.id, one.id, size=AUDIT_SHOWN),
        }
    return owner_page(request, "connector.html", one=one, **shown)


@router.post("/passkeys/connectors/{credential_id}")
def save(credential_id: str, body: owner_connectors.Details, desk: TheDesk, me: Present) -> Outcome:
    owner_connectors.save(desk, me.id, credential_id, body, utc_now())
    return {"say": "Saved."}


@router.post("/passkeys/connectors/{credential_id}/window")
def open_window(credential_id: str, body: owner_connectors.Window, desk: TheDesk, me: Present) -> Outcome:
    owner_connectors.open_window(desk, me.id, credential_id, body, utc_now())
    return {"say": "The window is open."}


@router.post("/passkeys/connectors/{credential_id}/confirm")
def confirm_passkey(credential_id: str, desk: TheDesk, me: Me) -> Outcome:
    owner_connectors.confirm_passkey(desk, me.id, credential_id, utc_now())
    return {"say": "Marked as accepted by the site."}


@router.post("/passkeys/connectors/{credential_id}/close")
def close_window(credential_id: str, desk: TheDesk, me: Me) -> Outcome:
    owner_connectors.close_window(desk, me.id, credential_id, utc_now())
    return {"say": "Closed. Each sign-in asks you again."}


@router.post("/passkeys/connectors/{credential_id}/notes/{note_id}/adopt")
def adopt_note(credential_id: str, note_id: str, desk: TheDesk, me: Present) -> Outcome:
    owner_connectors.settle_note(desk, me.id, credential_id, note_id, True, utc_now())
    return {"say": "Added to your notes."}


@router.post("/passkeys/connectors/{credential_id}/notes/{note_id}/discard")
def discard_note(credential_id: str, note_id: str, desk: TheDesk, me: Me) -> Outcome:
    owner_connectors.settle_note(desk, me.id, credential_id, note_id, False, utc_now())
    return {"say": "Discarded."}


@router.post("/passkeys/connectors/{credential_id}/revoke")
def revoke(credential_id: str, desk: TheDesk, me: Me) -> Outcome:
    owner_connectors.revoke(desk, me.id, credential_id, utc_now())
    return {"say": "Revoked. Remove it in the site's own settings too."}


@router.get("/passkeys/subjects")
def show_subjects(request: Request, desk: TheDesk, me: Me, after: str = "") -> Response:
    with desk.db.read() as session:
        found = owner_lists.subject_rows(session, me.id, after)
    return page(request, "subjects.html", found=found, after=after)


@router.post("/passkeys/subjects/{subject_id}/revoke")
def revoke_subject(subject_id: str, desk: TheDesk, me: Me) -> Outcome:
    with desk.db.write() as session:
        subjects.revoke(desk, session, me.id, subject_id, utc_now())
    return {"say": "Revoked, with all their passkeys."}


@router.get("/passkeys/audit")
def show_audit(
    request: Request,
    desk: TheDesk,
    me: Me,
    connector: str = "",
    before: Annotated[int | None, Query(ge=1, lt=2**63)] = None,
) -> Response:
    with desk.db.read() as session:
        found = owner_lists.audit_rows(session, me.id, connector, before)
    return page(request, "audit.html", found=found, connector=connector, before=before)
