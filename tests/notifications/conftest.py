import pytest

from nightdesk.db.database import Database
from nightdesk.notifications.outbox import Notice, notify
from nightdesk.values import utc_now
from tests.support.client import new_id


@pytest.fixture(scope="module")
def db(server):
    opened = Database(server.database_url)
    yield opened
    opened.close()


@pytest.fixture
def tell(db, me):
    """Commits a notice as a process without Temporal does, which leaves it to the reconciler."""

    def commit(type="approval.requested", at=None, **fields):
        usual = {"id": new_id(), "title": "A title", "body": "A body", "path": "/item", "data": {"approvalId": "a1"}}
        with db.write() as session:
            notify(session, me.id, Notice(type=type, **usual | fields), at or utc_now())

    return commit
