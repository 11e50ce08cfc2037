"""The browser tools, which only an occurrence with passkeys has."""

from dataclasses import replace
from importlib import import_module
from typing import Annotated

from pydantic import BaseModel, Field

from nightdesk.errors import ToolError
from nightdesk.runs.tables import RunInput
from nightdesk.tools.base import Calling, Tool, ToolContext, define_tool

NO_BROWSER = "There is no browser here. Only a run of an automation to which the owner attached passkeys has one."
Control = Annotated[int, Field(ge=1, description="Its number in the page as you last saw it.")]


class SignIn(BaseModel):
    site: str | None = Field(None, description="Needed when there are several passkeys.")
    account: str | None = Field(None, description="Needed when the site has several.")
    press: list[Annotated[str, Field(min_length=1)]] = Field(
        [], max_length=5, description="Names of the buttons that lead to the passkey prompt, if it is not found."
    )


class Open(BaseModel):
    url: str = Field(min_length=1, max_length=8000, description="An address on one of the sites, or a path.")


class Read(BaseModel):
    part: int = Field(1, ge=1, description="A long page comes in parts.")


class Click(BaseModel):
    control: Control
    confirm: bool = Field(False, description="Accept a confirmation dialog that this opens. Otherwise it is dismissed.")
    dialog_text: str | None = Field(None, max_length=2000, description="With confirm, the text for a prompt dialog.")


class Type(Click):
    text: str = Field(max_length=100_000, description="Replaces the field's text. For a select, the option to choose.")
    submit: bool = Field(False, description="Press Enter afterwards.")


class Nothing(BaseModel):
    pass


def _has_passkeys(calling: Calling) -> bool:
    with calling.desk.db.read() as session:
        return bool(session.get_one(RunInput, calling.run.id).passkeys)


def _tool(name: str, action: str, arguments: type[BaseModel], description: str) -> Tool:
    async def run(context: ToolContext, given: BaseModel) -> str:
        if context.calling is None:
            raise ToolError(NO_BROWSER)
        # Imported late: the actions reach into automations, which are checked against the catalog of tools.
        return str(await getattr(import_module("nightdesk.browser.actions"), action)(context.calling, **dict(given)))

    return replace(define_tool(f"browser_{name}", description, "browser", arguments, run), offered=_has_passkeys)


BROWSER_TOOLS = (
    _tool("sign_in", "sign_in", SignIn, "Sign in to a site with the owner's passkey. It waits for their approval."),
    _tool("open", "open_page", Open, "Open a page, and get its text and numbered controls."),
    _tool("read", "read", Read, "Get the open page's text and numbered controls again."),
    _tool("click", "click", Click, "Click a link, button or box, and get the page that follows."),
    _tool("type", "type_text", Type, "Fill in a field, and get the page that follows."),
    _tool("screenshot", "screenshot", Nothing, "Keep a picture of the open page for the owner. You do not see it."),
)
