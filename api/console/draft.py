"""The form that creates or edits an automation: which fields it has, and the definition that it stands for."""

from contextlib import suppress
from dataclasses import dataclass

from api.console import fields
from api.console.formats import Clock
from api.console.labels import POLICY_LABELS
from nightdesk.accounts.tables import User
from nightdesk.automations import handovers
from nightdesk.automations.definition import Policy, Retry, merge_policy
from nightdesk.automations.revisions import REVISABLE
from nightdesk.automations.titles import derive_title
from nightdesk.automations.views import Definition
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.flows import bundles, listing
from nightdesk.runs.inputs import is_server_owned
from nightdesk.triggers.registry import SourceView, list_sources
from nightdesk.values import Json, merged, parse_duration


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties}


def _choice(title: str, **labels: str) -> Json:
    return {"title": title, "enum": list(labels), "x-labels": labels}


def _duration(title: str, description: str = "") -> Json:
    return {"title": title, "type": "string", "x-duration": True, "description": description}


def _lines(title: str, description: str) -> Json:
    return {"title": title, "type": "array", "items": {"type": "string"}, "description": description}


RUNTIME = _object(
    _runtime=_object(
        model={"title": "Model", "type": "string", "description": "As provider:name. The server's, when left empty."},
        allowed_tools=_lines("Only these tools", "One on each line. All of them, when left empty."),
    )
)
CONDUCT = _object(
    notify=_object(
        on=_choice(
            "Notify me",
            request="When it asks to, or fails",
            change="Only when the answer changes, or it fails",
            always="After every run",
        )
        | {"default": "request"},
        channels={
            "title": "Mail the result",
            "enum": [["console"], ["console", "email"]],
            "x-labels": {'["console"]': "No", '["console", "email"]': "Yes, in full", '["email"]': "Yes"},
            "default": ["console"],
        },
        recipients=_lines("Mail it to", "One address on each line. You, when left empty."),
    ),
    context=_object(
        mode=_choice("Memory", independent="Each run starts afresh", growing="Each run reads the earlier ones"),
    ),
    policy=_object(
        tool_approval=_choice("Tools", auto="Run without asking", ask="Ask me before a tool changes anything"),
        retry=_object(
            max_attempts={"title": "Attempts before it counts as failed", "type": "integer"},
            backoff=_object(initial=_duration("First retry after")),
        ),
        timeout=_duration(POLICY_LABELS["timeout"], "Time spent waiting for you does not count."),
        wait_timeout=_duration(POLICY_LABELS["wait_timeout"]),
        max_lateness=_duration(POLICY_LABELS["max_lateness"], "As when the server was down."),
        pause_after_failures={"title": POLICY_LABELS["pause_after_failures"], "type": "integer"},
        daily_tokens={"title": POLICY_LABELS["daily_tokens"], "type": "integer"},
        email_allowed_recipients=_lines(
            "Whom it may mail unasked", "One address on each line; self is you. Mail to anyone else asks you first."
        ),
        untrusted_input_tools=_lines(
            "Tools that a webhook, mail or signed-in page may lead it to use unasked",
            "One on each line, such as fetch_url. The others ask you first.",
        ),
    ),
)
GRANTING = ("policy.tool_approval", "policy.email_allowed_recipients", "policy.untrusted_input_tools")
NEW: Json = {
    "title": "",
    "trigger": {"source_id": "schedule", "source_version": 1, "config": {"every": "1d"}},
    "context": {"mode": "independent"},
    "policy": Policy().model_dump(exclude_none=True),
    "notify": {"channels": ["console"]},
}


@dataclass(frozen=True)
class Option:
    """A target on offer."""

    workflow_id: str
    bundle_ref: str
    flow_id: str
    name: str
    description: str
    is_agent: bool
    defaults: Json


@dataclass(frozen=True)
class Draft:
    options: list[Option]
    option: Option
    sources: list[SourceView]
    source: SourceView
    # What the fields start from: the definition being edited, or the defaults.
    base: Json
    inputs: list[fields.Input]
    runtime: list[fields.Input]
    config: list[fields.Input]
    conduct: list[fields.Input]

    def target(self, typed: fields.Typed, clock: Clock, *, inputs: bool = True) -> Json:
        wanted = [*self.inputs, *self.runtime] if inputs else self.runtime
        given = fields.read_all(wanted, typed, clock, self.base["target"]["input_data"])
        return {**self.base["target"], "input_data": given}

    def trigger(self, typed: fields.Typed, clock: Clock) -> Json:
        before = self.base["trigger"]["config"]
        config = fields.read_all(self.config, typed, clock, before)
        if config != before and self.source["id"] == "schedule":
            config.pop("anchor", None)  # it follows start_at
        return {**self.base["trigger"], "config": config}

    def definition(self, typed: fields.Typed, clock: Clock) -> Json:
        target, trigger = self.target(typed, clock), self.trigger(typed, clock)
        derived_title = derive_title(target["input_data"], [one.path[0] for one in self.inputs])
        title = str(typed.get("title", "")).strip() or derived_title or self.option.name
        conduct = fields.read_all(self.conduct, typed, clock, self.base)
        conduct["notify"] = dict(one for one in conduct.get("notify", {}).items() if one != ("on", "request"))
        conduct["policy"] = self._build_policy_patch(conduct["policy"])
        return conduct | {"title": title, "target": target, "trigger": trigger}

    def grants(self, typed: fields.Typed, clock: Clock) -> Json:
        """The parts of the definition that decide what runs unasked. Other fields may still be empty or wrong."""
        wanted = [one for one in self.conduct if one.name in GRANTING]
        patch = self._build_policy_patch(fields.read_all(wanted, typed, clock, self.base)["policy"])
        policy = merge_policy(self.base["policy"], patch)
        return {"target": self.target(typed, clock, inputs=False), "trigger": self.base["trigger"], "policy": policy}

    def _build_policy_patch(self, policy: Json) -> Json:
        """`policy` as a revision's patch, in which only null or an empty list removes something."""
        stored = self.base["policy"]
        retry = merged(Retry().model_dump(), policy["retry"])  # an emptied field returns to its default
        backoff = retry["backoff"]  # `max` has no field, and must not shorten the delay that the form shows
        backoff["max"] = max(backoff["max"], backoff["initial"], key=parse_duration)
        removals: Json = {key: [] if isinstance(value, list) else None for key, value in stored.items()}
        return removals | policy | {"retry": retry}


def draft_of(desk: Desk, user: User, current: Definition | None, target: str | None, source: str | None) -> Draft:
    """`target` is a workflow id and `source` is `id@version`. Each is the current or the usual one when None."""
    options = _options(desk, user, current)
    usual = options[0] if desk.settings.model else next((one for one in options if not one.is_agent), options[0])
    wanted = target or (current["target"]["workflow_id"] if current else usual.workflow_id)
    if (option := next((one for one in options if one.workflow_id == wanted), None)) is None:
        raise Refusal("invalid_request", "This target is no longer there. Pick another.", "target")
    schema = listing.read_input_schema(desk, user, option.bundle_ref, option.flow_id)["input_data_schema"]
    base = _base(option, current, schema)

    sources = [one for one in list_sources() if one["available"]]
    held = f"{base['trigger']['source_id']}@{base['trigger']['source_version']}"
    picked = next((one for one in sources if f"{one['id']}@{one['version']}" == (source or held)), sources[0])
    if f"{picked['id']}@{picked['version']}" != held:
        config = NEW["trigger"]["config"] if picked["id"] == "schedule" else {}
        base["trigger"] = {"source_id": picked["id"], "source_version": picked["version"], "config": config}

    own = {key: one for key, one in schema["properties"].items() if not is_server_owned(key) and key != "_runtime"}
    given = base["target"]["input_data"]
    return Draft(
        options,
        option,
        sources,
        picked,
        base,
        inputs=fields.inputs_of(schema | {"properties": own}, "target.input_data", given),
        runtime=fields.inputs_of(RUNTIME, "target.input_data", given),
        config=fields.inputs_of(picked["config_schema"], "trigger.config", base["trigger"]["config"]),
        conduct=fields.inputs_of(CONDUCT, "", base),
    )


def _base(option: Option, current: Definition | None, schema: Json) -> Json:
    named: Json = {"bundle_ref": option.bundle_ref, "flow_id": option.flow_id}
    if current is None:
        suggested = {key: value for key, value in option.defaults.items() if key in REVISABLE}
        return NEW | suggested | {"target": named | {"input_data": option.defaults.get("input_data", {})}}
    stored: Json = {key: value for key, value in current.items() if key in REVISABLE}
    given = {key: value for key, value in current["target"]["input_data"].items() if not is_server_owned(key)}
    if (folders := current["target"]["input_data"].get("workspace")) not in (None, {"configured": False}):
        given["workspace"] = folders
    if current["target"]["bundle_ref"].partition("@")[0] != option.bundle_ref.partition("@")[0]:
        carried_keys = {"_runtime", "workspace"} | ({"prompt"} & schema["properties"].keys())
        given = {key: value for key, value in given.items() if key in carried_keys}
    return stored | {"target": named | {"input_data": given}}


def _options(desk: Desk, user: User, current: Definition | None) -> list[Option]:
    """The default agent, the built-ins, then the rest. An automation's own version is there even when it is old."""
    listed = listing.list_bundles(desk, user)
    found = [one for one in listed["items"] if one["bundle_id"] != handovers.BUNDLE]
    if current and all(one["bundle_ref"] != current["target"]["bundle_ref"] for one in found):
        with suppress(Refusal):
            found.append(listing.read_bundle(desk, user, current["target"]["bundle_ref"]))
    agent = listed["default_agent_workflows"][bundles.AGENT_INTERFACE]["bundle_ref"]
    found.sort(
        key=lambda one: (one["bundle_ref"] != agent, one["source"] != bundles.BUILT_IN, one["bundle_id"] != "reminder")
    )
    twice = {one["bundle_id"] for one in found if sum(other["bundle_id"] == one["bundle_id"] for other in found) > 1}
    return [
        Option(
            entry["workflow_id"],
            bundle["bundle_ref"],
            entry["flow_id"],
            (entry["name"] or entry["flow_id"])
            + (f" {bundle['bundle_version']}" if bundle["bundle_id"] in twice else ""),
            entry["description"],
            bundles.AGENT_INTERFACE in entry["interfaces"],
            bundle["automation_defaults"].get(entry["flow_id"], {}),
        )
        for bundle in found
        for entry in bundle["entrypoints"]
    ]
