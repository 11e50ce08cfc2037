import json
import re
import sys

import pytest
from jsonschema import Draft202012Validator

from nightdesk import doctor
from nightdesk.tools.mcp_schemas import translate_schema
from tests.support.client import agent, retries
from tests.support.scripted_model import ScriptedModel, fail, say
from tests.support.server import ROOT
from tests.tools.test_mcp import operator  # noqa: F401

STRING, NUMBER = {"type": "string"}, {"type": "number"}
SELF_INCLUDING = {"type": "object", "allOf": [{"$ref": "#"}]}


def create_schema(properties, **keywords):
    return {"type": "object", "properties": properties, **keywords}


def create_entry(**schemas):
    return {"command": sys.executable, "args": [str(ROOT / "tests/support/raw_mcp_server.py"), json.dumps(schemas)]}


@pytest.mark.parametrize(
    ("original", "expected"),
    [
        (
            {"type": "array", "items": [STRING, NUMBER], "additionalItems": False},
            {"type": "array", "prefixItems": [STRING, NUMBER], "items": {}, "maxItems": 2},
        ),
        (create_schema({"id": STRING | {"required": True}}), create_schema({"id": STRING}, required=["id"])),
        (STRING | {"required": False}, STRING),
        (NUMBER | {"minimum": 0, "exclusiveMinimum": True}, NUMBER | {"exclusiveMinimum": 0}),
        (NUMBER | {"maximum": 9, "exclusiveMaximum": False}, NUMBER | {"maximum": 9}),
        ({"type": "any", "description": "Anything."}, {"description": "Anything."}),
        ({"type": "int"}, {"type": "integer"}),
        (STRING | {"description": None, "maxLength": "10", "enum": "a", "pattern": "("}, STRING),
        (True, {}),
        ("string", STRING),
        ({"anyOf": []}, {}),
        ({"$ref": "https://schemas.example/address.json"}, {}),
        ({"$ref": "#/$defs/Missing", "description": "Kept."}, {"description": "Kept."}),
        (create_schema({"required": STRING, "id": STRING}), create_schema({"required": STRING, "id": STRING})),
        ({"default": {"required": True, "items": []}}, {"default": {"required": True, "items": []}}),
    ],
)
def test_a_property_is_translated_to_draft_2020_12(original, expected):
    translated = translate_schema(create_schema({"value": original})).schema
    Draft202012Validator.check_schema(translated)
    assert translated == create_schema({"value": expected})


def test_references_still_resolve_after_translation():
    node = create_schema({"children": {"type": "array", "items": {"$ref": "#/definitions/Node"}}, "size": NUMBER})
    root = create_schema(
        {"a[0]": {"$ref": "#/definitions/Node"}, "copy": {"$ref": "#/definitions/Root/properties/a[0]"}}
    )
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#/definitions/Root"}
    validator = Draft202012Validator(translate_schema(schema | {"definitions": {"Node": node, "Root": root}}).schema)
    assert validator.is_valid({"copy": {"children": [{"size": 1}]}})
    assert not validator.is_valid({"copy": {"children": [{"size": "large"}]}})


def test_renamed_properties_reach_the_server_under_their_own_names(operator):  # noqa: F811
    names = ["filter[id]", "filter_id", "$top", "größe", "x" * 70]
    operator.configure(shop=create_entry(search=create_schema(dict.fromkeys(names, STRING), required=names[:1])))
    schema = operator.offered()["mcp__shop__search"]["parameters"]
    offered_names = list(schema["properties"])
    assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in offered_names)
    assert schema["required"] == offered_names[:1]
    assert json.loads(operator.call("search", **dict(zip(offered_names, names, strict=True)))) == {n: n for n in names}


def test_one_bad_schema_costs_only_its_tool_and_doctor_says_why(operator):  # noqa: F811
    schemas = {"good": create_schema({}), "cyclic": SELF_INCLUDING, "rejected": create_schema({"a": STRING})}
    schemas |= {"untyped": {}, "boolean": create_schema({"a": True}, required=True), "missing": None}
    operator.configure(shop=create_entry(**schemas))
    offered_names = {name.removeprefix("mcp__shop__") for name in operator.offered() if name.startswith("mcp__")}
    assert offered_names == schemas.keys() - {"cyclic"}

    with ScriptedModel() as model:
        model.script("OK", fail(400, "Invalid schema for function 'mcp__shop__rejected': unsupported."), say("OK"))
        settings = operator.settings.model_copy(update={"model": "openai-compatible:m", "model_base_url": model.url})
        status, message = operator.run(dict(doctor.SETTINGS_CHECKS)["MCP servers"](settings))
    assert status == "warning"
    assert "mcp__shop__cyclic is left out: its input schema includes itself" in message
    assert "mcp__shop__rejected is left out: the provider said: Invalid schema" in message
    assert [len(body["tools"]) for body in model.requests] == [5, 4]


def test_doctor_names_a_server_that_cannot_start(operator):  # noqa: F811
    operator.configure(shop={"command": "/absent"})
    status, message = operator.run(dict(doctor.SETTINGS_CHECKS)["MCP servers"](operator.settings))
    assert (status, "'shop' is not available: cannot start /absent" in message) == ("failed", True)


def test_a_disabled_tool_is_not_offered(operator):  # noqa: F811
    entry = create_entry(read=create_schema({}), delete=create_schema({}))
    operator.configure(a=entry | {"disabledTools": ["delete"]}, b=entry | {"includeTools": ["read"]})
    assert [name for name in operator.offered() if name.startswith("mcp__")] == ["mcp__a__read", "mcp__b__read"]


def test_an_unavailable_server_fails_a_run_that_lists_its_tools_and_is_named_to_other_runs(
    new_server, server, tmp_path, model, script
):
    (config := tmp_path / "servers.json").write_text(json.dumps({"mcpServers": {"shop": {"command": "/absent"}}}))
    user, prompt = new_server(mcp_config=config, **server.shared_temporal()).start().new_user(), script(say("Done."))
    row = user.create(agent(prompt, tools=["mcp__shop__order"]), policy=retries(1)).run("failed")
    assert "'shop', whose tools this run lists, is not available" in row["failure"]["message"]
    assert user.create(agent(prompt)).run()["answer"] == "Done."
    [request] = model.requests_for(prompt)
    assert "MCP servers are unavailable: shop" in request["messages"][0]["content"]
