"""passkey_signin: from a site's name to a signed-in browser session, in one call."""

import hashlib
import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
lazy from playwright.async_api import Browser, BrowserContext

from cli.broker import Broker, envelope
from cli.client import Json
from nightdesk.browser.arming import Arming
from nightdesk.browser.launch import attached, launched
from nightdesk.browser.signin import host_in, rp_ids_for, sign_in
from nightdesk.errors import BrowserError, Refusal, parse

NAME = "passkey_signin"
DESCRIPTION = (
    "Sign in to a site with the owner's passkey, in a real browser. Opens the sign-in page, presses its passkey button"
    " and waits for the owner's approval, which can take minutes. Fails unless the site lets it in. Returns the"
    " page that followed, and the session: a tab left open in your own browser, or else"
    " storageStatePath, a Playwright storage-state file."
)
PAGE_TEXT = 1000
SITES_NAMED = 100
_AS_SENT: Json = {"by_alias": True, "exclude_none": True}


class Arguments(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", title=NAME)

    site: str | None = Field(None, description="A domain from passkey_list_connectors. Give this or credentialId.")
    credential_id: str | None = None
    expect_account: str | None = Field(None, description="Which account you mean, when the site has several.")
    subject_id: str | None = Field(None, description="Required for a passkey that belongs to a subject.")
    run_id: str | None = Field(None, description="An open automation run.")
    page_url: str | None = Field(None, description="The page to start on, in place of the connector's signinUrl.")
    press: list[Annotated[str, Field(min_length=1)]] = Field(
        [], max_length=5, description="Names of the buttons or links to press, in order, if the usual one is not found."
    )
    wait_up_to_ms: int = Field(330_000, ge=1, le=600_000, description="How long to wait for the owner.")


@dataclass(frozen=True)
class BrowserChoice:
    """Set by whoever starts the command. No tool argument picks an address, a program or a path."""

    cdp_url: str | None
    sessions: Path
    path: str | None
    arguments: Sequence[str]
    headed: bool


async def passkey_signin(broker: Broker, choice: BrowserChoice, given: Json) -> Json:
    try:
        arguments = parse(Arguments, given, "", "invalid_request")
        chosen = await _choose_credential(broker, arguments)
        if chosen["state"] != "ok":
            return chosen
        own = launched(choice.path, arguments=choice.arguments, headless=not choice.headed)
        async with attached(choice.cdp_url) if choice.cdp_url else own as browser:
            return await _sign_in(broker, browser, choice, arguments, chosen["credentialId"])
    except (Refusal, BrowserError) as error:
        return envelope("error", code=error.code, because=str(error))


async def _choose_credential(broker: Broker, arguments: Arguments) -> Json:
    if bool(arguments.site) == bool(arguments.credential_id):
        raise Refusal("invalid_request", "Give either site or credentialId.")
    if not arguments.site:
        return envelope("ok", credentialId=arguments.credential_id)
    connectors: list[Json] = []
    params: Json | None = arguments.model_dump(include={"subject_id"}, **_AS_SENT)
    while params is not None:
        listed = await broker.v1("GET", "/connectors", params=params)
        if listed["state"] != "ok":
            return listed
        connectors += listed["connectors"]
        params = listed["next"] and listed["next"]["arguments"]
    host = host_in(arguments.site)
    own = [one for one in connectors if one["userName"] == arguments.expect_account]
    if not (named := _on_host(host, own) or _on_host(host, connectors)):
        sites = sorted({one["rpId"] for one in connectors})[:SITES_NAMED]
        raise Refusal("not_found", f"This key has no passkey for {host}. It has: {', '.join(sites) or 'none'}.")
    if len(named) > 1:
        accounts = ", ".join(f"{one['userName']} ({one['credentialId']})" for one in named)
        raise Refusal(
            "invalid_request", f"{host} has several passkeys. Give expectAccount or credentialId: {accounts}."
        )
    return envelope("ok", credentialId=named[0]["credentialId"])


def _on_host(host: str, connectors: list[Json]) -> list[Json]:
    fitting = rp_ids_for(host, (one["rpId"] for one in connectors))
    return [one for one in connectors if one["rpId"] in fitting]


async def _sign_in(
    broker: Broker, browser: Browser, choice: BrowserChoice, arguments: Arguments, credential_id: str
) -> Json:
    passed_on = arguments.model_dump(include={"expect_account", "subject_id", "run_id", "page_url"}, **_AS_SENT)
    begun = await broker.v1("POST", "/signin/begin", json=passed_on | {"credentialId": credential_id})
    if begun["state"] != "ok":
        return begun
    arming = Arming(broker.ticket)
    async with arming.armed(begun["ticket"]) as ceremony:
        context = browser.contexts[0] if choice.cdp_url else await browser.new_context()
        page = await context.new_page()
        # The other tabs of an agent's own browser are none of our business.
        await arming.install(page if choice.cdp_url else context)
        try:
            url, seconds = arguments.page_url or begun["signinUrl"], arguments.wait_up_to_ms / 1000
            reply = await sign_in(
                page, ceremony, url, account=begun["account"], press=arguments.press, wait_seconds=seconds
            )
        finally:
            await arming.leave(page)
    if reply["state"] != "ok":
        return envelope(reply["state"], code=reply.get("code"), because=reply.get("because"))
    return envelope(
        "ok",
        because="The site accepted the passkey.",
        site=begun["site"],
        account=begun["account"],
        url=page.url,
        title=await page.title(),
        text=(await page.inner_text("body"))[:PAGE_TEXT],
        storageStatePath=None if choice.cdp_url else await _keep(context, choice.sessions, credential_id),
    )


async def _keep(context: BrowserContext, folder: Path, credential_id: str) -> str:
    """One file per passkey, which only this OS user can ever read."""
    state = await context.storage_state(indexed_db=True)
    path = folder / f"{hashlib.sha256(credential_id.encode()).hexdigest()[:16]}.json"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
            json.dump(state, file)
        Path(file.name).replace(path)
    except OSError as error:
        raise BrowserError(f"Signed in, but the session cannot be kept in {folder} ({error.strerror}).") from None
    return str(path)
