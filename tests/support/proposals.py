"""Activating a proposal straight in the data folder, as the owner's page does after their passkey."""

from nightdesk.accounts.tables import User
from nightdesk.automations import proposals
from nightdesk.values import utc_now
from tests.support.broker import desk_of
from tests.support.client import Automation


def propose(bot, *made, **fields):
    ids = [one["credentialId"] for one in made]
    usual = {
        "name": "Bounces",
        "instructions": "Count the bounces.",
        "credentialIds": ids,
        "trigger": {"kind": "manual"},
    }
    return bot.send("POST /automations", **usual | fields)


def activated(bot, me, *made, **fields):
    automation_id = propose(bot, *made, **fields).json()["automationId"]
    with desk_of(bot.server) as desk, desk.db.write() as session:
        proposals.activate(
            desk, session, session.get_one(User, me.id), automation_id, utc_now(), here=False, settings={}
        )
    return Automation(me, automation_id)
