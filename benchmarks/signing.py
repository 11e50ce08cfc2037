"""The passkey broker on a small store and on a large one. Both servers run at once, and are asked in turn."""

import json
import os
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import cycle
from statistics import median

from sqlalchemy import insert
from sqlmodel import Session

from benchmarks.gateway import BenchmarkError, Gateway, Json
from benchmarks.growth import Samples
from benchmarks.rows import milliseconds
from benchmarks.servers import running
from benchmarks.stores import filled
from nightdesk.base64url import encoded
from nightdesk.db.tables import Secret
from nightdesk.desk import Desk
from nightdesk.passkeys import approvals, client_data, enrolment, grants
from nightdesk.passkeys.tables import AuditRow, Coverage, Credential, Subject
from nightdesk.startup import open_desk
from nightdesk.values import utc_now

# Passkeys of one site, all under one key. The small store already fills a page of every list.
SMALL, LARGE = 1000, 100_000
AUDIT_ROWS_EACH = 10
SIGNERS = 100
SITE, ORIGIN = "example.com", "https://example.com"
ACCESS, SIGN, DECISION = "GET /v1/access", "Sign inside a window", "From a decision to a held call's signature"
READS = (
    "/v1/connectors",
    "/v1/connectors?subjectId=sub_7",
    f"/v1/connectors/{SITE}",
    "/v1/credentials/{credential}",
    "/v1/subjects",
    "/v1/subjects/sub_7",
    "/v1/approvals",
    "/v1/audit",
    "/v1/audit?subjectId=sub_7",
    "/v1/audit?credentialId={credential}",
)
# None stands for a request to sign.
TOOLS: dict[str, Json | None] = {"passkey_access": {}, "passkey_list_connectors": {}, "passkey_complete_signin": None}


@dataclass
class Broker:
    desk: Desk
    agent: Gateway
    # They take turns, because each signs only 60 times an hour.
    signers: Iterator[str]


def _add_in_bulk(session: Session, grant_id: str, model: Credential, numbers: range) -> None:
    """Copies of `model`, two to a subject. They never sign, so their sealed keys are noise."""
    ids = {number: encoded(os.urandom(32)) for number in numbers}
    subjects = {number: f"sub_{number // 2}" for number in numbers}
    key_id, then = session.get_one(Secret, model.secret_name).key_id, model.enrolled_at
    copy, owner = model.model_dump(), {"user_id": model.user_id}
    subject = owner | {"created_by": grant_id, "created_at": then, "consent_at": then, "consent_text": "I agree."}
    signed = owner | {"grant_id": grant_id, "action": "assert", "verdict": "allowed", "reason": "within an open window"}
    signed |= {"rp_id": SITE, "origin": ORIGIN, "request_id": grant_id}
    tables: dict[type, list[Json]] = {
        Subject: [subject | {"id": one, "external_id": one} for one in set(subjects.values())],
        Credential: [copy | {"id": ids[number], "subject_id": subjects[number]} for number in numbers],
        Coverage: [{"grant_id": grant_id, "credential_id": one, "rp_id": SITE} for one in ids.values()],
        Secret: [{"name": f"passkey/admin/{one}", "key_id": key_id, "sealed": os.urandom(166)} for one in ids.values()],
        AuditRow: [
            signed
            | {"credential_id": ids[number], "subject_id": subjects[number]}
            | {"at": then - timedelta(seconds=1 + number * AUDIT_ROWS_EACH + row)}
            for number in numbers
            for row in range(AUDIT_ROWS_EACH)
        ],
    }
    for table, rows in tables.items():
        session.connection().execute(insert(table), rows)


def _fill(desk: Desk, size: int) -> tuple[str, list[str]]:
    """The key, and the passkeys that can sign."""
    now = utc_now()
    key = grants.create_key(desk, "admin", grants.NewGrant(name="Relay", scopes=list(grants.SCOPES)), now)
    policy = {"mode": "session", "expiresAt": (now + timedelta(days=1)).isoformat()}
    sent = enrolment.Direct.model_validate({"domain": SITE, "origin": ORIGIN, "userName": "ada", "policy": policy})
    signers = [enrolment.create_directly(desk, key, sent, now)["credentialId"] for _ in range(SIGNERS)]
    with desk.db.write() as session:
        session.connection().exec_driver_sql("PRAGMA cache_size=-500000")
        for first in range(0, size, SMALL):
            _add_in_bulk(session, key.grant.id, session.get_one(Credential, signers[0]), range(first, first + SMALL))
    return key.secret, signers


@contextmanager
def _broker(size: int) -> Iterator[Broker]:
    made = []
    with running(filled(lambda desk: made.append((desk.settings, *_fill(desk, size))))) as gateway:
        [(settings, key, signers)] = made
        desk = open_desk(settings)
        with closing(desk.db), closing(replace(gateway, token=key)) as agent:
            yield Broker(desk, agent, cycle(signers))


def _request(credential_id: str) -> Json:
    data = client_data.build("webauthn.get", encoded(os.urandom(32)), ORIGIN, False, None)
    return {"credentialId": credential_id, "clientDataJSON": encoded(data), "origin": ORIGIN}


def _sign(agent: Gateway, request: Json) -> None:
    if b'"signature"' not in (answer := agent.fetch("/v1/signin/complete", request)):
        raise BenchmarkError(f"Nothing was signed: {answer[:300]!r}")


def _call_tool(agent: Gateway, name: str, arguments: Json) -> None:
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
    answer = json.loads(agent.fetch("/mcp", message, "application/json, text/event-stream"))
    if "result" not in answer or answer["result"].get("isError"):
        raise BenchmarkError(f"{name} failed: {answer}")


def _decision_delay(broker: Broker) -> float:
    """Decided in this process, which the server is slower to hear of than of its own writes."""
    credential_id = next(broker.signers)
    new = grants.NewGrant(name="Asks", credential_ids=[credential_id])
    key, request = grants.create_key(broker.desk, "admin", new, utc_now()), _request(credential_id)
    with closing(replace(broker.agent, token=key.secret)) as agent, ThreadPoolExecutor(1) as thread:
        approval_id = json.loads(agent.fetch("/v1/signin/complete", request))["approvalId"]
        call = thread.submit(_sign, agent, request | {"waitUpToMs": approvals.LONGEST_HOLD_MS})
        time.sleep(random.uniform(0.2, 0.3))
        with broker.desk.db.write() as session:
            approvals.decide(session, "admin", approval_id, True, utc_now())
        return milliseconds(call.result)


def measure(samples: int) -> tuple[Samples, Samples]:
    found: tuple[Samples, Samples] = {}, {}
    with _broker(SMALL) as small, _broker(LARGE) as large:
        both = list(zip((small, large), found, strict=True))
        for broker, times in both * 10 * samples:
            times.setdefault(ACCESS, []).append(milliseconds(broker.agent.fetch, "/v1/access"))
            times.setdefault(SIGN, []).append(milliseconds(_sign, broker.agent, _request(next(broker.signers))))
        for broker, times in both * samples:
            for name, arguments in TOOLS.items():
                given = _request(next(broker.signers)) if arguments is None else arguments
                times.setdefault(f"MCP {name}", []).append(milliseconds(_call_tool, broker.agent, name, given))
        for read in READS:
            for broker, times in both * samples:
                path = read.format(credential=next(broker.signers))
                times.setdefault(f"GET {read}", []).append(milliseconds(broker.agent.fetch, path))
        for broker, times in both * samples:
            times.setdefault(DECISION, []).append(_decision_delay(broker))
    return found


def summary(small: Samples, large: Samples) -> str:
    few, many = (median(times[SIGN]) / median(times[ACCESS]) for times in (small, large))
    return (
        f"Each passkey has {AUDIT_ROWS_EACH} audit rows. A signature, with its audit row on disk, takes {few:.2f} times"
        f" as long as {ACCESS} on the small store, and {many:.2f} times on the large. The target is at most 3."
    )
