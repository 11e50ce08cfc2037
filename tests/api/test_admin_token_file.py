"""After a failure on either side of a token change's commit, the admin token file holds the valid token."""

from contextlib import closing

import pytest

from nightdesk import startup
from nightdesk.accounts import users
from nightdesk.db.rows import Transaction
from nightdesk.settings import Settings


@pytest.fixture
def settings(tmp_path):
    return Settings.model_construct(data_dir=tmp_path / "data")


def raise_crash(*_arguments):
    raise OSError("simulated crash")


def check_token_file(desk):
    token_file = users.admin_token_file(desk.settings)
    assert users.authenticate(desk, token_file.read_text().strip()).id == "admin"
    assert token_file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("failure", [(Transaction, "commit"), (users, "publish_admin_token")], ids=["before", "after"])
def test_a_crash_during_a_token_change(settings, monkeypatch, failure):
    desk = startup.open_desk(settings)
    with closing(desk.db):
        with monkeypatch.context() as patch, pytest.raises(OSError, match="simulated"):
            patch.setattr(*failure, raise_crash)
            users.change_user(desk, "admin", users.OwnChanges(rotate_token=True))
        if failure[1] == "commit":
            check_token_file(desk)
    desk = startup.open_desk(settings)
    with closing(desk.db):
        check_token_file(desk)
    assert sorted(path.name for path in (settings.data_dir / "auth").iterdir()) == [
        "bootstrap-admin-token",
        "master-key",
    ]


@pytest.mark.parametrize("function_name", ["install_built_ins", "publish_admin_token"], ids=["before", "after"])
def test_a_crash_during_the_first_start(settings, monkeypatch, function_name):
    with monkeypatch.context() as patch, pytest.raises(OSError, match="simulated"):
        patch.setattr(startup, function_name, raise_crash)
        startup.open_desk(settings)
    assert not users.admin_token_file(settings).exists()
    desk = startup.open_desk(settings)
    with closing(desk.db):
        check_token_file(desk)
