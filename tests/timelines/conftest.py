import pytest


@pytest.fixture(params=["server", "restless_server"])
def either_server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def me(either_server):
    """Every timeline also runs with continue-as-new forced on each turn."""
    return either_server.new_user()
