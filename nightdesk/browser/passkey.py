"""The broker as Nightdesk's own agent reaches it: by the functions behind /v1 and /ticket, with no bearer."""

import asyncio
from collections import Counter
from datetime import datetime
from functools import partial

from sqlmodel import col, select

from nightdesk.automations import occurrences
from nightdesk.browser.access import access_of
from nightdesk.desk import Desk
from nightdesk.errors import Declined, Refusal, RunError, parse
from nightdesk.passkeys import approvals, audit, enrolment, signin, tickets
from nightdesk.passkeys.tables import Approval, Credential, Grant
from nightdesk.runs.tables import Run
from nightdesk.values import Json, utc_now

MOST_ASKS = 3
REFUSED = {
    "denied": "You denied its sign-in to {site}, so it stopped.",
    "timeout": "Its sign-in to {site} was not approved in time, so it stopped. Run it again to be asked again.",
}


class Broker:
    def __init__(self, desk: Desk, run_id: str) -> None:
        self._desk, self._run_id, self._waiting = desk, run_id, False

    def begin(self, run: Run, passkey: Credential, now: datetime) -> Json:
        self.check_welcome(passkey)
        with audit.deciding(self._desk) as session:
            grant = access_of(session, run, now).grant
            # A worker that died while it waited has left its question behind.
            approvals.cancel_open(session, grant.user_id, now, Approval.run_id == self._run_id)
            purpose = {"credentialId": passkey.id, "subjectId": passkey.subject_id, "runId": self._run_id}
            return signin.begin_for(self._desk, session, grant, signin.Begin.model_validate(purpose), now, keyless=True)

    def record_site_result(self, grant_id: str, credential_id: str, rejection: str | None) -> None:
        """`rejection` is None if the site accepted the passkey."""
        with self._desk.db.write() as session:
            grant, credential = session.get_one(Grant, grant_id), session.get_one(Credential, credential_id)
            if rejection:
                enrolment.record_site_rejection(session, grant, credential, utc_now(), rejection)
            else:
                enrolment.record_site_acceptance(session, grant, credential, utc_now())

    def check_welcome(self, passkey: Credential, *, asking: bool = True) -> None:
        """A no, or no answer, ends the occurrence. Left to the model, it might ask again or pass over it in silence."""
        with self._desk.db.read() as session:
            run = session.get_one(Run, self._run_id)
            same = Run.automation_id == run.automation_id, Run.occurrence_index == run.occurrence_index
            asked = select(Approval).where(
                Approval.user_id == run.user_id,
                col(Approval.status).in_(("used", "cancelled", *approvals.OPEN, *REFUSED)),
                Approval.expires_at >= occurrences.of_run(session, run)[1].started_at,
                Approval.credential_id == passkey.id,
                col(Approval.run_id).in_(select(Run.id).where(*same)),
            )
            answers = Counter(approvals.status_of(one, utc_now()) for one in session.exec(asked))
        for status, cause in REFUSED.items():
            if answers[status]:
                raise RunError(cause.format(site=passkey.rp_id), retryable=False)
        if asking and answers.total() >= MOST_ASKS:
            cause = f"It has asked you {MOST_ASKS} times to sign in to {passkey.rp_id}, so it stopped."
            raise RunError(f"{cause} Check that the site still accepts this passkey.", retryable=False)

    async def call(self, action: str, body: Json) -> Json:
        """Arming's line to the ticket."""
        desk = self._desk
        try:
            if action == "inspect":
                reply = await asyncio.to_thread(tickets.inspect, desk, tickets.TicketLookup(**body), utc_now())
            elif action == "cancel":
                reply = await asyncio.to_thread(tickets.cancel, desk, tickets.Cancellation(**body), utc_now())
            elif action == "assert":
                sent = parse(signin.Get, body, "", "invalid_request")
                redeem = partial(signin.redeem, desk, sent)
                reply = await approvals.held(desk, redeem, sent.wait_up_to_ms, partial(redeem, resumed=True))
            else:
                raise Declined("policy_denied", "An automation cannot add a passkey.")
        except Refusal as refusal:
            facts = refusal.facts if isinstance(refusal, Declined) else {}
            reply = {"state": "denied", "code": refusal.code, "because": refusal.message, **facts}
        if action != "inspect":
            await self._show_waiting(reply.get("state") == "pending")
        return {"state": "ok"} | reply

    async def _show_waiting(self, waiting: bool) -> None:
        """While the owner is being asked, the occurrence waits, and its time limit stands still."""

        def write() -> None:
            with self._desk.db.write() as session:
                if (run := session.get(Run, self._run_id)) and not run.finished:
                    occurrences.show_progress(session, run, None, utc_now(), held=waiting)

        if waiting != self._waiting:
            self._waiting = waiting
            await asyncio.to_thread(write)
