"""Signing in by ticket: the agent mints one, and the page redeems it."""

from datetime import datetime

from pydantic import Field
from sqlmodel import Session

from nightdesk.automations.handovers import get_automation_grant_id
from nightdesk.base64url import encoded
from nightdesk.desk import Desk
from nightdesk.errors import Declined
from nightdesk.passkeys import approvals, audit, client_data, connectors, grants, signing, sites, tickets
from nightdesk.passkeys.tables import Approval, Credential, Grant, Ticket
from nightdesk.passkeys.wire import Address, Id, call_next, stamp
from nightdesk.values import Json

TICKET_PATH = {
    None: "It is not known whether this site lets its pages reach this server.",
    True: "A page of this site has reached this server before.",
    False: "A ticket for this site went unused and the fallback took over, so the site probably blocks the shim. "
    "Use armUrl, or passkey_complete_signin.",
}


class Begin(signing.Purpose):
    page_url: Address | None = Field(None, description="The page that shows the passkey prompt. armUrl returns there.")


class Get(tickets.FromPage):
    allow_credentials: list[Id] = Field([], max_length=256)
    wait_up_to_ms: approvals.Hold | None = None


def begin(desk: Desk, caller: grants.Caller, sent: Begin, now: datetime) -> Json:
    with audit.deciding(desk) as session:
        return begin_for(desk, session, grants.still(session, caller, now), sent, now)


def begin_for(desk: Desk, session: Session, grant: Grant, sent: Begin, now: datetime, *, keyless: bool = False) -> Json:
    """`grant` is live in this session, which is one of `audit.deciding`. Nightdesk's own agent is `keyless`."""
    credential = grants.find_covered(session, grant, sent.credential_id)
    site, start = credential.rp_id, connectors.start_of(credential)
    with audit.refusals(session, grant, "ticket", now, credential):
        signing.check_purpose(session, grant, credential, sent, now)
        to = sites.clean_url(desk.settings, sent.page_url or start, site)
    purpose = {key: value for key, value in sent.as_sent().items() if key != "pageUrl"}
    asked = {"to": to, "rpId": site, "account": credential.user_name, "purpose": purpose, "keyless": keyless}
    minted = tickets.mint(desk, session, "signin", grant, asked, now, credential.id)
    why = f"Open armUrl in a browser that has the Nightdesk extension, then press the passkey button on {site}."
    return {
        "next": {"kind": "browser", "action": "navigate", "url": minted["armUrl"], "why": why},
        **minted,
        "site": site,
        "account": credential.user_name,
        "aliases": connectors.aliases_of(credential),
        "mode": connectors.mode_of(credential, now, grant.id, get_automation_grant_id(session, sent.run_id)),
        "signinUrl": start,
        "ticketPath": {"likely": credential.shim_works, "why": TICKET_PATH[credential.shim_works]},
        "shimProcedure": "Without the extension, evaluate shim in the sign-in page, then press its passkey button. "
        + TICKET_PATH[credential.shim_works],
        "ifNotArmed": {
            "kind": "ask_human",
            "say": f"This browser cannot answer the passkey prompt on {site}. Please add the Nightdesk extension.",
        },
    }


def status(desk: Desk, grant: Grant, secret: str, now: datetime) -> Json:
    with desk.db.read() as session:
        ticket = tickets.find(session, secret, "signin", grant)
        tickets.check_alive(session, ticket, now)
        facts: Json = {
            "ticket": secret,
            "status": ticket.status,
            "phase": ticket.status,
            "expiresAt": stamp(ticket.expires_at),
        }
        if ticket.approval_id:
            approval = session.get_one(Approval, ticket.approval_id)
            facts |= {"approvalId": approval.id, "history": approvals.history(session, approval, now)}
    if ticket.status == "used":
        return facts | {"because": "The passkey has signed. Watch the page for the site's answer."}
    if ticket.status == "unused":
        return facts | {"next": {"kind": "browser", "why": "No page has asked yet. Press the site's passkey button."}}
    again = call_next("signin_status", "The page asks again by itself.", 2000, ticket=secret)
    if ticket.status == "in_flight":
        return facts | {"next": again}
    return approvals.waiting(facts["approvalId"], again) | facts


def _check_fit(ticket: Ticket, credential: Credential, sent: Get, pin: str) -> None:
    """A request that the ticket does not fit leaves it open, for the page's next."""
    if (sent.rp_id or sites.host_of(sent.origin)).lower() != credential.rp_id:
        raise Declined("origin_rejected", f"The page asks for another site's passkey than {credential.rp_id}'s.")
    if sent.allow_credentials and credential.id not in sent.allow_credentials:
        raise Declined("policy_denied", "The site does not list this passkey. It may be asking for another account.")
    if ticket.pin not in (None, pin):
        raise Declined("argument_mismatch", "The owner is being asked about another request with this ticket.")


def redeem(desk: Desk, sent: Get, now: datetime, *, resumed: bool = False) -> Json:
    """A request that is `resumed` was being held."""
    raw = client_data.build("webauthn.get", sent.challenge, sent.origin, sent.cross_origin, sent.top_origin)
    data = client_data.read(raw)
    with audit.deciding(desk) as session:
        ticket, grant = tickets.redeemable(session, sent.ticket, "signin", now)
        assert grant is not None
        credential = grants.find_covered(session, grant, str(ticket.credential_id))
        ceremony = signing.Ceremony(grant, signing.Purpose.model_validate(ticket.asked["purpose"]), data, ticket)
        if resumed and ticket.pin is None:
            raise Declined("policy_denied", "The page gave this request up.", domError="AbortError")
        with audit.refusals(session, grant, "assert", now, credential, origin=sent.origin):
            _check_fit(ticket, credential, sent, ceremony.pin)
        try:
            outcome = signing.sign(desk, session, ceremony, sent.origin, now)
        except Declined as declined:
            if declined.code != "too_many_tickets":
                ticket.status, ticket.verdict = "denied", {"code": declined.code, "because": declined.message}
            raise
        if sent.via == "shim":
            credential.shim_works = True
        if isinstance(outcome, Approval):
            ticket.status, ticket.pin, ticket.approval_id = "pending_approval", ceremony.pin, outcome.id
            ticket.expires_at = outcome.expires_at
            return approvals.waiting(outcome.id, None)
        tickets.spend(session, ticket, "used")
        return outcome | {"clientDataJSON": encoded(raw)}
