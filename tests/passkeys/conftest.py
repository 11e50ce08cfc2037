from contextlib import closing

import pytest

from nightdesk.notifications.tables import Channel
from nightdesk.passkeys import grants
from nightdesk.settings import Settings
from nightdesk.startup import open_desk
from nightdesk.values import utc_now
from tests.support.broker import new_agent


@pytest.fixture
def stranger(server):
    """Another owner's agent."""
    return new_agent(server, server.new_user())


@pytest.fixture
def sibling(server, me):
    """Another agent of mine, which was given none of bot's passkeys."""
    return new_agent(server, me, name="sibling")


@pytest.fixture
def now():
    return utc_now()


@pytest.fixture
def desk(tmp_path, now):
    """A data folder with no server, so that a test chooses the time. Its owner has one channel."""
    opened = open_desk(Settings.model_construct(data_dir=tmp_path / "data"))
    with closing(opened.db):
        with opened.db.write() as session:
            about = {"id": "phone", "name": "Phone", "kind": "webhook", "destination": "phone"}
            session.add(Channel(user_id="admin", events=["approvals", "security"], created_at=now, **about))
        yield opened


@pytest.fixture
def caller(desk, now):
    return grants.create_key(desk, "admin", grants.NewGrant(name="agent", scopes=list(grants.SCOPES)), now)
