"""The tools that send something: mail through the user's mailbox, and a message to their own channels."""

import asyncio
import uuid
from dataclasses import replace
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from sqlmodel import Session, col, select

from nightdesk.automations.tables import Occurrence, Revision
from nightdesk.errors import MailError, OutcomeUnknownError, ToolError
from nightdesk.mail import account, smtp
from nightdesk.mail.addresses import Recipients, each_once, spelled_out
from nightdesk.notifications.depth import get_outgoing_depth
from nightdesk.notifications.outbox import Notice, enqueue
from nightdesk.notifications.tables import Channel
from nightdesk.tools.base import Calling, ToolContext, define_tool
from nightdesk.values import utc_now

MAX_MESSAGE_LENGTH = 4000


def _listed(value: object) -> object:
    return [one for one in value.replace(";", ",").split(",") if one.strip()] if isinstance(value, str) else value


class Mail(BaseModel):
    model_config = ConfigDict(extra="forbid")

    to: Annotated[Recipients, Field(min_length=1), BeforeValidator(_listed)] = Field(
        description='Plain addresses. "self" is the user.'
    )
    cc: Annotated[Recipients, BeforeValidator(_listed)] = Field(default_factory=list)
    subject: str = Field(min_length=1)
    body: str = Field(
        max_length=1_000_000, validation_alias=AliasChoices("body", "body_text"), description="Plain text."
    )


def recipients_in(arguments: dict[str, Any]) -> list[str] | None:
    """Everyone whom a call of send_email would write to. None if the tool would refuse it."""
    try:
        mail = Mail.model_validate({key: value for key, value in arguments.items() if value is not None})
    except ValidationError:
        return None
    return [*mail.to, *mail.cc]


def _calling(context: ToolContext) -> Calling:
    if context.calling is None:
        raise ToolError("Only a run can send something.")
    return context.calling


def _frozen_address(calling: Calling) -> str | None:
    run = calling.run
    if run.occurrence_index is None or run.session_kind == "discussion":
        return None
    with calling.desk.db.read() as session:
        occurrence = session.get_one(Occurrence, (run.automation_id, run.occurrence_index))
        return session.get_one(Revision, (run.automation_id, occurrence.revision)).definition.get("registered_address")


def _get_depth(calling: Calling) -> int:
    with calling.desk.db.read() as session:
        return get_outgoing_depth(session, calling.run.id)


async def _send_email(context: ToolContext, mail: Mail) -> str:
    calling = _calling(context)
    try:
        mine = await asyncio.to_thread(account.load, calling.desk, calling.run.user_id)
        own = await asyncio.to_thread(lambda: _frozen_address(calling) or account.own_address(calling.desk, mine))
        to, cc = spelled_out(mail.to, own), spelled_out(mail.cc, own)
        depth = await asyncio.to_thread(_get_depth, calling)
        letter = smtp.Letter(str(uuid.uuid4()), to, mail.subject, mail.body, cc, depth)
        refused = await smtp.send(calling.desk, mine, letter)
    except MailError as error:
        raise (OutcomeUnknownError if str(error).endswith(smtp.UNKNOWN) else ToolError)(str(error)) from None
    sent = f"Sent to {', '.join(one for one in each_once(to + cc) if one not in refused)}."
    return f"{sent} The mail server refused {', '.join(refused)}." if refused else sent


def _has_mailbox(calling: Calling) -> bool:
    with calling.desk.db.read() as session:
        return account.can_send(session, calling.run.user_id)


SEND_EMAIL = replace(
    define_tool("send_email", "Send an email from the user's own mailbox.", "message", Mail, _send_email),
    offered=_has_mailbox,
)


class Message(BaseModel):
    message: str = Field(min_length=1, max_length=MAX_MESSAGE_LENGTH)
    title: str = Field("A message from Nightdesk", description="A few words.")
    channel: str | None = Field(None, description="A channel's name, or a service such as Telegram. All, if left out.")


def _channels(session: Session, user_id: str) -> list[Channel]:
    own = select(Channel).where(Channel.user_id == user_id, Channel.kind == "apprise", col(Channel.enabled))
    return list(session.exec(own.order_by(col(Channel.created_at))))


def _enqueue(calling: Calling, message: Message) -> str:
    run, wanted = calling.run, (message.channel or "").strip().casefold()
    path = f"/automations/{run.automation_id}" if run.automation_id else "/"
    data = {"run_id": run.id}
    notice = Notice(str(uuid.uuid4()), "run.message", message.title, message.message, path, data, run_id=run.id)
    with calling.desk.db.write() as session:
        if not (channels := _channels(session, run.user_id)):
            raise ToolError("The user has no chat or phone channel. They can add one under Settings, Notifications.")
        chosen = [
            one for one in channels if wanted in ("", one.name.casefold(), one.destination.partition(" at ")[0].lower())
        ]
        if not chosen:
            raise ToolError(f"There is no such channel. The user has {', '.join(one.name for one in channels)}.")
        for channel in chosen:
            enqueue(session, channel, notice, utc_now())
    return f"On its way to {', '.join(one.name for one in chosen)}."


async def _send_message(context: ToolContext, message: Message) -> str:
    return await asyncio.to_thread(_enqueue, _calling(context), message)


def _has_channel(calling: Calling) -> bool:
    with calling.desk.db.read() as session:
        return bool(_channels(session, calling.run.user_id))


SEND_MESSAGE = replace(
    define_tool(
        "send_message",
        "Send a message to the user's chat and phone channels, such as Telegram or WhatsApp. They approve it first.",
        "message",
        Message,
        _send_message,
    ),
    offered=_has_channel,
)
