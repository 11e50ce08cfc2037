"""Where I am told things."""

from fastapi import Request, Response
from pydantic import BaseModel

from api.console.pages import Outcome, console_router, page
from api.requests import Me, TheDesk
from nightdesk.errors import parse
from nightdesk.notifications import channels
from nightdesk.notifications.channels import PAGE, ChannelChanges, NewChannel
from nightdesk.notifications.outbox import GROUPS
from nightdesk.notifications.services import SERVICES

router = console_router()
DELIVERIES_SHOWN = 20


class Choice(BaseModel):
    name: str = ""
    events: list[str] = []


class Switch(BaseModel):
    enabled: bool


@router.get(PAGE)
def show_channels(request: Request, desk: TheDesk, me: Me) -> Response:
    mine = [
        (one, channels.deliveries(desk, me.id, one["channel_id"], DELIVERIES_SHOWN))
        for one in channels.list_channels(desk, me.id)
    ]
    local_url = None if desk.settings.public_url else desk.settings.url
    return page(request, "channels.html", channels=mine, groups=GROUPS, services=SERVICES, local_url=local_url)


@router.post(PAGE)
async def add_channel(body: NewChannel, desk: TheDesk, me: Me) -> Outcome:
    _, secret = await channels.add(desk, me.id, body)
    if secret:
        return {"say": "The secret that signs this webhook's events. It is shown only this once.", "secret": secret}
    return {"say": "Added. Send a test to see that it arrives."}


@router.post(PAGE + "/{channel_id}")
def change_channel(channel_id: str, body: Choice, desk: TheDesk, me: Me) -> Outcome:
    channels.change(desk, me.id, channel_id, parse(ChannelChanges, body.model_dump(), ""))
    return {"say": "Saved."}


@router.post(PAGE + "/{channel_id}/switch")
def switch_channel(channel_id: str, body: Switch, desk: TheDesk, me: Me) -> Outcome:
    channels.change(desk, me.id, channel_id, ChannelChanges(enabled=body.enabled))
    return {}


@router.post(PAGE + "/{channel_id}/test")
def test_channel(channel_id: str, desk: TheDesk, me: Me) -> Outcome:
    channels.send_test(desk, me.id, channel_id)
    return {}


@router.post(PAGE + "/{channel_id}/remove")
def remove_channel(channel_id: str, desk: TheDesk, me: Me) -> Outcome:
    channels.remove(desk, me.id, channel_id)
    return {"say": "Removed."}
