"""For each route that no OpenAPI document lists, a request that works: the console, OAuth, /ticket/ and MCP."""

import re
from contextlib import suppress
from functools import partial

from api.console.pages import ZONE_COOKIE
from api.console.presence import PASSKEY_HEADER, check_presence
from api.console.site import ROUTERS
from api.v1.rest import OPERATIONS
from nightdesk.values import load_json
from tests.fuzz.mistakes import encoded
from tests.fuzz.world import LATER, NO_HOST, World
from tests.mcp_server.apps import CALLBACK, App, query_of
from tests.mcp_server.calls import ACCEPT
from tests.support import flows
from tests.support.broker import ORIGIN, SITE
from tests.support.client import new_id
from tests.support.owner import Owner
from tests.support.proposals import propose

CONSOLE = {f"{method} {route.path}": route for one in ROUTERS for route in one.routes for method in route.methods}
# Their usual requests are refused: there is no mailbox, and a new passkey needs a device.
REFUSED = {"POST /settings/mail", "POST /settings/mail/switches", "POST /passkeys/yours"}
INPUTS = [{"id": kind, "type": kind} for kind in ("string", "integer", "number", "boolean", "object")]
TYPED = flows.flow(flows.node("start", "on_flow_start", outputs=INPUTS), "start > end")
LISTENS = flows.flow(flows.node("event", "wait_event", {"event_key": "go", "prompt": "Go?"}), "start > event > end")
MODERN = "2026-07-28"


class Unlisted(World):
    """`requests` has a function for each, because most of them work only once."""

    def __init__(self, server, receiver):
        super().__init__(server, receiver)
        server.admin.ok("PATCH", f"/admin/users/{self.me.id}", {"roles": ["admin", "user"]})
        self.owner, self.app = Owner(server, self.me), App(server)
        self.owner.http.headers["Cookie"] += f"; {ZONE_COOKIE}=Pacific/Kiritimati"
        self.tokens = self.app.connect(self.owner)
        self.typed, self.listens = self.me.publish(TYPED), self.me.publish(LISTENS)
        self._proposal = self._ticket = "none"
        self.edited = self.me.create(self.typed)
        question = self.body("POST /automations/{automation_id}/discuss")
        self.discussion = self.me.post(f"{self.automation.path}/discuss", question)["run_id"]
        self.requests = {name: partial(self._for_console, name) for name in CONSOLE if self._takes_input(name)}
        self.requests |= self._oauth() | self._tickets() | self._mcp()

    def _takes_input(self, name):
        return "{" in name or name in self._forms() or name in self._queries() or name == "POST /authorize/deny"

    def send(self, name, request):
        method, path = name.split()[:2]
        address, content, headers = encoded(path, self._pinned(name, request))
        # Failed sign-ins and registrations are counted by address.
        headers["X-Forwarded-For"] = f"2001:db8:f::{next(self._numbers):x}"
        if name not in CONSOLE:
            bearer = {"Authorization": f"Bearer {self.bot.key}"} if path == "/mcp" else {}
            response = self.http.request(method, address, content=content, headers=bearer | headers)
        else:
            headers |= self._signed(name, address, content)
            response = self.owner.http.request(method, address, content=content, headers=headers)
        self._make_room(name, response)
        return response

    def _signed(self, name, address, content):
        """The owner's passkey signs whatever the page could have asked it to."""
        asks = any(one.call is check_presence for one in CONSOLE[name].dependant.dependencies)
        with suppress(ValueError):
            if (asks or name == "POST /passkeys/yours/begin") and isinstance(values := load_json(content), dict):
                return {PASSKEY_HEADER: self.owner.assertion(address, values)}
        return {}

    def _pinned(self, name, request):
        hosts = {
            "POST /settings/channels": {"address": self.receiver.url},
            "POST /settings/mail": {"imap.host": NO_HOST, "smtp.host": NO_HOST},
        }
        pins = name in hosts and isinstance(request["body"], dict)
        return request | {"body": request["body"] | hosts[name]} if pins else request

    def _make_room(self, name, response):
        """A user has only so many channels, open tickets and proposals."""
        if name == "POST /settings/channels":
            self.after("POST /channels", response)
        if name.startswith("POST /mcp passkey_") and response.is_success:
            made = response.json().get("result", {}).get("structuredContent", {})
            if name.startswith("POST /mcp passkey_begin") and "ticket" in made:
                self._disarm(made["ticket"])
            if name.endswith("propose_automation") and "automationId" in made:
                self._dismiss(made["automationId"])

    def _dismiss(self, automation_id):
        self.owner.post(f"/automations/{automation_id}/passkeys/dismiss")

    def _disarm(self, ticket):
        self.http.post("/ticket/cancel", json={"ticket": ticket, "disarm": True})

    def _for_console(self, name):
        request = {"path": {key: self._id(name, key) for key in re.findall(r"{(\w+)}", name)}}
        if name.startswith("GET"):
            return request | {"query": self._queries().get(name, {})}
        request |= {"query": query_of(self.app.request(scope="signin"))} if "/authorize" in name else {}
        return request | {"body": self._forms().get(name, dict)()}

    def _id(self, name, key):
        if name.endswith("/activate"):
            self._dismiss(self._proposal)
            self._proposal = propose(self.bot, self.passkey).json()["automationId"]
            return self._proposal
        if name == "POST /runs/{run_id}/answer":
            return self.me.run_reaches(self.me.start(self.listens), "waiting")["run_id"]
        automation = self.edited if "edit" in name else self.outside if "/passkeys" in name else self.automation
        return {
            "automation_id": automation.id,
            "run_id": self.discussion if "/discussions/" in name else self.run_id,
            "user_id": self.other.id,
            "channel_id": self.channel,
            "approval_id": self.approval,
            "credential_id": self.passkey["credentialId"],
            "grant_id": self.bot.grant_id,
            "subject_id": self.subject,
            "seq": "1",
        }.get(key, "absent")

    def _queries(self):
        passkey, chosen = self.passkey["credentialId"], {"target": self._workflow(), "source": "cron@1"}
        return {
            "GET /": {"automation": self.automation.id},
            "GET /seen": {"before": LATER},
            "GET /automations": {"status": "active", "search": "Test", "cursor": ""},
            "GET /automations/new": chosen,
            "GET /automations/{automation_id}/edit": chosen,
            "GET /automations/{automation_id}": {"upto": "1"},
            "GET /runs/{run_id}/files": {"path": "."},
            "GET /discussions/{run_id}": {"before": LATER},
            "GET /passkeys": {"search": "ada", "subject": "", "after": passkey},
            "GET /passkeys/choices": {"search": "ada", "grant": self.bot.grant_id, "after": passkey, "domains": "true"},
            "GET /passkeys/subjects": {"after": self.subject},
            "GET /passkeys/audit": {"connector": passkey, "before": "9"},
            "GET /passkeys/keys": {"ended": "true", "skip": "1"},
            "GET /passkeys/keys/{grant_id}": {"after": passkey},
            "GET /authorize": query_of(self.app.request(scope="signin", resource=self.owner.origin)),
        }

    def _workflow(self):
        return f"{self.typed['bundle_ref']}:{self.typed['flow_id']}"

    def _draft(self, **more):
        inputs = {"string": "a", "integer": "1", "number": "2", "boolean": "on", "object": "3"}
        config = {"every": "1", "every:unit": "d", "start_at": "2999-01-01T09:00", "until": "2999-06-01T09:00"}
        policy = {"tool_approval": "ask", "retry.max_attempts": "2", "timeout": "1", "daily_tokens": "1000"}
        policy |= {"email_allowed_recipients": "self", "untrusted_input_tools": "fetch_url"}
        parts = {"target.input_data": inputs, "trigger.config": config | {"count": "5"}, "policy": policy}
        typed = {f"{part}.{key}": value for part, fields in parts.items() for key, value in fields.items()}
        chosen = {"target": self._workflow(), "source": "schedule@1", "zone": "Pacific/Pago_Pago"}
        return chosen | typed | {"title": "Test", "context.mode": "growing", "notify.on": "always"} | more

    def _shown(self):
        page = self.owner.http.get(f"{self.outside.path}/passkeys").text
        return re.search(r'name="shown" value="(\w+)"', page)[1]

    def _forms(self):
        passkeys, grant = [self.passkey["credentialId"]], self.bot.grant_id
        access = {"scopes": ["signin", "enrol"], "credential_ids": passkeys, "cover_enrolled": "on"}
        access |= {"window_days": "1", "key_days": "1", "grant_days": "1"}
        mailbox = {"address": "ada@example.com", "username": "ada", "password": "secret"}
        wait = {"wait_key": "go", "kind": "event", "response": "yes", "tool_ids": ["c0"]}
        details = {"label": "Ada", "signin_url": ORIGIN, "notes": "Mine", "site_notes": "Slow"}
        fixed = {
            "/signin": {"token": self.me.token, "link": "", "remember": "on"},
            "/seen": {"marks": [f"{self.automation.id} att1:1"]},
            "/runs/{run_id}/answer": wait,
            "/automations/{automation_id}/commands": {"type": "automation.pause"},
            "/automations/{automation_id}/webhook/secret": {"secret": "whsec_" + "abcd" * 8},
            "/automations/{automation_id}/discuss": {"index": "1", "prompt": "Why?"},
            "/automations/{automation_id}/passkeys/activate": {
                "runner": "outside",
                "minutes": "5",
                "daily_tokens": "9",
            },
            "/discussions/{run_id}": {"prompt": "Why?"},
            "/settings/email": {"email": "ada@example.com"},
            "/settings/budget": {"daily_tokens": "1000"},
            "/settings/users/{user_id}": {"enabled": "true", "admin": "false"},
            "/settings/channels": {"name": "Phone", "events": ["security"]},
            "/settings/channels/{channel_id}": {"name": "Phone", "events": ["security"]},
            "/settings/channels/{channel_id}/switch": {"enabled": "true"},
            "/settings/mail": mailbox | {"imap.port": "993", "imap.security": "tls"},
            "/settings/mail/switches": {"on": ["mail_failures"]},
            "/presence": {"action": "/passkeys/keys", "values": {"name": "Agent"}},
            "/passkeys/yours/begin": {"name": "Phone"},
            "/passkeys/yours": {"name": "Phone", "credential": "{}"},
            "/passkeys/new": {"address": ORIGIN, "domain": SITE, "label": "Ada"},
            "/passkeys/connectors/{credential_id}": details,
            "/passkeys/connectors/{credential_id}/window": {"hours": "1", "grant_id": grant},
            "/passkeys/keys": access | {"name": "Agent"},
            "/passkeys/coverage": {"grant_id": grant, "credential_ids": passkeys},
            "/authorize": access | {"scopes": ["signin"]},
        }
        fresh = {
            "/settings/users": lambda: {"user_id": self._name(), "email": "ada@example.com", "admin": "false"},
            "/automations/preview": lambda: self._draft(automation_id=self.edited.id),
            "/automations/new": lambda: self._draft(request_id=new_id()),
            "/automations/{automation_id}/edit": lambda: self._draft(revision=str(self.edited.summary()["revision"])),
            "/automations/{automation_id}/passkeys/confirm": lambda: {
                "runner": "outside",
                "shown": self._shown(),
                "credential_ids": passkeys,
            },
        }
        return {f"POST {path}": make for path, make in ({k: v.copy for k, v in fixed.items()} | fresh).items()}

    def _oauth(self):
        client = {"client_id": self.app.id, "client_secret": "unused"}
        metadata = {"client_name": "Helper", "redirect_uris": [CALLBACK], "token_endpoint_auth_method": "none"}
        redeem = {"grant_type": "authorization_code", "code_verifier": self.app.verifier, "redirect_uri": CALLBACK}
        refresh = {"grant_type": "refresh_token", "refresh_token": self.tokens["refresh_token"]}
        return {
            "POST /register": lambda: {"body": metadata, "headers": {"Content-Type": "application/json"}},
            "POST /token code": lambda: {"form": client | redeem | {"code": self.app.code(self.owner)}},
            "POST /token refresh": lambda: {"form": client | refresh | {"resource": self.owner.origin}},
            "POST /revoke": lambda: {"form": client | {"token": "absent"}, "headers": {"Authorization": "None"}},
        }

    def _tickets(self):
        def fresh(kind, **fields):
            self._disarm(self._ticket)
            if kind == "create":
                self._ticket = self.bot.ok("POST /enrol/begin", domain=SITE)["ticket"]
            else:
                self._ticket = self.bot.ticket(self.passkey)
            return {"body": {"ticket": self._ticket} | fields, "headers": {"Origin": ORIGIN}}

        page = {"via": "shim", "origin": ORIGIN, "crossOrigin": False, "rpId": SITE, "challenge": "AAAA"}
        user = {"id": "dXNlcg", "name": "ada", "displayName": "Ada"}
        made = {"user": user, "algorithms": [-7], "excludeCredentials": ["AAAA"]}
        allowed = {"allowCredentials": [self.passkey["credentialId"]], "topOrigin": ORIGIN}
        return {
            "POST /ticket/inspect": partial(fresh, "get"),
            "POST /ticket/assert": partial(fresh, "get", **page, **allowed),
            "POST /ticket/create": partial(fresh, "create", **page, **made),
            "POST /ticket/cancel": partial(fresh, "get", disarm=False),
        }

    def _mcp(self):
        def message(method, headers=None, **params):
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return {"body": body, "headers": ACCEPT | {"Content-Type": "application/json"} | (headers or {})}

        def call(one):
            return message("tools/call", name=one.name, arguments=self.ids(one.route) | (self.body(one.route) or {}))

        tools = [one for one in OPERATIONS.values() if one.route and ("{" in one.route or self.body(one.route))]
        client = {"name": "Helper", "version": "1"}
        meta = {"protocolVersion": MODERN, "clientInfo": client, "clientCapabilities": {}}
        meta = {"_meta": {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}}
        mirrored = {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call", "Mcp-Name": "passkey_audit"}
        audit = {"name": "passkey_audit", "arguments": {"limit": 1, "before": LATER}}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        return {f"POST /mcp {one.name}": partial(call, one) for one in tools} | {
            "POST /mcp initialize": partial(message, "initialize", **hello),
            "POST /mcp list": partial(message, "tools/list", {"MCP-Protocol-Version": "2025-06-18"}, cursor="a"),
            "POST /mcp call": partial(message, "tools/call", **audit),
            "POST /mcp modern": partial(message, "tools/call", mirrored, **audit, **meta),
        }
